"""Names, spaces and batches of any PettingZoo parallel environment."""

import importlib.machinery
import sys
import threading
import types

import numpy as np
import pytest
from gymnasium import spaces
from support import QUICK, batch_of
from toys import Cue, Noisy, Toy

import pettingtimat as pt
from pettingtimat.wrappers.recipe import Recipe
from pettingtimat.wrappers.task import Task


@pytest.mark.parametrize("name", ["mpe/simple_spread-v4", "mpe2.simple_spread_v4", "mpe2.simple_spread_v4:env"])
def test_ids_modules_and_callables_all_name_an_environment(name):
    assert len(pt.make(name, N=5).possible_agents) == 5


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mpe/simple_spred-v4", "did you mean mpe/simple_spread-v4"),
        ("smacsm/3m", "did you mean smacsim/3m"),
        ("3m", "did you mean smacsim/3m"),
        ("no_such_module:make", "no module of that name"),
        ("toys:Noisey", "did you mean Noisy"),
        ("collections:OrderedDict", "not a PettingZoo ParallelEnv"),
        ("classic/tictactoe", "turn-based"),
        ("", "Names look like"),
        ("smac/7m_vs_8m", "only SMAC's 23 maps"),
    ],
)
def test_a_wrong_name_says_what_would_work(name, message):
    with pytest.raises(pt.UsageError, match=message):
        pt.make(name)


def test_the_real_game_is_never_replaced_by_the_simulator(monkeypatch):
    monkeypatch.setitem(sys.modules, "smac", None)
    monkeypatch.delitem(sys.modules, "smac.env", raising=False)
    with pytest.raises(pt.UsageError, match=r"needs StarCraft II and oxwhirl/smac: pip install git\+"):
        pt.make("smac/3m")
    optimiser = types.ModuleType("smac")
    optimiser.__path__, optimiser.__spec__ = [], importlib.machinery.ModuleSpec("smac", None)
    monkeypatch.setitem(sys.modules, "smac", optimiser)
    with pytest.raises(pt.UsageError, match="unrelated optimiser, not SMAC: pip uninstall smac"):
        pt.make("smac/3m")


def test_environment_arguments_are_literals_or_text_and_survive_being_written():
    recipe = Recipe.parse(
        "e", ["a=False", "b=true", "c=5", "d=1e-3", "e=rgb_array", "f='7'", "g=[1, 2]", "h=None", "i=a=b"]
    )
    assert list(recipe.args.values()) == [False, True, 5, 0.001, "rgb_array", "7", [1, 2], None, "a=b"]
    assert Recipe.parse("e", recipe.written_args()) == recipe
    assert not Recipe("e", {"callback": print}).is_literal()


def test_agents_with_different_spaces_are_padded_and_masked():
    class Uneven(Toy):
        def observation_space(self, agent):
            nested = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 9, (2, 2)), action_mask=spaces.MultiBinary(4))
            return nested if agent == "agent_0" else self.seen

        def action_space(self, agent):
            return spaces.Discrete(4, start=-1) if agent == "agent_0" else self.choices

        def observe(self, agent):
            nested = {"a": 2, "b": np.full((2, 2), 5), "action_mask": [1, 0, 0, 1]}
            return nested if agent == "agent_0" else super().observe(agent)

    view = batch_of(Uneven, 1).reset(np.zeros(1)).view
    assert view.own[0].tolist() == [[0, 0, 1, 5, 5, 5, 5], [1, 1, 1, 0, 0, 0, 0]]
    assert view.action_mask[0].tolist() == [[1, 0, 0, 1], [1, 1, 0, 0]]
    policy = pt.HAPPO(pt.TIMAT(Uneven), Uneven, **QUICK).learn(64).policy  # Toy checks each action's space
    assert {policy.bind(seed=seed).act(Uneven().reset()[0])["agent_0"] for seed in range(20)} == {-1, 2}


def test_a_users_entity_environment_transfers_to_other_sizes():
    class Pick(Toy):
        """Aim at the largest of the visible numbers."""

        def __init__(self, rows):
            super().__init__(agents=1, length=1, truncates=False, actions=rows)
            self.seen = spaces.Dict(
                entities=spaces.Box(-np.inf, np.inf, (rows, 1)),
                entity_mask=spaces.MultiBinary(rows),
                action_mask=spaces.MultiBinary(rows),
                action_entity=spaces.Box(-1, rows - 1, (rows,), int),
            )

        def begin(self):
            self.numbers = self.rng.random(self.choices.n)
            self.numbers[0] = np.nan  # padding

        def observe(self, agent):
            visible = ~np.isnan(self.numbers)
            aims = np.arange(len(visible))
            return {
                "entities": self.numbers[:, None],
                "entity_mask": visible,
                "action_mask": visible,
                "action_entity": aims,
            }

        def reward(self, actions):
            return float(actions["agent_0"] == np.nanargmax(self.numbers))

    policy = pt.HAPPO(pt.TIMAT(Pick(4)), Pick(4), **QUICK).learn(2500).policy
    assert pt.evaluate(policy, Pick(9), 100, deterministic=True).mean_return > 0.8


def test_the_team_reward_is_the_mean_or_by_a_setting_the_sum():
    policy = pt.TIMAT(Toy(agents=3))
    assert pt.evaluate(policy, Toy(agents=3), 2).mean_return == 5
    assert pt.evaluate(policy, Toy(agents=3), 2, team_reward="sum").mean_return == 15
    assert pt.evaluate(policy, Toy(agents=3), 2).win_rate is None


def test_evaluation_plays_exactly_its_episodes_without_favouring_short_ones():
    class Uneven(Toy):
        def begin(self):
            self.length = 1 if self.rng.random() < 0.5 else 41

    result = pt.evaluate(pt.TIMAT(Uneven), Uneven, 203, envs=100)
    assert result.episodes == 203 and result.mean_length == pytest.approx(21, abs=4)


def test_an_episode_that_never_ends_is_cut_off_in_evaluation():
    assert pt.evaluate(pt.TIMAT(Toy), Toy(length=10**9), 2, max_steps=30).mean_length == 30


def test_an_instance_that_cannot_be_copied_trains_alone_and_stays_open():
    class Locked(Toy):
        def close(self):
            raise AssertionError("the user's instance was closed")

    env = Locked()
    env.lock = threading.Lock()
    assert not Task(env).copyable
    assert pt.HAPPO(pt.TIMAT(env), env, batch=100, progress=False).learn(100).metrics[0]["episodes"] == 20


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"choices": spaces.Box(0, 1, (2,))}, "actions must be Discrete"),
        ({"seen": spaces.Box(0, 255, (400, 400, 3), np.uint8)}, "the limit is 20,000"),
        ({"possible_agents": None}, "no possible_agents"),
        ({"observe": lambda agent: np.ones(1)}, "'agent_0' does not fit its declared space"),
        ({"observe": lambda agent: np.full(3, np.nan)}, "'agent_0' an observation with NaN"),
        ({"reward": lambda actions: np.inf}, "rewards that are not finite"),
    ],
)
def test_an_environment_that_cannot_be_used_says_why(change, message):
    env = Noisy()
    vars(env).update(change)
    with pytest.raises(pt.UsageError, match=message):
        pt.evaluate(pt.TIMAT(env), env, 1)


def test_a_factory_that_returns_one_object_is_treated_as_that_instance():
    env = Toy()
    assert pt.evaluate(pt.TIMAT(env), lambda: env, 4).mean_length == 5


def test_copies_differ_even_if_reset_ignores_its_seed():
    class Deaf(Noisy):
        def reset(self, seed=None, options=None):
            return super().reset()

    env = Deaf()
    first, again = (batch_of(env, 4).reset(np.arange(4)).view.own for _ in range(2))
    assert len(np.unique(first, axis=0)) == 4 and (first == again).all()


def test_an_instance_with_a_closure_over_itself_is_not_copied():
    env = Toy()
    env.reward = lambda actions: float(env.time)
    assert pt.evaluate(pt.TIMAT(env), env, 2).mean_return == 0 + 1 + 2 + 3 + 4


def test_silence_is_a_loss_where_wins_are_reported_and_a_crash_is_neither():
    class Lucky(Toy):
        episodes = 0

        def begin(self):
            self.episodes += 1

        def info(self, agent):
            return [{"battle_won": True}, {}, {}, {}, {"game_crashed": True}][self.episodes % 5]

    assert pt.evaluate(pt.TIMAT(Lucky), Lucky, 10, envs=1).win_rate == 0.25


def test_a_team_refuses_to_act_without_the_masks_that_it_trained_with(tmp_path):
    env = Cue(2)
    pt.HAPPO(pt.TIMAT(env), env, **QUICK, out=tmp_path).learn(64)
    team, (seen, infos) = pt.load(tmp_path).bind(env), env.reset()
    with pytest.raises(pt.UsageError, match="masks in the infos"):
        team.act(seen)
    with pytest.raises(pt.UsageError, match="NaN"):
        team.act({"agent_0": np.full(3, np.nan)}, infos)
    assert team.act(seen, infos) == {"agent_0": 0}


def test_a_policy_refuses_another_number_of_untargeted_actions():
    few, many = Toy(actions=3), Toy(actions=7)
    few.seen = many.seen = spaces.Dict(entities=spaces.Box(0, 1, (2, 2)))
    with pytest.raises(pt.UsageError, match="3 untargeted actions, but this environment has 7"):
        pt.TIMAT(few).bind(many)
