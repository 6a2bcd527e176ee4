"""The worker process's side of a `WorkerBatch`, and the shared memory's layout."""

import contextlib
import faulthandler
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np

from .contract import Moment, State, Step, View
from .errors import UsageError
from .global_streams import seeded_globals
from .parallel import ParallelBatch, Rules
from .watchdog import GRACE_SECONDS, TICK, watched, watching

OUTCOMES = Step._fields[1:-1]


class Job(NamedTuple):
    factory_and_rules: bytes  # pickled apart, so that a failure to load them can be reported
    memory: int  # a file descriptor
    fields: np.dtype
    rows: slice
    seed: int  # of the global generators
    timeout: float


def shared_fields(rules: Rules) -> np.dtype:
    """One record for each row."""
    blank, spec = rules.blank(1), rules.roster.spec
    arrays = blank.view._asdict() | blank.state._asdict()
    moment = np.dtype([(name, part.dtype, part.shape[1:]) for name, part in arrays.items()], align=True)
    inputs = [("seed", "u8"), ("actions", "f4", (spec.agents, spec.features.action_size))]
    flags = [("over", "?"), ("done", "?"), ("truncated", "?"), ("left", "?", (spec.agents,))]
    outcome = [("reward", "f8"), ("won", "f8"), ("heir", "i8"), ("pulse", "u8"), *flags]
    return np.dtype([*inputs, *outcome, ("next", moment), ("final", moment)], align=True)


def read_moment(records: np.ndarray) -> Moment:
    return Moment(
        View(*(records[name].copy() for name in View._fields)), State(*(records[name].copy() for name in State._fields))
    )


def _write_moment(records: np.ndarray, rows: np.ndarray | slice, moment: Moment) -> None:
    for name, part in (moment.view._asdict() | moment.state._asdict()).items():
        records[name][rows] = part


def main() -> None:
    """Serve the trainer until it closes the connection, or dies."""
    connection, trainer = Connection(int(sys.argv[1])), os.getppid()
    os.set_inheritable(connection.fileno(), False)  # a game must not keep it open after this process ends
    faulthandler.enable()  # so that a crash in native code shows where it was
    try:
        job: Job = connection.recv()
        shared = np.frombuffer(mmap.mmap(job.memory, 0), job.fields)[job.rows]
        threading.Thread(target=_keep_pulse, args=(trainer, shared["pulse"]), daemon=True).start()
        with watching(job.timeout), seeded_globals(job.seed):
            _serve(job, shared, connection)
    except BaseException as error:  # the connection's end comes here too, and then nobody is left to tell
        with contextlib.suppress(ConnectionError):
            connection.send(error if isinstance(error, UsageError) else traceback.format_exc())
    finally:
        sys.stdout.flush()
        os.killpg(0, signal.SIGKILL)  # the environments are closed; this ends whatever they left running


def _serve(job: Job, shared: np.ndarray, connection: Connection) -> None:
    factory, rules = watched(pickle.loads)(job.factory_and_rules)
    seeds = shared["seed"][:: len(rules.roster.spec.teams)]
    with contextlib.closing(ParallelBatch([watched(factory)() for _ in seeds], rules, owned=True)) as envs:
        while True:
            connection.send(None)
            request = connection.recv()
            if request == "close":
                return
            if request == "reset":
                _write_moment(shared["next"], slice(None), envs.reset(seeds))
                continue
            step = envs.step(shared["actions"])
            for name in OUTCOMES:
                shared[name] = getattr(step, name)
            _write_moment(shared["next"], slice(None), step.next)
            if step.final is not None:
                _write_moment(shared["final"], step.truncated, step.final)


def _keep_pulse(trainer: int, pulse: np.ndarray) -> None:
    """While the trainer lives. An environment that hangs never sees it end, so then its process group is killed."""
    while os.getppid() == trainer:
        pulse += 1
        time.sleep(TICK)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)
