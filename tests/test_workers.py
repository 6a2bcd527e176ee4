import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from launcher import is_running
from support import batch_of, random_legal
from toys import Churn, Noisy, Relay, Toy

import pettingtimat as pt
from pettingtimat.wrappers.errors import EnvError
from pettingtimat.wrappers.parallel import ParallelBatch, Rules
from pettingtimat.wrappers.spaces.state import StateSpace
from pettingtimat.wrappers.task import Task

SCRIPT = """
import functools, os, subprocess, sys, time
import numpy as np
from toys import Toy
from pettingtimat.wrappers.task import Task

class Launcher(Toy):
    @functools.lru_cache(maxsize=None)
    def action_space(self, agent):
        return self.choices

    def begin(self):
        game = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
        os.write(1, f"{os.getpid()} {game.pid}\\n".encode())

    def reward(self, actions):
        os.write(1, b"stepping\\n")
        time.sleep(PAUSE)
        return 0

envs = Task(lambda: Launcher()).batch(2, 2, 2, sum_rewards=False, training=False)
envs.reset(np.arange(2))
envs.step(np.zeros((2, 2, 1)))
"""


@pytest.mark.parametrize(
    "env", [Noisy, Churn, Relay, "butterfly/cooperative_pong", lambda: pt.make("smacsim/3m", keep_dead=True)]
)
def test_workers_give_the_results_of_one_process(env):
    with closing(batch_of(env, 5, workers=2)) as workers:
        serial, rng = batch_of(env, 5), np.random.default_rng(0)
        moments = [envs.reset(np.arange(5)) for envs in (serial, workers)]
        np.testing.assert_equal(*moments)
        for _ in range(70):
            actions = random_legal(moments[0].view.action_mask, rng)[..., None]
            steps = [envs.step(actions) for envs in (serial, workers)]
            np.testing.assert_equal(*steps)
            moments = [step.next for step in steps]


@pytest.mark.parametrize("name", ["mpe/simple_spread", "sisl/multiwalker", "butterfly/knights_archers_zombies"])
def test_a_lean_copy_plays_as_the_environment_itself_and_observes_half_as_often(name):
    task, rng, counts = Task(name), np.random.default_rng(0), Counter()

    def counted(owned):
        env = task.new()
        observe = env.unwrapped.observe
        env.unwrapped.observe = lambda agent: counts.update([owned]) or observe(agent)
        return ParallelBatch([env], Rules(task.roster, StateSpace(), False, 30, False), owned=owned)

    batches = counted(True), counted(False)
    moments = [envs.reset(np.arange(1)) for envs in batches]
    for _ in range(29):
        view = moments[0].view
        actions = np.dstack([random_legal(view.action_mask, rng), rng.normal(size=view.control_mask.shape)])
        steps = [envs.step(actions) for envs in batches]
        np.testing.assert_equal(*steps)
        moments = [step.next for step in steps]
    assert counts[True] < 0.6 * counts[False]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: 1 / 0, EnvError, r"(?s)in reward.*ZeroDivisionError"),
        (lambda: os._exit(3), EnvError, "ended with status 3"),
        (lambda: np.nan, pt.UsageError, "not finite"),
    ],
)
def test_a_failure_in_a_worker_is_reported_and_leaves_no_process(fault, error, message):
    class Faulty(Toy):
        def reward(self, actions):
            return fault()

    with closing(Task(Faulty).batch(2, 2, 2, sum_rewards=False, training=False)) as envs:
        processes = [worker.process.pid for worker in envs._workers]
        envs.reset(np.arange(2))
        with pytest.raises(error, match=message):
            envs.step(np.zeros((2, 2, 1)))
    assert not any(map(is_running, processes))


def test_a_factory_that_cannot_be_sent_fails_at_once_with_the_fix():
    lock = threading.Lock()
    with pytest.raises(pt.UsageError, match="use workers=0"):
        batch_of(lambda: lock and Toy(), 2, workers=2)


@pytest.mark.parametrize("hangs", [False, True])
def test_a_script_needs_no_main_guard_and_no_game_outlives_it(tmp_path, hangs):
    script = tmp_path / "unguarded.py"
    script.write_text(SCRIPT.replace("PAUSE", str(120 * hangs)))
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True, env=variables) as trainer:
        lines = [trainer.stdout.readline() for _ in range(4)]
        if hangs:
            trainer.send_signal(signal.SIGKILL)
        assert trainer.wait(60) == (-signal.SIGKILL if hangs else 0)
    processes = [int(word) for line in lines[:2] for word in line.split()]
    assert len(set(processes)) == 4
    deadline = time.monotonic() + 60
    while any(map(is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not any(map(is_running, processes))
