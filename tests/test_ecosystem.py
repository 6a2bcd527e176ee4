"""PettingZoo's registry, SuperSuit, Gymnasium, Stable-Baselines3, TensorBoard and the examples."""

import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium
import mpe2  # noqa: F401 (it registers its environments)
import numpy as np
import pettingzoo
import pytest
import supersuit
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import api_test, parallel_api_test
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from support import QUICK, batch_of, learned, same_weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_spaces import Masked
from toys import Churn, Mixed, Noisy, Pennies, Relay, Shown, Toy

import pettingtimat as pt
from pettingtimat.wrappers.task import Task

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
KINDS = {
    "entities": "smacsim/3m",
    "flat": lambda: pt.make("smacsim/2s3z", flat=True),
    "uneven": "mpe/simple_speaker_listener",
    "continuous": lambda: pt.make("mpe/simple_speaker_listener", continuous_actions=True),
    "mixed": Mixed,
    "masked": lambda: Masked("infos", tuple, [2, 3]),
    "churn": Churn,
    "unlisted": lambda: Churn(listed=False),
    "turns": Relay,
    "images": lambda: Shown(spaces.Dict(a=spaces.Box(0, 255, (70, 70), np.uint8), b=spaces.Discrete(2))),
    "gym": "gym/Pendulum-v1",
    "tuples": "gym/Foraging-5x5-2p-1f-v3",
}


def test_smac_maps_are_in_the_registry_as_parallel_and_aec_environments():
    assert {"smacsim/MMM2", "smac/2c_vs_64zg"} <= pettingzoo.parallel_registry.keys() & pettingzoo.aec_registry.keys()
    parallel_api_test(pettingzoo.make("parallel", "smacsim/3m"), 100)
    with warnings.catch_warnings(action="ignore"):  # it would rather have observations that are plain arrays
        api_test(pettingzoo.make("aec", "smacsim/2s3z", flat=True), 300)
        api_test(pettingzoo.make("aec", "smacsim/3m"), 300)
    assert pt.evaluate(pt.TIMAT("smacsim/3m"), pettingzoo.make("aec", "smacsim/8m"), 2).simulated


def test_importing_the_package_loads_neither_torch_nor_numba():
    script = "import sys, pettingtimat; assert not {'torch', 'numba'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("wrap", "features"),
    [
        (lambda env: supersuit.frame_stack_v1(env, 3), 90),
        (supersuit.agent_indicator_v0, 33),
        (supersuit.black_death_v3, 30),
        (lambda env: supersuit.frame_skip_v0(env, 2), 30),
        (lambda env: supersuit.normalize_obs_v0(supersuit.dtype_v0(env, np.float64)), 30),
        (lambda env: supersuit.pad_action_space_v0(supersuit.pad_observations_v0(env)), 30),
        (lambda env: supersuit.reward_lambda_v0(env, lambda reward: reward + 100), 30),
    ],
)
def test_supersuits_wrappers_work_on_flat_smac_and_we_train_on_the_result(wrap, features):
    env = wrap(pt.make("smacsim/3m", flat=True))
    trainer = pt.HAPPO(pt.TIMAT(env, width=16), env, **QUICK | {"batch": 256}).learn(256)
    assert trainer.policy.features.own == features and trainer.policy.masks_in_infos and trainer.courses[0].task.new
    assert trainer.metrics[0]["episodes"] and trainer.metrics[0]["win_rate"] is not None


def test_copies_of_a_supersuit_wrapper_keep_their_own_memory():
    env = supersuit.frame_stack_v1(Noisy(), 2)
    together, alone = batch_of(env, 3), batch_of(lambda: supersuit.frame_stack_v1(Noisy(), 2), 3)
    np.testing.assert_equal(*(envs.reset(np.arange(3)) for envs in (together, alone)))
    for _ in range(10):
        np.testing.assert_equal(*(envs.step(np.ones((3, 2, 1))) for envs in (together, alone)))


def test_images_that_supersuit_has_reduced_are_learned():
    env = Shown(spaces.Box(0, 255, (96, 96, 3), np.uint8))
    env = supersuit.frame_stack_v1(supersuit.resize_v1(supersuit.color_reduction_v0(env, "B"), 32, 32), 2)
    assert learned(env, 1000)[1] > 0.95


class Parrot(gymnasium.Env):
    """Each of `agents` repeats a bit, through tuple spaces; with None, there is one agent and no tuple."""

    def __init__(self, agents):
        self.agents = agents
        self.observation_space = self.action_space = spaces.Discrete(2)
        if agents:
            self.observation_space = self.action_space = spaces.Tuple([spaces.Discrete(2)] * agents)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=self.agents)
        return self.bits, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.bits, np.equal(action, self.bits).astype(float).tolist(), True, False, {}


@pytest.mark.parametrize("agents", [None, 3])
def test_gymnasium_environments_are_learned_with_one_agent_or_a_tuple_of_them(agents):
    policy, score = learned(Parrot(agents), 1500)
    assert score == 1 and len(policy.described_roster["agents"]) == (agents or 1)


@pytest.mark.parametrize(
    ("name", "agents"), [("Foraging-5x5-2p-1f-v3", 2), ("rware:rware-tiny-4ag-v2", 4), ("Taxi", 1)]
)
def test_gymnasium_ids_train_with_their_agents_and_masks(name, agents):
    trainer = pt.HAPPO(pt.TIMAT(f"gym/{name}", width=16), f"gym/{name}", **QUICK).learn(64)
    assert trainer.courses[0].task.roster.spec.agents == agents and trainer.policy.masks_in_infos == (name == "Taxi")


def test_gymnasiums_time_limit_is_a_truncation():
    envs = batch_of(lambda: pt.make("gym/Pendulum-v1", max_episode_steps=2), 1)
    envs.reset(np.zeros(1))
    assert [envs.step(np.zeros((1, 1, 2))).truncated[0] for _ in range(2)] == [False, True]


@pytest.mark.filterwarnings("ignore:.*(infinity|alternative render modes)")
@pytest.mark.parametrize("env", KINDS.values(), ids=KINDS)
def test_a_whole_team_is_one_gymnasium_environment(env):
    team = pt.TeamEnv(env)
    check_env(team)
    (seen, _), over = team.reset(seed=0), False
    while not over:
        assert team.observation_space.contains(seen)
        seen, _, terminated, truncated, _ = team.step(team.action_space.sample())
        over = terminated or truncated


def test_a_team_environment_gives_the_teams_reward_and_refuses_opponents():
    team = pt.TeamEnv(Toy(agents=3, length=2))
    assert team.reset(seed=0)[0].shape == (3, 3) and team.action_space == spaces.MultiDiscrete([2, 2, 2])
    assert [team.step(np.zeros(3, int))[1:4] for _ in range(2)] == [(1, False, False), (1, False, True)]
    with pytest.raises(pt.UsageError, match="are opposed"):
        pt.TeamEnv(Pennies)


@pytest.mark.parametrize("env", [*KINDS.values(), "classic/tictactoe"], ids=[*KINDS, "self-play"])
def test_any_kind_of_environment_is_a_vec_env_that_one_seed_repeats(env):
    def trained(seed):
        model = PPO("MlpPolicy", pt.vec_env(env, 2), n_steps=16, batch_size=32, n_epochs=1, seed=seed, device="cpu")
        return model.learn(1).policy

    assert same_weights(trained(1), trained(1))


def test_copies_in_a_vec_env_differ_and_so_do_seeds():
    first, again, other = (pt.vec_env(Noisy, 3, seed=seed).reset() for seed in (1, 1, 9))
    assert len(np.unique(first, axis=0)) == 6 and (first == again).all() and (first != other).all()


@pytest.mark.parametrize(("truncates", "second_reward"), [(True, 1), (False, 2)])
def test_a_vec_env_bootstraps_the_living_only_and_pays_the_dead_only_a_shared_reward(truncates, second_reward):
    class Mortal(Toy):
        def observe(self, agent):
            return np.full(3, self.time + 1, np.float32)

        def step(self, actions):
            result = super().step(actions)
            if self.time == 1:
                result[1]["agent_1"], result[2]["agent_1"] = second_reward, True
                self.agents.remove("agent_1")
            return result

    envs = pt.vec_env(Mortal(length=3, truncates=truncates), 1)
    envs.reset()
    seen, rewards, done, _ = envs.step(np.zeros(2, int))
    assert seen[:, 0].tolist() == [2, 0] and rewards.tolist() == [1, second_reward] and not done.any()
    assert np.array(envs.env_method("action_masks")).tolist() == [[1, 1], [1, 0]]
    assert envs.step(np.zeros(2, int))[1].tolist() == [1, second_reward == 1]
    seen, _, done, infos = envs.step(np.zeros(2, int))
    assert done.all() and seen[:, 0].tolist() == [1, 1] and np.all(envs.env_method("action_masks"))
    assert [info["TimeLimit.truncated"] for info in infos] == [truncates, False]
    assert infos[0]["terminal_observation"][0] == 4


def test_maskable_ppo_gets_the_masks_of_each_step():
    envs = pt.vec_env("smacsim/3m", 2)
    illegal = []

    def check(local, _):
        illegal.extend(not mask[action] for mask, action in zip(local["action_masks"], local["actions"], strict=True))
        illegal.extend(info.get("illegal_action", False) for info in local["infos"])
        return True

    MaskablePPO("MlpPolicy", envs, n_steps=128, n_epochs=1, seed=0, device="cpu").learn(1, check)
    assert len(illegal) == 2 * 6 * 128 and not any(illegal)


def test_a_vec_env_neither_copies_nor_closes_an_instance_that_cannot_be_copied():
    env = Toy()
    env.reward = lambda actions: float(env.time)
    env.close = lambda: pytest.fail("closed")
    assert Task(env).new is None and pt.vec_env(env).num_envs == 2
    pt.vec_env(env).close()
    with pytest.raises(pt.UsageError, match="can't be copied"):
        pt.vec_env(env, 2)


def test_a_callback_and_tensorboard_get_every_row_and_a_resumed_run_goes_on_in_the_same_board(tmp_path):
    rows = []
    pt.HAPPO(pt.TIMAT(Toy), Toy, **QUICK, out=tmp_path, tensorboard=True, callback=rows.append).learn(128)
    trainer = pt.HAPPO(pt.TIMAT(Toy), Toy, progress=False, out=tmp_path, resume=True, callback=rows.append).learn(192)
    assert [row["step"] for row in rows] == [64, 128, 192] and rows[-1] == trainer.metrics[-1]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("mean_return")
    assert [(event.step, event.value) for event in events] == [(64, 5), (128, 5), (192, 5)]
    with pytest.raises(pt.UsageError, match="tensorboard needs out"):
        pt.HAPPO(pt.TIMAT(Toy), Toy, tensorboard=True)


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_runs_and_ends_well_above_random(script, tmp_path):
    printed = subprocess.run([sys.executable, script], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    before, after = (float(line.split()[-1]) for line in printed.stdout.splitlines()[-2:])
    assert before < 0.5 and after > 0.7


def test_supersuits_aec_wrappers_with_a_memory_are_played_in_turns_and_so_stay_fresh():
    def second_agents_first_observation(env, steps):
        envs = batch_of(supersuit.frame_stack_v2(env, 2), 1)
        view = envs.reset(np.ones(1)).view
        for _ in range(steps):
            view = envs.step(np.zeros((*view.alive.shape, 1))).next.view
        return view.own.reshape(3, -1)[1, 18:]

    aec, parallel = (pettingzoo.make(kind, "mpe/simple_spread") for kind in ("aec", "parallel"))
    np.testing.assert_equal(second_agents_first_observation(aec, 1), second_agents_first_observation(parallel, 0))
    assert pt.vec_env(supersuit.sticky_actions_v0(aec, 0.5), 1).reset().shape == (3, 18)


def test_a_vec_env_of_an_unseeded_instance_has_different_copies():
    assert len(np.unique(pt.vec_env(Noisy(), 3).reset(), axis=0)) == 6


def test_a_vec_env_reports_the_last_steps_infos_and_not_the_next_episodes():
    class Timed(Toy):
        def info(self, agent):
            return {"time": self.time}

    envs = pt.vec_env(Timed(length=1), 1)
    envs.reset()
    assert [(info["time"], info["agent"]) for info in envs.step(np.zeros(2, int))[3]] == [
        (1, "agent_0"),
        (1, "agent_1"),
    ]
    assert envs.reset_infos[0]["time"] == 0


def test_attributes_and_options_reach_the_environment_inside():
    envs, options = pt.vec_env("gym/CartPole-v1", 2), {"low": 0.125, "high": 0.125}
    envs.set_attr("gravity", 0.0, [1])
    assert [env.env.unwrapped.gravity for env in envs.envs] == envs.get_attr("gravity") == [9.8, 0]
    envs.set_options(options)
    assert (envs.reset() == 0.125).all() and (pt.TeamEnv("gym/CartPole-v1").reset(options=options)[0] == 0.125).all()


def test_the_old_gym_interface_is_named():
    env = Parrot(None)
    env.step = lambda action: (0, 0, False, {})
    with pytest.raises(pt.UsageError, match=r"since Gym 0\.26"):
        pt.evaluate(pt.TIMAT(env), env, 1)
