"""Python environments in worker processes, several to a process, with their arrays in shared memory."""

import contextlib
import copy
import functools
import io
import mmap
import os
import pickle
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from multiprocessing import Pipe
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from .contract import EnvBatch, Moment, Step
from .driver import Env
from .errors import EnvError, UsageError
from .parallel import Rules
from .watchdog import GRACE_SECONDS, TICK, hung, timeout_here
from .worker import OUTCOMES, Job, read_moment, shared_fields

# A fresh interpreter that never imports the user's script, which therefore needs no `__main__` guard.
_START = "import sys; sys.path[:] = sys.argv[2:]; from pettingtimat.wrappers.worker import main; main()"
_CACHED = type(functools.cache(len))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """PettingZoo's tutorials put `lru_cache` on methods, which would be looked up by name in the user's script."""
        if type(value) is _CACHED and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)


class _Worker(NamedTuple):
    process: subprocess.Popen
    connection: Any
    pulse: np.ndarray  # in shared memory. While it beats, the worker can report a hang by itself


class WorkerBatch:
    """An `EnvBatch` with the results of a `ParallelBatch`, whatever the number of workers."""

    def __init__(self, factory: Callable[[], Env], rules: Rules, size: int, workers: int) -> None:
        if os.name != "posix":
            raise UsageError("worker processes need Linux or macOS: use workers=0")
        try:
            _Pickler(pickled := io.BytesIO()).dump((factory, rules))
        except (TypeError, ValueError, RuntimeError, pickle.PicklingError) as error:
            raise UsageError(
                f"the environment can't be sent to a worker process ({error}): "
                "give a function that builds it from nothing, or use workers=0"
            ) from error
        self.size, self.spec, fields = size, rules.roster.spec, shared_fields(rules)
        each = len(self.spec.teams)
        self._workers: list[_Worker] = []
        workers = min(workers, self.size)
        self._firsts = [size * worker // workers for worker in range(workers + 1)]  # each worker's first environment
        bounds = pairwise(first * each for first in self._firsts)
        self._timeout = timeout_here()
        # The file has no name, so nothing is left of it however the processes end.
        with tempfile.TemporaryFile() as file, contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            file.write(bytes(size * each * fields.itemsize))  # on a full disk, a sparse file would end in SIGBUS
            file.flush()
            self._shared = np.frombuffer(mmap.mmap(file.fileno(), 0), fields)
            jobs = [
                Job(pickled.getvalue(), file.fileno(), fields, slice(*rows), random.getrandbits(32), self._timeout)
                for rows in bounds
            ]
            for job in jobs:
                self._start(file.fileno(), self._shared["pulse"][job.rows])
            self._ask(jobs)
            on_failure.pop_all()

    def reset(self, seeds: np.ndarray) -> Moment:
        self._shared["seed"][:: len(self.spec.teams)] = seeds
        self._ask(["reset"] * len(self._workers))
        return read_moment(self._shared["next"])

    def step(self, actions: np.ndarray) -> Step:
        shared = self._shared
        shared["actions"] = actions
        self._ask(["step"] * len(self._workers))
        final = read_moment(shared["final"][shared["truncated"]]) if shared["truncated"].any() else None
        return Step(read_moment(shared["next"]), **{name: shared[name].copy() for name in OUTCOMES}, final=final)

    def groups(self, threads: int) -> list[EnvBatch]:
        """Two halves of the workers. More groups would only make the policy act more often, on fewer rows."""
        groups: list[EnvBatch] = []
        for first, end in pairwise(sorted({0, len(self._workers) // 2, len(self._workers)})):
            group, start, stop = copy.copy(self), self._firsts[first], self._firsts[end]
            group.size, group._workers = stop - start, self._workers[first:end]
            group._shared = self._shared[start * len(self.spec.teams) : stop * len(self.spec.teams)]
            groups.append(group)
        return groups

    def close(self) -> None:
        """Each worker closes its environments. Whatever is still running after that is killed."""
        workers, self._workers = self._workers, []
        for _, connection, _ in workers:
            # Said outright, since a process forked from this one would keep the connection open.
            with connection, contextlib.suppress(ConnectionError):
                connection.send("close")
        deadline = time.monotonic() + GRACE_SECONDS
        try:
            for process, *_ in workers:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(deadline - time.monotonic())
        finally:
            for process, *_ in workers:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _start(self, memory: int, pulse: np.ndarray) -> None:
        mine, theirs = Pipe()
        with theirs:
            # Its own session keeps Ctrl-C away, and lets one signal reach any game that it launches.
            process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), memory],
                start_new_session=True,
                env={"OMP_NUM_THREADS": "1", **os.environ},
            )
        self._workers.append(_Worker(process, mine, pulse))

    def _ask(self, requests: list[Any]) -> None:
        for (_, connection, _), request in zip(self._workers, requests, strict=True):
            with contextlib.suppress(ConnectionError):  # a worker that has ended is reported below
                connection.send(request)
        for worker in self._workers:
            failure = self._answer(*worker)
            if isinstance(failure, UsageError):
                raise failure
            if failure is not None:
                raise EnvError(f"an environment failed in its worker process:\n{failure}")

    def _answer(self, process: subprocess.Popen, connection: Any, pulse: np.ndarray) -> Any:
        silence, beat = 0.0, pulse[0]
        try:
            while not connection.poll(TICK):
                if process.poll() is not None:
                    raise EOFError
                silence, beat = (silence + TICK) * (pulse[0] == beat), pulse[0]
                if self._timeout and silence > self._timeout + 2 * GRACE_SECONDS:
                    process.send_signal(signal.SIGVTALRM)  # on which its watchdog prints its stack, and ends it
                    raise hung(self._timeout)
            return connection.recv()
        except (EOFError, ConnectionError):
            if (status := process.wait()) == -signal.SIGVTALRM:
                raise hung(self._timeout) from None
            how = signal.strsignal(-status) if status < 0 else None
            raise EnvError(f"an environment's process ended with status {status}" + f" ({how})" * bool(how)) from None
