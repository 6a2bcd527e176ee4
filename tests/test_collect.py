import resource
import signal
import subprocess
import sys
import time
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import all_steps, lively_policy, same_steps
from toys import Cue, Mixed, Noisy, Pennies, Relay, Toy

import pettingtimat as pt
from pettingtimat.data.opening import open_datasets
from pettingtimat.data.writer import parts_of
from pettingtimat.wrappers.spaces.actions import Actions


@pytest.fixture
def file(tmp_path):
    return tmp_path / "episodes.h5"


def always(action):
    return lambda observations, infos: dict.fromkeys(observations, action)


class Diary(Noisy):
    """Writes down what it shows, is given and pays."""

    def __init__(self, pages):
        super().__init__()
        self.pages = pages

    def step(self, actions):
        result = super().step(actions)
        self.pages.append((list(actions.values()), result[1]["agent_0"], not self.agents))
        return result


@pytest.mark.parametrize("seed", range(3))
def test_the_file_holds_just_what_was_played(file, seed):
    pages, shown, rng = [], [], np.random.default_rng(seed)

    def player(observations, infos):
        shown.append(list(observations.values()))
        pages[:] = pages if len(shown) > 1 else []  # what came before was the survey's
        return {agent: rng.integers(2) for agent in observations}

    result = pt.collect(player, lambda: Diary(pages), 9, out=file, seed=seed, noise=0.3)
    steps, (actions, rewards, ends) = all_steps(file), zip(*pages, strict=True)
    np.testing.assert_array_equal(steps.seen.own, shown)
    np.testing.assert_array_equal(steps.actions[..., 0], actions)
    np.testing.assert_allclose(steps.rewards, rewards, rtol=1e-6)
    assert steps.fresh[:, 0].tolist() == [True, *ends[:-1]]
    assert (result.episodes, result.mean_return) == (9, pytest.approx(sum(rewards) / 9))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_gives_whole_episodes_with_no_bias_toward_short_ones(file, workers):
    pt.collect("random", Noisy, 300, out=file, envs=150, workers=workers)
    (dataset,), steps = open_datasets(file), all_steps(file)
    assert len(dataset.index.lengths) == 300 and dataset.index.lengths.mean() == pytest.approx(5, abs=0.35)
    np.testing.assert_allclose(np.bincount(steps.episode, steps.rewards), dataset.index.returns, atol=1e-4)


def test_a_policys_episodes_are_those_that_it_scores_and_repeat_for_a_seed(file, tmp_path):
    result = pt.collect("smac-base", "smacsim/3m", 64, out=file)
    assert result.win_rate > 0.8 and 18 < result.mean_return <= 20.01
    for seed in (0, 1):
        again = pt.collect("smac-base", "smacsim/3m", 64, out=tmp_path / f"{seed}.h5", seed=seed)
        assert same_steps(all_steps(file), all_steps(again), but=()) == (seed == 0)
    assert pt.collect("smac-base", "smacsim/3m", 64, out=tmp_path / "noisy.h5", noise=0.5).win_rate < 0.5
    assert file.stat().st_size < all_steps(file).bytes / 3


def test_noise_replaces_its_share_of_actions_with_legal_ones(file, tmp_path):
    pt.collect(always(0), lambda: Toy(actions=4, length=50), 20, out=file, noise=0.4)
    assert (all_steps(file).actions != 0).mean() == pytest.approx(0.3, abs=0.04)
    pt.collect(lively_policy(lambda: Cue(3)), lambda: Cue(3), 20, out=tmp_path / "masked.h5", noise=1)
    assert not all_steps(tmp_path / "masked.h5").actions.reshape(20, 4)[:, :3].any()


def test_a_reward_that_comes_during_anothers_turn_goes_to_the_last_action(file):
    result = pt.collect(lambda seen, _: dict(seen), Relay, 6, out=file)
    assert result.mean_return == 1 and all_steps(file).rewards.tolist() == [1] * 12


def test_a_scripted_player_can_look_into_the_instance_that_it_plays(file):
    env = Cue(2)
    assert pt.collect(lambda *_: {"agent_0": env.cue * (env.time == 2)}, env, 20, out=file).mean_return == 1


@pytest.mark.parametrize("most_bytes", [20_000, 2_500_000])
def test_a_full_disk_loses_no_saved_episode(file, most_bytes):
    line = f"collect random smacsim/8m --episodes 600 --envs 30 --out {file}".split()
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    pt.collect("random", "smacsim/8m", 1, out=file)
    result = subprocess.run(
        [sys.executable, "-m", "pettingtimat", *line, "--resume"], preexec_fn=limit, capture_output=True
    )
    assert result.returncode == 2 and b"Traceback" not in result.stderr
    assert pt.collect("random", "smacsim/8m", 1, out=file, resume=True).episodes == (600 if most_bytes > 1e6 else 1)


def test_opponents_need_teams(file):
    with pytest.raises(pt.UsageError, match="--teams"):
        pt.collect("random", Pennies, 4, out=file)
    pt.collect("random", Pennies, 4, out=file, teams="each")
    assert all_steps(file).rewards.reshape(4, 2).sum(1).tolist() == [0] * 4


@pytest.mark.parametrize(
    ("player", "message"),
    [
        (always(1), "chose 1 for 'agent_0' at step 0, which its mask forbids"),
        (always(5), r"not in Discrete\(2\)"),
        (always("up"), r"not in Discrete\(2\)"),
        (lambda seen, infos: [0], "no action for 'agent_0'"),
        (3, "not a int"),
    ],
)
def test_a_players_mistake_is_named_and_leaves_nothing(file, player, message):
    with pytest.raises(pt.UsageError, match=message):
        pt.collect(player, lambda: Cue(2), 2, out=file)
    assert not list(file.parent.iterdir())


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupted_collection_keeps_its_finished_episodes_and_goes_on(file, error):
    left = [17]

    def player(observations, infos):
        left[0] -= 1
        if left[0] == 0:
            raise error
        return dict.fromkeys(observations, 0)

    with pytest.raises(error):
        pt.collect(player, Toy, 10, out=file)
    assert open_datasets(file)[0].index.lengths.tolist() == [5] * 3
    before = file.read_bytes()
    for other, env, resume, message in [
        (player, Toy, False, "add --resume"),
        ("random", Toy, True, "has player"),
        (player, lambda: Toy(agents=3), True, "other agents"),
    ]:
        with pytest.raises(pt.UsageError, match=message):
            pt.collect(other, env, 10, out=file, resume=resume)
    assert file.read_bytes() == before
    assert pt.collect(player, Toy, 10, out=file, resume=True).episodes == 10
    assert list(file.parent.iterdir()) == [file]


def test_episodes_added_later_are_new_ones(file):
    pt.collect("random", Noisy, 4, out=file)
    pt.collect("random", Noisy, 8, out=file, resume=True)
    steps = all_steps(file)
    assert len(np.unique(steps.seen.own[steps.fresh[:, 0], 0, 0])) == 8


def test_a_killed_collection_keeps_what_it_had_saved_and_a_live_one_is_not_joined(file):
    line = [sys.executable, "-m", "pettingtimat", "collect", "random", "smacsim/8m", "--episodes", "1e6", "--out", file]
    with subprocess.Popen(line) as process:
        try:
            while len(list(parts_of(file).glob("[0-9]*.h5"))) < 2:
                assert process.poll() is None
                time.sleep(0.02)
            with pytest.raises(pt.UsageError, match="another process is writing"):
                pt.collect("random", "smacsim/8m", 1, out=file, resume=True)
        finally:
            process.send_signal(signal.SIGKILL)
    with pytest.raises(pt.UsageError, match="is not finished"):
        open_datasets(file.parent)
    saved = sum(len(part.index.lengths) for part in open_datasets(parts_of(file)))
    assert pt.collect("random", "smacsim/8m", saved + 3, out=file, resume=True).episodes == saved + 3
    assert not parts_of(file).exists()
    pt.Offline(pt.TIMAT("smacsim/8m"), file)


def test_what_a_baseline_played_trains_timat_on_entity_rows_and_the_baseline_on_vectors(file):
    pt.collect(pt.MAPPO("smacsim/2s3z"), "smacsim/2s3z", 3, out=file)
    assert pt.TIMAT.for_datasets(file).features == pt.TIMAT("smacsim/3m").features
    for kind in (pt.TIMAT, pt.MAT):
        policy = pt.Offline(kind.for_datasets(file), file, progress=False).learn(1).policy
        assert pt.evaluate(policy, "smacsim/2s3z", 1).episodes == 1


@pytest.mark.parametrize("way", ["vec_env", "team", "own spaces"])
def test_an_sb3_model_plays_as_it_does_itself(file, way):
    sb3, contrib = pytest.importorskip("stable_baselines3"), pytest.importorskip("sb3_contrib")
    env = "gym/Pendulum-v1" if way == "own spaces" else lambda: pt.make("smacsim/3m", flat=True)
    if way == "own spaces":
        model = sb3.PPO("MlpPolicy", gymnasium.make("Pendulum-v1"), seed=0)
    else:
        model = contrib.MaskablePPO("MlpPolicy", pt.TeamEnv(env) if way == "team" else pt.vec_env(env, 1), seed=0)
    model.policy.action_net.weight.data *= 100
    pt.collect(model, env, 1, out=file, deterministic=True)
    steps = all_steps(file) if way == "own spaces" else open_datasets(file, form={"flat": True})[0].read(range(1))
    for seen, legal, alive, played in zip(
        steps.seen.own, steps.seen.action_mask, steps.seen.alive, steps.actions, strict=True
    ):
        if way == "own spaces":
            np.testing.assert_allclose(
                2 * np.tanh(played[0, 1:]), model.predict(seen[0], deterministic=True)[0], atol=3e-3
            )
        elif alive.all():
            masks = legal.ravel() if way == "team" else legal
            np.testing.assert_array_equal(played[:, 0], model.predict(seen, deterministic=True, action_masks=masks)[0])
    with pytest.raises(pt.UsageError, match="the one that it was trained on"):
        pt.collect(model, Mixed, 1, out=file.with_name("other.h5"))


@pytest.mark.parametrize("seed", range(5))
def test_encoding_an_action_is_the_inverse_of_reading_it(seed):
    low, high = np.float32([-2, 1, -np.inf, -np.inf, 3]), np.float32([6, np.inf, 0, np.inf, 3])
    parts = spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 4], [3, 5]]), spaces.MultiBinary(3)
    space = spaces.Dict(
        a=spaces.Tuple(parts), b=spaces.Box(low, high), c=spaces.Box(-3, 3, (2, 2), np.int64), seed=seed
    )
    actions = Actions(space)
    for _ in range(20):
        action = space.sample()
        (choices,), (controls,), (fits,) = actions.encode(action, 1)
        again = actions.read(choices, controls)
        assert fits
        np.testing.assert_allclose(spaces.flatten(space, again), spaces.flatten(space, action), atol=5e-3)
    assert not actions.encode({**action, "b": high + 1}, 1)[2].any()


def test_the_clock_does_not_shape_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("pettingtimat.collecting.recorder.BLOCK_BYTES", 1000)
    for seconds in (0, 1000):
        monkeypatch.setattr("pettingtimat.collecting.recorder._SAVE_SECONDS", seconds)
        pt.collect("random", Noisy, 60, out=tmp_path / f"{seconds}.h5", envs=7)
    hurried, calm = open_datasets(tmp_path)
    assert hurried.index.blocks == calm.index.blocks and len(calm.index.blocks) > 2
    assert same_steps(all_steps(hurried.path), all_steps(calm.path), but=())
