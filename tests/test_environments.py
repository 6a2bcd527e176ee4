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
        ("no_such_module:make", "No module has that name"),
        ("toys:Noisey", "did you mean Noisy"),
        ("collections:OrderedDict", "derive it from PettingZoo's ParallelEnv"),
        ("mpe/simple_spread-v2", "did you mean mpe/simple_spread-v4"),
        ("sisl/pursuit-v99", "did you mean sisl/pursuit-v"),
        ("classic/tictactoo", "did you mean classic/tictactoe-v"),
        ("simple_spread_v3", "did you mean mpe/simple_spread-v4"),
        ("pettingzoo.mpe.simple_spread_v3", "did you mean mpe/simple_spread-v4"),
        ("pettingzoo.sisl.pursuit_v3", "did you mean sisl/pursuit-v"),
        ("CartPole-v1", "did you mean gym/CartPole-v"),
        ("gym/CartPol-v1", "did you mean gym/CartPole-v"),
        ("gym/Pendulum-v0", "did you mean gym/Pendulum-v1"),
        ("atari/pong", r"pip install 'pettingzoo\[atari\]'"),
        ("gym/HalfCheetah-v5", "pip install .*mujoco"),
        ("", "Names look like"),
        ("./envs/mine.py:Mine", "name it as a module, as in mine:"),
        ("smac/7m_vs_8m", "only SMAC's 23 maps"),
    ],
)
def test_a_wrong_name_says_what_would_work(name, message):
    with pytest.raises(pt.UsageError, match=message):
        pt.make(name)


@pytest.mark.parametrize(
    ("name", "module", "line"),
    [
        ("mpe/simple_spread-v4", "mpe2", "pip install mpe2"),
        ("mpe2.simple_spread_v4", "mpe2", "pip install mpe2"),
        ("gym/Foraging-8x8-2p-1f-v3", "lbforaging", "pip install lbforaging"),
        ("gym/rware-tiny-2ag-v2", "rware", "pip install rware"),
        ("needs_yaml:make", "yaml", "pip install pyyaml"),
    ],
)
def test_a_missing_package_gets_its_pip_line(name, module, line, monkeypatch, tmp_path):
    (tmp_path / "needs_yaml.py").write_text("import yaml")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(pt.UsageError, match=line):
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


def test_an_environment_that_never_ends_trains_and_is_cut_off_in_evaluation():
    env = Toy(length=10**9)
    trainer = pt.HAPPO(pt.TIMAT(env), env, **QUICK | {"evals": 1}, max_steps=40).learn(128)
    assert [row["eval_mean_return"] for row in trainer.metrics] == [None, 40]
    result = pt.evaluate(trainer.policy, env, 2, max_steps=30)
    assert (result.mean_length, result.cut_off) == (30, 2)


def test_evaluations_take_a_fifth_of_a_runs_steps_unless_told():
    def episodes(**settings):
        trainer = pt.HAPPO(pt.TIMAT(Toy, width=8), Toy(length=16), **QUICK | {"evals": 2}, **settings).learn(640)
        return [row["eval_episodes"] for row in trainer.metrics if row["eval_episodes"]]

    assert episodes() == [4, 4] and episodes(eval_episodes=9) == [9, 9]


def test_an_instance_that_cannot_be_copied_trains_alone_and_stays_open():
    class Locked(Toy):
        def close(self):
            raise AssertionError("the user's instance was closed")

    env = Locked()
    env.lock = threading.Lock()
    assert Task(env).new is None
    trainer = pt.HAPPO(pt.TIMAT(env), env, batch=33, progress=False)
    env.begin = lambda: starts.append(len(steps))
    env.reward = lambda actions: steps.append(1) or 0.0
    starts, steps = [], []
    trainer.learn(100)
    assert len(steps) > 100 and starts == list(range(0, len(steps) + 1, 5))  # no episode was cut short


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seen": spaces.Text(5)}, "is not supported: use Gymnasium's Box"),
        ({"seen": spaces.Discrete(10**9)}, "the limit is 20,000"),
        ({"choices": spaces.Discrete(10**9)}, "split it into a MultiDiscrete"),
        ({"seen": spaces.Discrete(3), "observe": lambda agent: -1}, r"\[-1\] is out of range"),
        ({"info": lambda agent: {"action_mask": [1, 1, 1]}}, "action mask of 'agent_0' does not fit"),
        ({"reward": lambda actions: [1, 2]}, "reward must be one number"),
        ({"observe": lambda agent: np.ones(1)}, "'agent_0' does not fit its declared space"),
        ({"observe": lambda agent: np.full(3, np.nan)}, "'agent_0' an observation with NaN"),
        ({"reward": lambda actions: np.inf}, "a reward of inf at step 1"),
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


def test_nor_is_one_that_keeps_such_a_closure_deeper():
    class Termed(Toy):
        def __init__(self):
            super().__init__()
            self.terms = {"costs": [(1.0, lambda: self.time)]}

        def reward(self, actions):
            return sum(weight * term() for weight, term in self.terms["costs"])

    assert pt.evaluate(pt.TIMAT(Termed), Termed(), 2).mean_return == 0 + 1 + 2 + 3 + 4


@pytest.mark.parametrize("name", ["mpe/simple_spread", "sisl/multiwalker", "butterfly/knights_archers_zombies"])
def test_a_change_to_one_of_pettingzoos_instances_reaches_its_copies(name):
    env = pt.make(name)
    env.reset(seed=0)
    env.step({agent: env.action_space(agent).sample() for agent in env.agents})
    getattr(env.unwrapped, "env", env.unwrapped).max_cycles = 5
    assert pt.evaluate(pt.TIMAT(env), env, 2, workers=0).mean_length == 5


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
