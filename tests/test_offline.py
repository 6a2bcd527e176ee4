import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import QUICK, all_steps, lively_policy, same_weights, write_pymarl
from toys import Churn, Cue, Mixed, Noisy, Pennies, Relay, Shown, Toy

import pettingtimat as pt
from pettingtimat.data import episodes as episodes_module
from pettingtimat.data.pool import Window
from pettingtimat.model.actor import Actor
from pettingtimat.train import offline
from pettingtimat.train.recorded import recorded_stretch
from pettingtimat.wrappers.contract import StateFeatures, View

SILENT = {"progress": False, "evals": 0}
CHOICES = {"observations": np.ones((4, 2, 3)), "actions": np.eye(4, 2, dtype=int)}


def drawn(pool, count=400):
    """The episodes of the steps that training gets."""
    rng = np.random.default_rng(0)
    return [window.block.episode[window.first] for _ in range(count) for window in pool.draw(8, 1, rng)]


def numbered(path, count, steps=20, features=3, agents=2):
    """Episode k has the return k."""
    shape = steps, agents
    logged = [
        {
            "observations": np.ones((*shape, features)),
            "actions": np.zeros(shape, int),
            "rewards": np.full(steps, k / steps),
        }
        for k in range(count)
    ]
    return pt.write_dataset(path, logged, action_space=2, task="numbers")


@pytest.fixture
def file(tmp_path):
    return write_pymarl(tmp_path / "episodes.h5")


def test_a_recorded_rule_is_learned_and_holds_on_unseen_episodes(tmp_path):
    trainer = pt.Offline(pt.TIMAT("smacsim/3m"), write_pymarl(tmp_path / "a.h5", episodes=60), progress=False)
    assert trainer.measure()["held_out_accuracy"] < 0.6
    assert trainer.learn(150).metrics[-1]["held_out_accuracy"] > 0.95
    assert trainer.policy.critic is None
    assert pt.HAPPO(trainer.policy, "smacsim/3m", **QUICK).learn(64).metrics[0]["updates"] > 0


def test_held_out_episodes_are_whole_and_never_trained_on(file):
    (pool,) = pt.Offline(pt.TIMAT("smacsim/3m"), file, held_out=0.25).pools
    held_out = np.concatenate([block.episode for block in pool.held_out])
    assert len(set(held_out)) == 3 and set(drawn(pool)) == set(range(12)) - set(held_out)
    assert len(held_out) == np.isin(all_steps(file).episode, held_out).sum()


def test_recorded_stretches_score_as_an_actor_would_have_acted(file):
    episodes, policy = all_steps(file), lively_policy("smacsim/3m", context=5)
    actor, acted, view = Actor(policy, 1, 3, seed=0), [], episodes.view()
    for step in np.arange(70)[:, None]:
        actor.forget(episodes.fresh[step])
        now = View(*(part[step] for part in view))
        decision = actor.act(now, deterministic=False, state=StateFeatures().blank(1, 0))
        episodes.actions[step] = decision.actions
        acted.append(decision.log_probs[0])
    firsts = np.array([0, 17, 50])
    stretch = recorded_stretch([Window(episodes, first) for first in firsts], 20, policy)
    guess, spots, _ = policy(stretch, np.arange(3))
    scored = guess.log_prob(torch.as_tensor(stretch.actions.reshape(-1, 1)[spots])).detach()
    np.testing.assert_allclose(scored, np.stack(acted)[firsts + np.arange(20)[:, None]].take(spots), atol=2e-4)
    assert len(spots) == view.alive[firsts + np.arange(20)[:, None]].sum()


@pytest.mark.parametrize(
    ("env", "teams"),
    [(Churn, None), (lambda: Churn(listed=False), None), (Relay, None), (Pennies, "each"), (Mixed, None)],
)
def test_a_greedy_policy_explains_all_of_its_own_recorded_choices(env, teams, tmp_path):
    policy = lively_policy(env, teams=teams)
    pt.collect(policy, env, 30, out=tmp_path / "a.h5", deterministic=True, progress=False)
    episodes = all_steps(tmp_path / "a.h5")
    stretch = recorded_stretch([Window(episodes, 0)], len(episodes), policy)
    guess, spots, _ = policy(stretch, np.arange(episodes.fresh.shape[1]))
    assert len(spots) >= 30
    np.testing.assert_allclose(guess.likeliest().detach(), episodes.actions[episodes.seen.alive], atol=1e-4)


def repeats_cues(observations, infos):
    return {agent: int(seen[0]) for agent, seen in observations.items()}


def follows_the_cue(observations, infos):
    cue = int(observations["agent_0"][0])
    return {"agent_0": 2 * cue - 1, "agent_1": [cue, 3 * cue], "agent_2": [cue] * 3, "agent_3": [4 * cue - 1] * 2}


class Remembers:
    def reset(self):
        self.cue = None

    def __call__(self, observations, infos):
        self.cue = int(observations["agent_0"][1]) if self.cue is None else self.cue
        return {"agent_0": self.cue * int(infos["agent_0"]["action_mask"][1])}


@pytest.mark.parametrize(
    ("env", "player"),
    [
        (Churn, repeats_cues),
        (Mixed, follows_the_cue),
        (lambda: Cue(2), Remembers()),
        (
            lambda: Shown(spaces.Box(0, 255, (16, 16, 3), np.uint8)),
            lambda seen, _: {k: int(v.any()) for k, v in seen.items()},
        ),
    ],
)
def test_a_scripted_player_is_cloned_on_any_task(env, player, tmp_path):
    data = pt.collect(player, env, 100, out=tmp_path / "a.h5", progress=False)
    policy = pt.Offline(pt.TIMAT.for_datasets(data, width=32), data, batch=64, **SILENT).learn(120).policy
    assert data.mean_return > 0.99 and pt.evaluate(policy, env, 32, deterministic=True, workers=0).mean_return > 0.95


def test_only_the_best_episodes_of_all_a_tasks_files_are_kept(tmp_path):
    files = numbered(tmp_path / "a.h5", 10), numbered(tmp_path / "b.h5", 6)
    (pool,) = pt.Offline(pt.TIMAT(Toy), files, best=0.25, held_out=0).pools
    assert set(drawn(pool)) == {6, 7, 8, 9}
    other = pt.write_dataset(tmp_path / "other.h5", [{**CHOICES, "rewards": np.ones(4)}] * 2)
    assert len(pt.Offline(pt.TIMAT(Toy), [*files, other], best=0.25).pools) == 2  # its returns are of another task
    pt.write_dataset(tmp_path / "c.h5", [CHOICES])
    with pytest.raises(pt.UsageError, match=r"c\.h5 lacks rewards"):
        pt.Offline(pt.TIMAT(Toy), tmp_path, best=0.5)


def test_a_small_task_weighs_as_much_as_a_large_one_and_is_not_padded_to_it(tmp_path, monkeypatch):
    # They look alike to their first agent, and want opposite actions of it.
    for name, count, agents, action in [("small", 3, 1, 0), ("large", 60, 6, 1)]:
        episode = {"observations": np.ones((10, agents, 3)), "actions": np.full((10, agents), action)}
        pt.write_dataset(tmp_path / f"{name}.h5", [episode] * count, action_space=2)
    shapes, usual = [], offline.recorded_stretch

    def spy(*arguments):
        stretch = usual(*arguments)
        shapes.append(stretch.actions.shape[:2])
        return stretch

    monkeypatch.setattr(offline, "recorded_stretch", spy)
    trainer = pt.Offline(pt.TIMAT.for_datasets(tmp_path), tmp_path, threads=1, **SILENT).learn(1)
    assert sorted(shapes[-2:]) == [(256, 1), (256, 6)] and len(trainer.pools) == 2


def test_tasks_with_different_features_share_one_policy_that_plays_both(tmp_path):
    envs = [lambda size=size: Shown(spaces.Box(0, 1, (size,)), agents=size) for size in (2, 5)]
    for number, env in enumerate(envs):
        pt.collect(lambda seen, _: {k: int(v.any()) for k, v in seen.items()}, env, 60, out=tmp_path / f"{number}.h5")
    pt.Offline(pt.TIMAT.for_datasets(tmp_path, width=32), tmp_path, out=tmp_path / "run", batch=32, **SILENT).learn(100)
    policy = pt.load(tmp_path / "run")
    assert [pt.evaluate(policy, env, 32, deterministic=True).mean_return for env in envs] == [1, 1]
    for env in envs:
        seen, infos = (playing := env()).reset(seed=0)
        assert policy.bind(playing).act(seen, infos, deterministic=True) == playing.cues


def test_ten_times_the_data_stream_through_the_same_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(episodes_module, "BLOCK_BYTES", 200_000)
    peaks = []
    for count in (30, 30, 300):  # the first loads what any run needs
        file = numbered(tmp_path / f"{len(peaks)}.h5", count, features=500)
        tracemalloc.start()
        trainer = pt.Offline(pt.TIMAT.for_datasets(file, width=8), file, memory=1, held_out=0, batch=32, **SILENT)
        trainer.learn(5)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
    counts = np.bincount(drawn(trainer.pools[0], 4500))
    assert len(counts) == 300 and counts.min() > 0.4 * counts.mean()


def test_normalisers_leave_out_the_absent(tmp_path):
    present = np.array([[True, False]] * 50)
    seen = np.where(present[..., None], np.tile([[[4.0]], [[6.0]]], (25, 2, 1)), np.nan)
    file = pt.write_dataset(
        tmp_path / "a.h5", [{"observations": seen, "actions": np.ones((50, 2), int), "present": present}]
    )
    scale = pt.Offline(pt.TIMAT.for_datasets(file), file, **SILENT).learn(1).policy.own_scale.scale
    np.testing.assert_allclose(scale[:, 0], [5, 1], atol=0.05)


def test_continuous_actions_have_a_loss_and_no_accuracy(tmp_path):
    data = pt.collect("random", Mixed, 10, out=tmp_path / "a.h5", progress=False)
    row = pt.Offline(pt.TIMAT(Mixed), data, progress=False, evals=1).learn(2).metrics[-1]
    assert row["accuracy"] is None and row["held_out_accuracy"] is None and row["held_out_loss"] > 0


def test_a_seed_repeats_a_run(tmp_path):
    data = pt.collect("random", Noisy, 20, out=tmp_path / "a.h5", progress=False)
    assert same_weights(*(pt.Offline(pt.TIMAT(Noisy), data, **SILENT).learn(3).policy for _ in range(2)))


def test_files_of_different_maps_train_one_policy(file, tmp_path):
    other = write_pymarl(tmp_path / "other.h5", "2s3z", 3)
    trainer = pt.Offline(pt.TIMAT("smacsim/8m"), [file, other], progress=False).learn(40)
    assert trainer.metrics[-1]["loss"] < trainer.metrics[0]["loss"]


def test_a_resumed_run_goes_on_from_its_weights(file, tmp_path):
    first = pt.Offline(pt.TIMAT("smacsim/3m"), file, out=tmp_path / "run", progress=False, evals=0).learn(20)
    second = pt.Offline(pt.TIMAT("smacsim/3m", seed=5), file, out=tmp_path / "run", resume=True, progress=False)
    assert same_weights(first.policy, second.policy)
    assert [row["step"] for row in second.learn(40).metrics] == [20, 40]
    with pytest.raises(pt.UsageError, match="has seed = 0, not 1"):  # it would hold out episodes already trained on
        pt.Offline(pt.TIMAT("smacsim/3m"), file, out=tmp_path / "run", resume=True, seed=1)


def test_the_real_3m_file_is_read_as_it_is(smac_data):
    trainer = pt.Offline(pt.TIMAT("smacsim/3m"), smac_data / "real/3m_medium.h5", progress=False, evals=1)
    assert trainer.pools[0].training[0].sum() == 1800
    assert trainer.learn(200).metrics[-1]["held_out_accuracy"] > 0.8
