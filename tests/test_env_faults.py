"""Environments that raise, exit, hang or give NaN."""

import sys
import time
from pathlib import Path

import numpy as np
import pytest
from launcher import is_running
from support import QUICK, logged_steps, saved_step
from toys import Toy

import pettingtimat as pt
from pettingtimat.data.opening import open_datasets

TRAIN = "train toys:Faulty --envs 2 --batch 32 --width 8 --evals 0 --steps 160 --out run --resume"
IMPATIENT = "from pettingtimat.wrappers import watchdog, workers; watchdog.GRACE_SECONDS = workers.GRACE_SECONDS = {}"
HUNG = "has not answered for"


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        *[("raises", workers, "ConnectionResetError: the game has gone") for workers in (0, 2)],
        *[("exits", workers, "the environment called exit(0)") for workers in (0, 2)],
        *[("sleeps", workers, HUNG) for workers in (0, 2)],
        ("spins", 0, HUNG),
        ("retries", 0, "It can't be interrupted"),
        ("crashes", 1, "Segmentation fault"),
        ("spins_natively", 1, HUNG),
        ("deadlocks", 1, HUNG),
    ],
)
def test_a_fault_is_reported_with_its_own_traceback_after_a_save(launcher, tmp_path, fault, workers, message):
    line, run = f"{TRAIN} --env-arg fault={fault} --workers {workers}", tmp_path / "run"
    shared = set(Path("/dev/shm").glob("psm_*"))
    status, output = launcher.run(tmp_path, f"{line} --env-timeout 1", IMPATIENT.format(3 if workers else 0.5))
    assert status == 1 and message in output and "toys.py" in output and f"in {fault}" in output
    assert saved_step(run) == 64 and set(Path("/dev/shm").glob("psm_*")) <= shared
    processes = [file.stem for file in tmp_path.glob("*.pid")]
    assert len(processes) == 1 + workers and not any(map(is_running, processes))
    (tmp_path / "mended").touch()
    assert launcher.run(tmp_path, f"{line} --workers 0")[0] == 0 and logged_steps(run) == [32, 64, 96, 128, 160]


def test_a_frozen_worker_is_reported_and_killed(launcher, tmp_path):
    line = f"{TRAIN} --env-arg fault=freezes --workers 1 --env-timeout 1"
    status, output = launcher.run(tmp_path, line, IMPATIENT.format(3))
    assert status == 1 and HUNG in output and saved_step(tmp_path / "run") == 64
    assert not any(is_running(file.stem) for file in tmp_path.glob("*.pid"))


@pytest.mark.parametrize("fault", ["spins_natively", "crashes"])
def test_native_code_in_this_process_is_reported_and_the_last_checkpoint_stands(launcher, tmp_path, fault):
    line = f"{TRAIN} --env-arg fault={fault} --env-timeout 1 --save-seconds 0"
    status, output = launcher.run(tmp_path, line, IMPATIENT.format(0.5) + "; watchdog._CORES = 2")
    assert status < 0 and f"in {fault}" in output and saved_step(tmp_path / "run") == 64


def test_a_suspended_job_is_not_taken_to_hang(launcher, tmp_path):
    script = """
import signal, subprocess, time
from toys import Toy
class Suspended(Toy):
    def reward(self, actions):
        if os.path.exists("run") and not os.path.exists("once"):
            open("once", "w").close()
            subprocess.run(["sh", "-c", "kill -STOP $PPID; sleep 3; kill -CONT $PPID"])
            time.sleep(0.3)
        return 0
pt.HAPPO(pt.TIMAT(Toy), Suspended, batch=32, out="run", env_timeout=2).learn(64)
"""
    assert launcher.run(tmp_path, before=script)[0] == 0
    assert (tmp_path / "once").exists()


class Stuck(Toy):
    steps_left = -1

    def reward(self, actions):
        Stuck.steps_left -= 1
        time.sleep(1000 * (Stuck.steps_left == 0))
        return 1.0


def test_a_hang_is_an_error_before_training_in_evaluation_and_in_collecting(tmp_path):
    policy = pt.TIMAT(Toy)
    for steps, call in [
        (3, lambda: pt.HAPPO(policy, Stuck, env_timeout=1)),
        (3, lambda: pt.evaluate(policy, Stuck, 4, env_timeout=1)),
        (112, lambda: pt.collect(policy, Stuck, 9, out=tmp_path / "a.h5", envs=1, env_timeout=1)),
    ]:
        Stuck.steps_left = steps
        with pytest.raises(pt.EnvError, match=HUNG):
            call()
    assert len(open_datasets(tmp_path / "a.h5")[0].index.lengths) > 0


def test_slow_environments_have_the_timeout_each_and_a_callback_has_none():
    class Slow(Toy):
        def reset(self, seed=None, options=None):
            time.sleep(0.2 * bool(seed))
            return super().reset(seed)

    trainer = pt.HAPPO(pt.TIMAT(Toy), Slow, **QUICK | {"envs": 8}, env_timeout=1, callback=lambda _: time.sleep(1.5))
    assert trainer.learn(64).run.step == 64


@pytest.mark.parametrize("where", ["evaluation", "callback"])
def test_a_failure_after_an_update_keeps_that_update_and_its_row(tmp_path, monkeypatch, where):
    def fail(*_, **__):
        raise ZeroDivisionError

    if where == "evaluation":
        monkeypatch.setattr("pettingtimat.train.happo.evaluate", fail)
    callback = fail if where == "callback" else None
    with pytest.raises(ZeroDivisionError) as raised:
        pt.HAPPO(pt.TIMAT(Toy), Toy, **QUICK | {"evals": 2}, out=tmp_path, callback=callback).learn(128)
    assert logged_steps(tmp_path) == [saved_step(tmp_path)] == [64] and "at step 64" in raised.value.__notes__[0]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("observation", np.nan, "gave 'agent_1' an observation with NaN or infinity at step 130 "),
        ("reward", -np.inf, "gave 'agent_1' a reward of -inf at step 130 "),
        ("reward", 1e300, r"gave 'agent_1' a reward of 1e\+300 at step 130 "),
        ("state", np.inf, r"state\(\) has NaN or infinity at step 130 "),
    ],
)
def test_a_number_that_is_not_finite_names_the_agent_and_the_step(tmp_path, part, value, message, workers):
    class Poisoned(Toy):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            if self.time == 130 and part != "state" and self.trained:
                (seen if part == "observation" else rewards)["agent_1"] *= value
            return seen, rewards, *rest

        def reset(self, seed=None, options=None):
            self.trained = bool(seed)  # and not surveyed
            return super().reset(seed)

        def state(self):
            return np.full(2, value if self.time == 130 and part == "state" and self.trained else 0.0)

    settings = QUICK | {"envs": 1, "workers": workers}
    with pytest.raises(pt.UsageError, match=message):
        pt.HAPPO(pt.TIMAT(Toy), lambda: Poisoned(length=200), **settings, out=tmp_path).learn(640)
    assert saved_step(tmp_path) == 128 and all(each.isfinite().all() for each in pt.load(tmp_path).parameters())


@pytest.mark.parametrize("where", ["__init__", "close"])
def test_exiting_or_hanging_while_being_built_or_closed_is_an_error_too(where):
    for fault, message in [(lambda *_: sys.exit(0), "called exit"), (lambda *_: time.sleep(1000), HUNG)]:
        with pytest.raises(pt.EnvError, match=message):
            pt.HAPPO(pt.TIMAT(Toy), type("Broken", (Toy,), {where: fault}), env_timeout=0.5)


def test_a_callback_may_hold_the_gil_for_longer_than_an_environment(launcher, tmp_path):
    script = """
import itertools, time
from toys import Toy
watchdog._CORES, began = 0, time.process_time()
sum(itertools.repeat(0, 10**7))
count = int(2.5 * 10**7 / (time.process_time() - began))
pt.HAPPO(pt.TIMAT(Toy), Toy, batch=32, env_timeout=1, callback=lambda _: sum(itertools.repeat(0, count))).learn(1)
"""
    assert launcher.run(tmp_path, before=IMPATIENT.format(0.2) + script)[0] == 0
