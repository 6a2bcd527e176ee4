"""A name, an instance or a factory, as a source of batches of that environment."""

import copy
import inspect
import os
import pickle
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from pettingzoo import ParallelEnv

from .contract import EnvBatch, Moment
from .cores import usable_cores
from .errors import UsageError
from .names import as_parallel, build, make, recipe_of
from .parallel import ParallelBatch
from .spaces import StateSpace, TeamSpaces
from .workers import WorkerBatch

EnvLike: TypeAlias = str | ParallelEnv | Callable[..., ParallelEnv]
_SIMULATED_BATCH, _PYTHON_BATCH, _GAMES = 128, 32, 4
# These behave the same in any process. A user's own environment may share state with the program.
_SELF_CONTAINED = ("mpe/", "sisl/", "butterfly/", "classic/", "atari/", "smacsim/")


class Task:
    """Reads the spaces of `env` once, and makes batches of it. An instance is copied if it can be."""

    def __init__(self, env: EnvLike) -> None:
        self._new: Callable[[], ParallelEnv] | None
        if isinstance(env, str):
            self._new = partial(make, env)
            self.sample = self._new()
            self.sample.close()  # only its spaces are read
        elif callable(env):
            self._new = partial(build, env, {}, "the factory")
            self.sample, second = self._new(), self._new()
            if second.unwrapped is self.sample.unwrapped:  # `lambda: env` is an instance in disguise
                self._new = _copier(self.sample)
            else:
                self.sample.close()
                second.close()
        else:
            self.sample = as_parallel(env, "the environment")
            self._new = _copier(self.sample)
        self.recipe = recipe_of(self.sample)
        self.team = TeamSpaces.of(self.sample)
        self.state = StateSpace(self.sample, self.team.spec)
        # From the sample itself: wrappers forward lookups, and a native batch would skip them.
        self._native = vars(self.sample).get("native_batch")
        self._family = getattr(self.sample.unwrapped, "metadata", {}).get("name")

    @classmethod
    def of(cls, env: "EnvLike | Task") -> "Task":
        return env if isinstance(env, Task) else cls(env)

    @property
    def copyable(self) -> bool:
        return self._new is not None

    @property
    def simulated(self) -> bool:
        """Whether results come from the built-in simulator, however it is wrapped."""
        return self._family == "smacsim"

    def batch(
        self, envs: int | None, most: int, workers: int | None, *, sum_rewards: bool, max_steps: int | None = None
    ) -> EnvBatch:
        """`envs` new environments, or the usual number, but at `most`; or the one instance that can't be copied."""
        usual = _SIMULATED_BATCH if self._native else _GAMES if self._family == "smac" else _PYTHON_BATCH
        size = min(envs or usual, most)
        if self._native:
            return self._native(size, sum_rewards, max_steps)
        if self._new is None:
            if workers or (envs or 1) > 1:
                raise UsageError("this instance can't be copied: for envs or workers, give a function that builds it")
            return ParallelBatch([self.sample], sum_rewards=sum_rewards, max_steps=max_steps, owned=False)
        workers = self._usual_workers(size) if workers is None else workers
        if workers:
            blank = Moment(self.team.spec.blank(size), self.state.blank(size))
            return WorkerBatch(self._new, blank, workers, sum_rewards=sum_rewards, max_steps=max_steps)
        copies = [self._new() for _ in range(size)]
        return ParallelBatch(copies, sum_rewards=sum_rewards, max_steps=max_steps, owned=True)

    def _usual_workers(self, size: int) -> int:
        if os.name != "posix":
            return 0
        if self._family == "smac":
            return size  # a game waits on its own process, so each gets a worker
        known = self.recipe is not None and self.recipe.name.startswith(_SELF_CONTAINED)
        return usable_cores() if known and min(size, usable_cores()) > 1 else 0


def _copier(env: ParallelEnv) -> Callable[[], ParallelEnv] | None:
    for layer in (env, env.unwrapped):  # a copy's closures would go on reading the original
        for value in vars(layer).values():
            if inspect.isfunction(value) and any(cell.cell_contents is layer for cell in value.__closure__ or ()):
                return None
    try:
        copy.deepcopy(env)
    except (TypeError, RuntimeError, ValueError, copy.Error, pickle.PicklingError):
        return None
    return partial(copy.deepcopy, env)
