import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import numpy as np
import pytest
import torch
from support import QUICK, assert_acting_and_training_agree, lively_policy, rollout_of, same_weights, write_pymarl
from toys import Noisy, Toy

import pettingtimat as pt
from pettingtimat.train import parts
from pettingtimat.wrappers.cores import in_threads
from pettingtimat.wrappers.errors import EnvError
from pettingtimat.wrappers.task import Task


@pytest.mark.parametrize("kind", [pt.TIMAT, pt.MAT, pt.MAPPO])
@pytest.mark.parametrize("offline", [False, True])
def test_parts_on_threads_give_the_gradient_of_the_whole(kind, offline, monkeypatch, tmp_path):
    def first_gradient(threads):
        found, policy = [], lively_policy("smacsim/3m", kind)
        if offline:
            trainer = pt.Offline(policy, write_pymarl(tmp_path / "3m.h5", episodes=3), threads=threads, progress=False)
        else:
            trainer = pt.HAPPO(policy, "smacsim/3m", **QUICK | {"batch": 400}, minibatches=1, epochs=1, threads=threads)
        trainer.run.descend = found.append
        trainer.learn(1)
        return found[0]

    whole = first_gradient(1)
    monkeypatch.setattr(parts, "_LEAST", 1)
    in_three = first_gradient(3)
    assert not torch.equal(in_three, whole)
    torch.testing.assert_close(in_three, whole, atol=1e-5 * whole.abs().max().item(), rtol=1e-3)


@pytest.mark.parametrize(
    ("env", "batch", "how"), [("smacsim/25m", 250, {"envs": 25, "threads": 3}), (Noisy, 50, {"envs": 5, "workers": 3})]
)
def test_groups_fill_one_rollout(env, batch, how, monkeypatch):
    policy, made, build = lively_policy(env), [], Task.batch
    monkeypatch.setattr(Task, "batch", lambda *a, **k: made.append(build(*a, **k)) or made[0])
    rollout = rollout_of(policy, env, batch, **how)
    with closing(made[0]):
        assert len(rollout.crew.players) > 1
        assert_acting_and_training_agree(policy, rollout, policy.entities.token)


def test_the_same_seed_and_threads_give_the_same_weights_and_torchs_own_threads_are_given_back():
    def trained():
        return pt.HAPPO(pt.TIMAT("smacsim/8m"), "smacsim/8m", threads=2, evals=0, progress=False).learn(4096).policy

    torch.set_num_threads(2)
    try:
        assert same_weights(trained(), trained()) and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_the_policy_acts_on_one_group_while_the_others_environments_step(tmp_path):
    trainer, claim, flag = os.getpid(), tmp_path / "claim", tmp_path / "flag"

    class Waiting(Toy):
        """Of two workers, the first to step can't finish that step until the other has taken three."""

        def reward(self, actions):
            if os.getpid() == trainer:
                return 0.0
            if self.time == 2:
                flag.touch()
            try:
                claim.mkdir()
            except FileExistsError:
                return 1.0
            deadline = time.monotonic() + 60
            while not flag.exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            return float(flag.exists())

    settings = QUICK | {"envs": 2, "workers": 2, "batch": 10, "threads": 1}
    assert pt.HAPPO(pt.TIMAT(Waiting), Waiting, **settings).learn(10).metrics[0]["mean_return"] == 5


def test_a_failure_in_either_group_stops_both_and_is_the_error_raised(tmp_path):
    trainer = os.getpid()

    class Faulty(Toy):
        def reward(self, actions):
            if os.getpid() != trainer and not (tmp_path / "failed").exists():
                (tmp_path / "failed").touch()
                raise ZeroDivisionError
            return 0.0

    with pytest.raises(EnvError, match="ZeroDivisionError"):
        pt.HAPPO(pt.TIMAT(Faulty), Faulty, **QUICK | {"workers": 2, "batch": 10**6}).learn(1)


def test_work_in_threads_keeps_its_order_and_runs_side_by_side():
    together = threading.Barrier(3, timeout=60)
    assert in_threads(lambda item: (together.wait(), item)[1], range(9), 3) == list(range(9))


@pytest.mark.parametrize(
    ("workers", "batch", "envs"), [(2, 2048, 32), (24, 2048, 64), (200, 2048, 128), (200, 3000, 32)]
)
def test_more_workers_get_more_environments_but_never_another_batch(workers, batch, envs):
    assert Task(Toy).usual_envs(workers, batch) == envs


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity here")
def test_threads_and_workers_follow_the_cores_that_the_process_may_use():
    script = """
import os, torch, pettingtimat as pt
torch.set_num_threads(8)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
trainer = pt.HAPPO(pt.TIMAT("mpe/simple_spread"), "mpe/simple_spread")
print(trainer.run.threads, type(trainer.courses[0].task.batch(None, 2048, None, sum_rewards=False)).__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split()[-2:] == ["1", "ParallelBatch"]


def test_a_rollout_has_exactly_the_batch_when_the_environments_divide_it():
    trainer = pt.HAPPO(pt.TIMAT(Noisy), Noisy, **QUICK | {"envs": 2, "batch": 2 * 67}).learn(1)
    assert trainer.run.step == 134 and np.isfinite(trainer.metrics[0]["value_loss"])
