"""Seeds: what repeats, and what is never shared."""

import random

import numpy as np
import pytest
import torch
from support import QUICK, same_weights
from toys import Noisy, Toy

import pettingtimat as pt


class Global(Toy):
    """It draws from the global generators, and may reseed them, as much research code does."""

    def __init__(self, reseeds):
        super().__init__()
        self.reseeds = reseeds

    def reset(self, seed=None, options=None):
        if self.reseeds and seed is not None:
            np.random.seed(seed)
        return super().reset(seed)

    def observe(self, agent):
        return np.float32([np.random.random(), random.random(), 0])

    def reward(self, actions):
        return np.random.normal() + sum(actions.values())


@pytest.mark.parametrize(("reseeds", "workers"), [(False, 0), (True, 0), (False, 1)])
def test_a_run_repeats_and_evaluation_leaves_it_alone_though_the_environment_uses_global_generators(reseeds, workers):
    def trained(**settings):
        np.random.random(), random.random()
        policy, chosen = pt.TIMAT(Toy, width=8), QUICK | {"workers": workers} | settings
        return pt.HAPPO(policy, lambda: Global(reseeds), **chosen).learn(128).policy

    assert same_weights(trained(), trained(evals=2, eval_episodes=2))


def test_dropout_repeats_offline(tmp_path):
    data = pt.collect("random", Noisy, 8, out=tmp_path / "a.h5")

    def trained():
        policy = pt.TIMAT(Noisy, width=8)
        policy.encoder.register_forward_hook(lambda _, __, out: torch.nn.functional.dropout(out))
        return pt.Offline(policy, data, batch=16, threads=1).learn(3).policy

    assert same_weights(trained(), trained())


def test_the_programs_own_streams_are_as_they_were(tmp_path):
    def draws(work):
        np.random.seed(1), random.seed(1), torch.manual_seed(1)
        work()
        return np.random.random(), random.random(), torch.rand(1).item()

    def everything():
        policy = pt.HAPPO(pt.TIMAT(Toy), Global(True), **QUICK).learn(64).policy
        pt.evaluate(policy, Global(True), 2)
        pt.collect(policy, Global(True), 2, out=tmp_path / "a.h5")

    assert draws(everything) == draws(lambda: None)


def test_no_environment_seed_is_shared_by_runs_resumes_environments_evaluations_or_collections(tmp_path):
    seeds = []

    class Noting(Toy):
        def reset(self, seed=None, options=None):
            seeds.extend([seed] if seed else [])  # only the random play before training has 0
            return super().reset(seed)

    for seed in range(6):
        policy, settings = pt.TIMAT(Toy, width=8), QUICK | {"envs": 8, "evals": 2, "eval_episodes": 8, "seed": seed}
        for steps in (256, 512):
            pt.HAPPO(policy, [Noting, Noting], **settings, out=tmp_path / str(seed), resume=True).learn(steps)
        pt.evaluate(policy, Noting, 8, seed=seed)
        for episodes in (8, 16):
            pt.collect(policy, Noting, episodes, out=tmp_path / f"{seed}.h5", resume=True, seed=seed)
    assert len(set(seeds)) == len(seeds) == 6 * 8 * (2 * 2 + 3 * 2 + 1 + 2)
