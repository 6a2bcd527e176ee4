"""SMAC's flat vectors in a log: finding their map, and reading them as a policy does."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..wrappers.errors import UsageError
from ..wrappers.origin import Origin
from ..wrappers.recipe import Recipe
from ..wrappers.smac.layout import layout_of
from ..wrappers.smac.maps import GENERATED_NAME, find_scenario, standard_maps
from ..wrappers.smac.scenario import Scenario
from ..wrappers.task import Task
from .dataset import Arrays, Dataset, Log
from .episodes import NOT_FINITE, Episodes, not_finite, refuse, starts_of

NO_MAP = "none"
_ASK = f"give --map, as in --map 3m, or --map {NO_MAP} if its observations are not SMAC's default ones"


def as_battles(log: Log, map_name: str, origin: Origin, form: Mapping[str, Any]) -> Dataset:
    """`form` has the environment's arguments `flat` and `ally_actions`, for a policy that wants no entity rows."""
    task = Task.from_recipe(Recipe(f"smacsim/{map_name}", dict(form)))
    env: Any = task.sample

    def read(block: range) -> Episodes:
        (seen, actions, masks), episode = log.read(block), log.index.numbers(block)
        assert masks is not None
        seen, actions, masks = np.ascontiguousarray(seen, np.float32), actions.reshape(seen.shape[:2]), masks > 0
        refuse(log.path, episode, not_finite(seen), NOT_FINITE)
        if not env.flat:
            return Episodes.of(env.form.view(seen, masks), actions[..., None], episode)
        last = np.nan_to_num(np.roll(actions, 1, 0)).clip(0, masks.shape[2] - 1).astype(np.int64)
        seen = env.flat_form.observations(seen, np.where(starts_of(episode)[:, None], -1, last))
        return Episodes.of(env.flat_form.view(seen, masks), actions[..., None], episode)

    return Dataset(log.path, log.format, task.roster, origin, task.recipe, log.index, read)


def recorded_map(log: Log, sample: Arrays, given: str | None) -> str | None:
    """One of the `given` maps, or else the one that the path and the shapes tell. None if these are no battles."""
    names = [re.sub(r"(?i)^smac(sim)?/", "", name.strip()) for name in given.split(",")] if given else []
    is_optional = NO_MAP in map(str.lower, names)
    if sample.masks is None:
        if names and not is_optional:
            raise UsageError(f"{log.path} has no masks of legal actions, so it can't be read as a SMAC map's")
        return None
    if sample.masks.ndim != 3 or sample.actions.shape[2:] not in ((), (1,)):
        raise UsageError(f"{log.path} has masks, so each action must be one number, and not {sample.actions.shape[2:]}")
    found = (*sample.observations.shape[1:], sample.masks.shape[-1])
    standard = [scenario for scenario in standard_maps().values() if _sizes(scenario) == found]
    named = {name: find_scenario(name) for name in names if name.lower() != NO_MAP} if given else _in_path(log.path)
    if fitting := [name for name, scenario in named.items() if _sizes(scenario) == found]:
        return fitting[0]
    if is_optional:
        return None
    advice = f"it fits --map {' or '.join(each.name for each in standard)}" if standard else _ASK
    # A stray word in a path may read as a new map, but one of SMAC's own names is meant.
    meant = [each for each in named.values() if given or each.name in standard_maps()]
    if meant:
        raise UsageError(
            f"{log.path} has (agents, features, actions) = {found}, "
            f"but {meant[0].name} has {_sizes(meant[0])}: {advice}"
        )
    # The step limit has to agree too: a custom map can have the sizes of a standard one.
    if len(standard) == 1 and log.limit == standard[0].limit:
        return standard[0].name
    raise UsageError(f"{log.path} doesn't say which map it was recorded on: {_ASK}" + f"; {advice}" * bool(standard))


def _sizes(scenario: Scenario) -> tuple[int, ...]:
    layout = layout_of(scenario)
    return layout.allies, layout.obs_size, layout.actions


def _in_path(path: Path) -> dict[str, Scenario]:
    """The nearest to the file come first."""
    found = {}
    for name in _words(path):
        with suppress(UsageError):
            found[name] = find_scenario(name)
    return {scenario.name: scenario for scenario in found.values()}


def _words(path: Path) -> Iterator[str]:
    known = "|".join(sorted(standard_maps(), key=len, reverse=True))
    name = re.compile(rf"(?<![a-z0-9])(?:(?:{known})(?!_vs_)|{GENERATED_NAME})(?![a-z0-9])", re.IGNORECASE)
    for part in reversed(path.absolute().parts):
        yield from (match[0] for match in name.finditer(part))
