"""A name, an instance or a factory, as a source of batches of that environment."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeAlias

import gymnasium

from .contract import EnvBatch, Features
from .copying import copier
from .cores import GAMES, PYTHON_ENVS, SIMULATED_ENVS, usable_cores
from .driver import Env
from .errors import UsageError
from .global_streams import seeded_globals
from .names import as_pettingzoo, build, make, recipe_of
from .origin import Origin, family_of
from .parallel import ParallelBatch, Rules
from .recipe import Recipe
from .rivalry import refusal
from .roster import Roster, is_listed
from .spaces.state import StateSpace
from .survey import Findings, survey
from .teams import Teams
from .watchdog import watched, watching
from .workers import WorkerBatch

EnvLike: TypeAlias = str | Env | gymnasium.Env | Callable[..., Any]
Envs: TypeAlias = "EnvLike | Task | Sequence[EnvLike | Task]"
FLAT_SMAC = {"flat": True, "ally_actions": True}
_SHORTEST_ROLLOUT = 16  # steps in each environment; advantages look no further ahead
# These behave the same in any process. A user's own environment may share state with the program.
_SELF_CONTAINED = ("mpe/", "sisl/", "butterfly/", "classic/", "atari/", "smacsim/")


class Task:
    """Reads the spaces of `env` once, and makes batches of it. An instance is copied if it can be."""

    @watching()
    @watched
    def __init__(self, env: EnvLike) -> None:
        self.new: Callable[[], Env] | None  # None for an instance that can't be copied
        self._is_instance = not (isinstance(env, str) or callable(env))
        if isinstance(env, str):
            self.new = partial(make, env)
            self.sample = self.new()
            self.sample.close()  # only its spaces are read
        elif callable(env):
            self.new = partial(build, env, {}, "the factory")
            self.sample, second = self.new(), self.new()
            if second.unwrapped is self.sample.unwrapped:  # `lambda: env` is an instance in disguise
                self.new, self._is_instance = copier(self.sample), True
            else:
                self.sample.close()
                second.close()
        else:
            self.sample = as_pettingzoo(env, "the environment")
            self.new = copier(self.sample)
        self.recipe = recipe_of(self.sample)
        # From the sample itself: wrappers forward lookups, and a native batch would skip them.
        self._native = vars(self.sample).get("native_batch")
        self._family = family_of(self.sample)
        self.findings = cache(self._survey)  # shared with the tasks that `split` makes
        self.roster = self._roster(None, is_listed(self.sample))
        self.shows_state, self._own_spec = True, self.roster.spec

    @classmethod
    def of(cls, env: "EnvLike | Task") -> "Task":
        return env if isinstance(env, Task) else cls(env)

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> "Task":
        return cls(partial(make, recipe.name, **recipe.args))

    def split(self, teams: Teams | None, features: Features | None = None, *, listed: bool = True) -> "Task":
        """The same environment in `teams`. Agents that are found by playing, or not `listed`, fit `features`."""
        task = copy.copy(self)
        task.roster = self._roster(teams, listed and self.roster.listed)
        if features and not task.roster.listed:
            task.roster = task.roster.padded(features)
        return task

    def padded(self, features: Features) -> "Task":
        """With zeros after its own features, for a policy that has more."""
        task = copy.copy(self)
        task.roster = self.roster.padded(features)
        return task

    def flattened(self) -> "Task":
        """SMAC as the baselines' authors observe it, unless its own arguments say otherwise. Any other is unchanged."""
        recipe = self.recipe
        if not (recipe and recipe.is_smac and recipe.args.get("flat", True)) or FLAT_SMAC.keys() <= recipe.args.keys():
            return self
        if recipe.args.get("max_allies") or recipe.args.get("max_enemies"):
            raise UsageError(
                "MAT and MAPPO read SMAC's flat vectors, which can't be padded: drop max_allies and max_enemies"
            )
        return Task.from_recipe(recipe._replace(args=FLAT_SMAC | recipe.args))

    @property
    def storable_recipe(self) -> Recipe | None:
        return self.recipe if self.recipe and self.recipe.is_literal() else None

    @property
    def origin(self) -> Origin:
        return Origin.of(self.sample)

    @property
    def simulated(self) -> bool:
        """Whether results come from the built-in simulator, however it is wrapped."""
        return self._family == "smacsim"

    @property
    def launches_game(self) -> bool:
        return self._family == "smac"

    @property
    def state(self) -> StateSpace:
        if not self.shows_state:
            return StateSpace()
        return StateSpace(self.findings().state, beside_entities=bool(self.roster.spec.entities))

    def refuse_rivals(self) -> None:
        """Raise if no teams were given and the rewards are opposed."""
        if self.roster.teams is None and (rivals := self.findings().rivals):
            raise refusal(rivals, list(self.roster.members))

    @contextmanager
    def one(self) -> Iterator[Env]:
        """A copy, which is closed afterwards; or the instance itself, which is not."""
        env = watched(self.new)() if self.new else self.sample
        try:
            yield env
        finally:
            if self.new:
                watched(env.close)()

    def usual_envs(self, workers: int | None, steps: int, ranks: int = 1) -> int:
        """Two for each of many workers, but only as far as that leaves a rollout's `steps` exactly as they are."""
        if self._is_native:
            return SIMULATED_ENVS
        if self.new is None or self.launches_game:
            return GAMES if self.new else 1
        busy = self._usual_workers(SIMULATED_ENVS) if workers is None else workers
        size, wanted = PYTHON_ENVS, 2 * ranks * busy
        while size < wanted and steps % (2 * size * _SHORTEST_ROLLOUT) == 0:
            size *= 2
        return size

    def batch(
        self,
        envs: int | None,
        most: int,
        workers: int | None,
        *,
        sum_rewards: bool,
        max_steps: int | None = None,
        training: bool = True,
    ) -> EnvBatch:
        """`envs` new environments, or the usual number, but at `most`; or the one instance that can't be copied."""
        size = min(envs or self.usual_envs(workers, most), most)
        if self._is_native:
            return self._native(size, sum_rewards, max_steps)
        state = self.state if training else StateSpace()
        rules = Rules(self.roster, state, sum_rewards, max_steps, training and self.roster.teams is None)
        if self.new is None:
            if workers or (envs or 1) > 1:
                raise UsageError("this instance can't be copied: for envs or workers, give a function that builds it")
            return ParallelBatch([self.sample], rules, owned=False)
        workers = self._usual_workers(size) if workers is None else workers
        if workers:
            return WorkerBatch(self.new, rules, size, workers)
        return ParallelBatch([watched(self.new)() for _ in range(size)], rules, owned=True)

    def single(self, *, sum_rewards: bool, max_steps: int) -> ParallelBatch:
        """One environment in this process, for a player that reads PettingZoo's own dicts.

        An instance is played itself, since a scripted player may look into it.
        """
        rules = Rules(self.roster, StateSpace(), sum_rewards, max_steps, refuses_rivals=False)
        if self.new is None or self._is_instance:
            return ParallelBatch([self.sample], rules, owned=False)
        return ParallelBatch([watched(self.new)()], rules, owned=True)

    @property
    def _is_native(self) -> bool:
        return self._native is not None and self.shows_state and self.roster.spec == self._own_spec

    def _roster(self, teams: Teams | None, listed: bool) -> Roster:
        return Roster.of(self.sample, teams) if listed else self.findings().roster(self.sample, teams)

    def _survey(self) -> Findings:
        if self._native or self.launches_game:  # known to cooperate, and a game takes long to launch
            flat = self.sample.unwrapped.flat
            return Findings(state=self.sample.unwrapped.state_space, masks_in_infos=flat)
        with watching(), seeded_globals(0), self.one() as env:
            return survey(env)

    def _usual_workers(self, size: int) -> int:
        if os.name != "posix":
            return 0
        if self.launches_game:
            return size  # a game waits on its own process, so each gets a worker
        known = self.recipe is not None and self.recipe.name.startswith(_SELF_CONTAINED)
        return usable_cores() if known and min(size, usable_cores()) > 1 else 0


def with_one_state(tasks: Sequence[Task]) -> list[Task]:
    """One critic values them all, so it reads their states only if those are alike."""
    if len(tasks) == 1 or len({task.state.sizes for task in tasks}) == 1:
        return list(tasks)
    stateless = [copy.copy(task) for task in tasks]
    for task in stateless:
        task.shows_state = False
    return stateless
