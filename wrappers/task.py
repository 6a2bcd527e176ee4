"""A name, an instance or a factory, as a source of batches of that environment."""

import copy
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

from pettingzoo import ParallelEnv

from .contract import EnvBatch
from .names import as_parallel, build, make, recipe_of
from .parallel import ParallelBatch
from .spaces import StateSpace, TeamSpaces

EnvLike = str | ParallelEnv | Callable[..., ParallelEnv]
PYTHON_BATCH = 32


class Task:
    """Reads the spaces of `env` once, and makes batches of it. An instance is copied if it can be."""

    def __init__(self, env: EnvLike) -> None:
        self._new: Callable[[], ParallelEnv] | None
        if isinstance(env, str) or callable(env):
            self._new = partial(make, env) if isinstance(env, str) else partial(build, env, {}, "the factory")
            self.sample = self._new()
            self.sample.close()  # only its spaces are read
        else:
            self.sample = as_parallel(env, "the environment")
            self._new = _copier(self.sample)
        self.recipe = recipe_of(self.sample)
        self.team = TeamSpaces.of(self.sample)
        self.state = StateSpace(self.sample, self.team.spec).sizes

    @classmethod
    def of(cls, env: "EnvLike | Task") -> "Task":
        return env if isinstance(env, Task) else cls(env)

    @property
    def copyable(self) -> bool:
        return self._new is not None

    @property
    def simulated(self) -> bool:
        """Whether results come from the built-in simulator, however it is wrapped."""
        return getattr(self.sample.unwrapped, "metadata", {}).get("name") == "smacsim"

    @property
    def usual_size(self) -> int:
        """How many environments to run at once, unless the user says."""
        return self._own("batch_size") or PYTHON_BATCH

    def batch(self, size: int, *, sum_rewards: bool = False, max_steps: int | None = None) -> EnvBatch:
        """`size` new environments; or the user's own instance alone, if it can't be copied."""
        native = self._own("native_batch")
        if native is not None:
            return native(size, sum_rewards, max_steps)
        envs = [self._new() for _ in range(size)] if self._new else [self.sample]
        return ParallelBatch(envs, sum_rewards=sum_rewards, max_steps=max_steps, owned=self.copyable)

    def _own(self, name: str) -> Any:
        """An attribute of the sample itself. Wrappers forward lookups, and a native batch would skip them."""
        return vars(self.sample).get(name)


def _copier(env: ParallelEnv) -> Callable[[], ParallelEnv] | None:
    try:
        copy.deepcopy(env)
    except (TypeError, RuntimeError, ValueError, copy.Error, pickle.PicklingError):
        return None
    return partial(copy.deepcopy, env)
