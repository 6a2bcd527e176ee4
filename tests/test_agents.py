"""Agents that come and go, with any ids; and a bound team that meets them."""

import importlib

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils.conversions import parallel_to_aec
from support import QUICK, batch_of, learned, lively_policy
from toys import Churn, Cue, Mixed, Roles, Toy

import pettingtimat as pt


class Name:
    """Equal only to itself, so each copy of an environment has other ids."""


@pytest.mark.parametrize(
    "env",
    [Churn(), Churn(listed=False), Churn(ids=range(5000), listed=False), Churn(ids=[Name(), Name(), Name()])],
    ids=["listed", "unlisted", "always new", "objects"],
)
def test_agents_may_die_join_and_come_back_under_any_ids(env, tmp_path):
    policy, score = learned(env, 2500)
    assert score > 0.97
    policy.save(tmp_path / "policy.safetensors")
    for team in (pt.load(tmp_path / "policy.safetensors").bind(given) for given in (env, None)):
        (seen, _), total = env.reset(seed=5), 0
        while env.agents:
            seen, rewards, *_ = env.step(team.act({agent: seen[agent] for agent in env.agents}, deterministic=True))
            total += next(iter(rewards.values()))
        assert total == pytest.approx(1)


@pytest.mark.parametrize("listed", [True, False])
def test_identical_agents_keep_their_roles_whatever_the_order_of_the_dicts(listed):
    class Shuffled(Roles):
        def reset(self, seed=None, options=None):
            self.possible_agents = [f"agent_{slot}" for slot in range(3)]
            first = super().reset(seed)
            if not listed:
                del self.possible_agents
            return first

        def begin(self):
            self.rng.shuffle(self.agents)

        def reward(self, actions):
            return np.mean([action == int(agent[-1]) for agent, action in actions.items()])

    env = Shuffled()
    env.reset()
    assert learned(env, 3000)[1] == 1


def test_identical_agents_with_entities_can_still_split_up():
    class Split(Toy):
        def observe(self, agent):
            return {"entities": np.ones((2, 2), np.float32)}

        def reward(self, actions):
            return float(len(set(actions.values())) == 2)

    env = Split(length=1, truncates=False)
    env.seen = spaces.Dict(entities=spaces.Box(0, 1, (2, 2)))
    assert learned(env, 3000)[1] == 1


def test_a_newcomer_never_inherits_the_history_of_the_agent_whose_slot_it_takes():
    envs = batch_of(Churn(ids=range(5000), listed=False), 4)
    before = envs.reset(np.arange(4)).view
    for _ in range(12):
        step = envs.step(np.zeros((*before.alive.shape, 1)))
        assert step.left[before.alive].all() and (before.alive & step.next.view.alive).any()
        before = step.next.view


def test_keys_that_name_no_agent_are_ignored():
    class Chatty(Toy):
        def reset(self, seed=None, options=None):
            return tuple(part | {"common": "hello"} for part in super().reset(seed))

        def step(self, actions):
            extras = "hello", 1000.0, True, True, {"battle_won": True}
            return tuple(part | {"__all__": extra} for part, extra in zip(super().step(actions), extras, strict=True))

    env = Chatty()
    policy = pt.HAPPO(pt.TIMAT(env), env, **QUICK).learn(64).policy
    result = pt.evaluate(policy, env, 2)
    assert (result.mean_return, result.mean_length, result.win_rate) == (5, 5, None)
    assert [list(policy.bind(given).act(*env.reset())) for given in (env, None)] == [env.agents] * 2


class Swarm(Churn):
    """Random play shows two agents at most. There are more only after a hundred right answers running."""

    right = 0

    def _draw(self):
        self.agents = self.ids[: 2 if self.right < 100 else 9]
        self.cues = dict.fromkeys(self.agents, 1)

    def step(self, actions):
        self.right = (self.right + 1) * all(actions.values())
        return super().step(actions)


def test_a_crowd_past_the_room_that_was_left_says_how_to_make_more():
    env = Swarm(ids=range(9), listed=False)
    with pytest.raises(pt.UsageError, match=r"finds all 4 places taken.*max_num_agents"):
        learned(env, 8000, envs=2)

    class Stated(Swarm):
        max_num_agents = 9

    assert learned(Stated(ids=range(9), listed=False), 1500, envs=2)[1] == pytest.approx(1)


@pytest.mark.parametrize("name", ["parallel_cust_agentid_v0", "env_action_mask_info_v0"])
def test_pettingzoos_generated_agents_train_and_reload(name, tmp_path):
    module = importlib.import_module(f"pettingzoo.test.example_envs.generated_agents_{name}")
    factory = getattr(module, "parallel_env", module.raw_env)
    env = factory(max_cycles=12)
    pt.HAPPO(pt.TIMAT(env, width=16), env, **QUICK, out=tmp_path).learn(128)
    assert pt.evaluate(tmp_path, env, 3, seed=9, max_steps=50).mean_return > 0


def test_a_team_gives_unseen_ids_the_roles_that_are_vacant_and_grows_past_them():
    policy, _ = learned(Roles, 3000)
    seen = np.ones(3, np.float32)
    assert policy.bind().act(dict.fromkeys(["x", ("y",), 9], seen), deterministic=True) == {"x": 0, ("y",): 1, 9: 2}
    assert policy.bind().act(dict.fromkeys(["x", "agent_0", "agent_2"], seen), deterministic=True)["x"] == 1
    assert len(policy.bind().act(dict.fromkeys(range(40), seen))) == 40


def test_an_unseen_id_gets_the_spaces_of_its_namesake_or_of_the_agents_that_see_as_it_does():
    env = pt.make("mpe/simple_speaker_listener")
    policy, (seen, _) = pt.TIMAT(env), env.reset(seed=0)
    renamed = {"bob": seen["listener_0"], "alice": seen["speaker_0"]}
    ours, theirs = (lively_policy(env).bind().act(each, deterministic=True) for each in (renamed, seen))
    assert ours == {"bob": theirs["listener_0"], "alice": theirs["speaker_0"]}
    with pytest.raises(pt.UsageError, match="no observation that this policy knows"):
        policy.bind().act({"carol": np.zeros(5)})
    with pytest.raises(pt.UsageError, match="fits agents with different actions"):
        pt.TIMAT(Mixed).bind().act({"carol": np.zeros(1)})


def test_a_team_without_an_environment_plays_a_larger_map_as_one_with_it_does():
    policy, env = lively_policy("smacsim/3m"), pt.make("smacsim/3s5z")
    teams, (seen, _) = (policy.bind(), policy.bind(env)), env.reset(seed=0)
    while env.agents:
        free, bound = (team.act({agent: seen[agent] for agent in env.agents}, deterministic=True) for team in teams)
        assert free == bound
        seen = env.step(free)[0]


def test_an_agent_that_leaves_is_forgotten_and_the_others_are_not():
    env = Cue(2)
    policy, _ = learned(env, 6000)
    cue, later, last = np.float32([[0, 1, 0], [0, 0, 1], [0, 0, 2]])
    wait, answer = ({"action_mask": [1, flag]} for flag in (0, 1))

    def history_left(team, second):
        team.act({"a": cue}, {"a": wait})
        team.act(second, dict.fromkeys(second, wait))
        team.act({"a": last}, {"a": answer})
        return team.actor.trail.age.max().item()

    assert history_left(policy.bind(), {"a": later}) == 3
    assert history_left(policy.bind(), {"a": later, "b": later}) == 3  # the team grew meanwhile
    assert history_left(policy.bind(), {"b": later}) == history_left(policy.bind(), {}) == 1


def test_a_team_that_acts_together_can_play_an_aec_loop():
    policy, env, aec = lively_policy("smacsim/3m"), pt.make("smacsim/3m"), parallel_to_aec(pt.make("smacsim/3m"))
    team, (seen, _), together, in_turns = policy.bind(env), env.reset(seed=0), [], []
    while env.agents:
        actions = team.act(seen, deterministic=True)
        together += actions.items()
        seen = env.step(actions)[0]
    team = policy.bind(aec)
    aec.reset(seed=0)
    for agent in aec.agent_iter():
        seen, _, terminated, truncated, info = aec.last()
        action = None if terminated or truncated else team.act({agent: seen}, {agent: info}, deterministic=True)[agent]
        in_turns += [(agent, action)] * (action is not None)
        aec.step(action)
    assert in_turns == together


@pytest.mark.parametrize("late", ["agents", "spaces"])
def test_agents_and_spaces_may_be_made_in_reset(late):
    class Late(Toy):
        def __init__(self):
            super().__init__()
            self.possible_agents = np.arange(2)
            if late == "agents":
                del self.possible_agents

        def reset(self, seed=None, options=None):
            self.possible_agents, self.sizes = np.arange(2), [3, 5]
            return super().reset(seed)

        def observation_space(self, agent):
            return spaces.Box(0, 1, (self.sizes[agent],))

        def observe(self, agent):
            return np.ones(self.sizes[agent])

    env = Late()
    policy = pt.HAPPO(pt.TIMAT(env), env, **QUICK).learn(64).policy
    first = env.reset()  # now it looks like one that lists them
    assert list(policy.bind(env).act(*first)) == [0, 1] and pt.evaluate(policy, env, 2).mean_return == 5
