"""What several test files need."""

import json

import h5py
import numpy as np
import torch

import pettingtimat as pt
from pettingtimat.data.episodes import Episodes
from pettingtimat.data.opening import open_datasets
from pettingtimat.model.frame import Frame, Stretch, Trail, merged, targets_of
from pettingtimat.storage import read_tensors
from pettingtimat.train.objective import log_ratios
from pettingtimat.train.rollout import Rollout
from pettingtimat.wrappers.smac import SmacSim
from pettingtimat.wrappers.task import Task

QUICK = {"envs": 4, "batch": 64, "evals": 0, "workers": 0, "progress": False}


def learned(env, steps, teams=None, **settings):
    """A small policy after `steps`, and its greedy return."""
    policy = pt.TIMAT(env, width=32, teams=teams)
    pt.HAPPO(policy, env, **QUICK | {"envs": 16, "batch": 128} | settings).learn(steps)
    return policy, pt.evaluate(policy, env, 64, deterministic=True, workers=0).mean_return


def random_legal(masks, rng):
    return np.where(masks, rng.random(np.shape(masks)), -1).argmax(-1)


def fighting(masks, rng):
    """Random, but mostly forward and shooting, so that battles reach their ends."""
    masks = np.asarray(masks, bool)
    liking = rng.random(masks.shape) + 0.4 * (np.arange(masks.shape[-1]) >= 6)
    liking[..., 4] += 0.3
    return np.where(masks, liking, -1).argmax(-1)


def batch_of(env, size, workers=0):
    return Task(env).batch(size, size, workers, sum_rewards=False)


def lively_policy(env, kind=pt.TIMAT, **settings):
    """Weights far from their start, where the logits are nearly flat and would hide any mistake."""
    policy, generator = kind(env, **settings), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weights in policy.parameters():
            weights += 0.15 * torch.randn(weights.shape, generator=generator)
    return policy


def mid_battle(name, steps=12, size=6, seed=0):
    """A (B, N) frame from the middle of a fight, and (B, N) legal actions for it."""
    envs, rng = batch_of(name, size), np.random.default_rng(seed)
    view = envs.reset(np.arange(size) + seed).view
    trail = Trail.fresh(view.alive.shape, envs.spec.features)
    for _ in range(steps):
        actions = fighting(view.action_mask, rng)[..., None].astype(np.float32)
        trail = Trail(trail.age + 1, actions, targets_of(view.action_entity, actions), trail.memory)
        view = envs.step(actions).next.view
    return Frame.of(view, trail), fighting(view.action_mask, rng)


def log_probs(policy, frames, actions, order=None, earlier=0):
    """(B, N, A), with zeros for the dead, for the (B, N) `actions` in the last B of `frames`."""
    places = np.arange(len(frames.alive)).reshape(earlier + 1, -1)
    stretch = Stretch(frames, places[:-1], places[-1:], actions[..., None].astype(np.float32), None)
    with torch.no_grad():
        distribution, spots, _ = policy(stretch, np.arange(actions.shape[1]) if order is None else order)
    dense = np.zeros((*actions.shape, distribution.log_probs.shape[-1]), np.float32)
    merged(dense)[spots] = distribution.log_probs[:, 0]
    return dense


def rollout_of(policy, env, batch, envs=3, workers=0, threads=1):
    task = policy.fitted(env)
    policy.add_critic(task.state.sizes)
    return Rollout(policy, task.batch(envs, envs, workers, sum_rewards=False), batch, seed=0, start=0, threads=threads)


def assert_acting_and_training_agree(policy, rollout, first_layer):
    """Across episodes, rollouts and updates."""
    rng, ended = np.random.default_rng(0), 0
    for _ in range(6):
        order = rng.permutation(rollout.agents)
        rollout.collect(order, 0.99, 0.95)
        ended += rollout.crew.tally.take()["episodes"]
        batch = rollout.minibatch(rng.permutation(rollout.stretches))
        with torch.no_grad():
            scores = policy(batch.stretch, order)
            assert len(scores.spots) == rollout.frames.alive[rollout.earlier :].sum()
            assert log_ratios(scores, batch).abs().max() < 5e-4
            np.testing.assert_allclose(scores.values.cpu()[batch.acted], batch.values[batch.acted], atol=5e-4)
            rollout.update_scales()
            weights = next(first_layer.parameters())
            weights += torch.as_tensor(rng.normal(0, 0.1, weights.shape))  # as an update would
    assert ended > 0


def write_pymarl(path, map_name="3m", episodes=12):
    """Simulated episodes of a fixed rule, in pymarl's layout: shoot the weakest in reach, or else go east."""
    game = SmacSim(map_name, seed=0)
    shape = (episodes, game.episode_limit + 1, game.n_agents)
    arrays = {
        "obs": np.zeros((*shape, game.get_obs_size()), np.float32),
        "avail_actions": np.zeros((*shape, game.n_actions), np.int32),
        "actions": np.zeros((*shape, 1), np.int64),
        "filled": np.zeros((*shape[:2], 1), np.int64),
    }
    rewards = np.zeros((*shape[:2], 1), np.float32)
    count, width = game.get_obs_enemy_feats_size()
    for episode in range(episodes):
        game.reset()
        over = False
        for step in range(shape[1]):
            seen, legal = np.array(game.get_obs()), np.array(game.get_avail_actions())
            enemies = seen[:, 4 : 4 + count * width].reshape(-1, count, width)
            liking = np.zeros(legal.shape)
            liking[:, 4], liking[:, 6:] = 1, 5 - enemies[..., 4] - enemies[..., 1] / 100
            actions = np.where(legal, liking, -1).argmax(-1)
            for name, value in zip(arrays, (seen, legal, actions[:, None], 1), strict=True):
                arrays[name][episode, step] = value
            if over:
                break
            rewards[episode, step], over, _ = game.step(actions)
    with h5py.File(path, "w") as file:
        file.update(arrays, reward=rewards)
    return path


def all_steps(path, map_name=None):
    (dataset,) = open_datasets(path, map_name)
    return Episodes.joined([dataset.read(block) for block in dataset.index.blocks])


def same_steps(first, second, but=("rewards",)):
    ours, theirs = first.arrays(), second.arrays()
    return all(np.array_equal(ours[name], theirs[name]) for name in ours if name not in but)


def same_weights(first, second):
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def rows_of(run):
    """The whole of metrics.csv, which must have no torn row."""
    text = (run / "metrics.csv").read_text()
    header, *lines = (line.split(",") for line in text.splitlines())
    assert text.endswith("\n")
    return [{name: float(cell) if cell else None for name, cell in zip(header, line, strict=True)} for line in lines]


def logged_steps(run):
    return [row["step"] for row in rows_of(run)]


def saved_step(run):
    file = run / "resume.safetensors"
    return read_tensors(file)[1]["step"] if file.exists() else 0


def redescribe(file, **changes):
    with h5py.File(file, "r+") as stored:
        description = json.loads(stored.pop("pettingtimat")[0])
        stored["pettingtimat"] = np.array([json.dumps(description | changes).encode()])
