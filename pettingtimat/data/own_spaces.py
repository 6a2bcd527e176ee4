"""The spaces of a user's logged episodes, where they are not given."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..wrappers.errors import UsageError
from ..wrappers.roster import Roster
from ..wrappers.spaces.agent import AgentSpaces


class Logged(NamedTuple):
    observations: Any  # an array, or a dict of them
    actions: Any
    rewards: np.ndarray  # (steps,) the team's, or NaN
    present: np.ndarray
    masks: np.ndarray | None


def _shapes(value: Any) -> Any:
    return {key: _shapes(part) for key, part in value.items()} if isinstance(value, Mapping) else value.shape[2:]


def roster_of(logged: Sequence[Logged], seen: Any, action: Any, agents: Sequence[str] | None, file: Path) -> Roster:
    first = _shapes(logged[0].observations)
    for number, episode in enumerate(logged):
        if (shapes := _shapes(episode.observations)) != first:
            raise UsageError(f"{file}: an observation in episode {number} is {shapes}, and in episode 0 {first}")
    if isinstance(seen, spaces.Box) and (isinstance(first, dict) or np.prod(first) != spaces.flatdim(seen)):
        raise UsageError(f"{file}: an observation is {first}, and observation_space is {seen}")
    most = max(episode.present.shape[1] for episode in logged)
    names = [f"agent_{slot}" for slot in range(most)] if agents is None else list(map(str, agents))
    if len(set(names)) != most:
        raise UsageError(
            f"{file}: the largest team has {most} agents, and agents has {len(set(names))} different names"
        )
    action = _action_space(logged, file) if action is None else action
    action = spaces.Discrete(int(action)) if isinstance(action, int | np.integer) and action > 0 else action
    seen = _observation_space([episode.observations for episode in logged]) if seen is None else seen
    return Roster(dict.fromkeys(names, AgentSpaces(seen, action)))


def _observation_space(values: Sequence[Any], key: Any = None) -> spaces.Space:
    first = values[0]
    if isinstance(first, Mapping):
        return spaces.Dict({key: _observation_space([each[key] for each in values], key) for key in first})
    if key == "action_entity":  # the space says which actions never aim
        aims = np.any([(each >= 0).any((0, 1)) for each in values], 0)
        return spaces.Box(np.full(aims.shape, -1), np.where(aims, 2**31, -1), dtype=np.int64)
    if first.dtype == np.uint8:
        return spaces.Box(0, 255, first.shape[2:], np.uint8)
    return spaces.Box(-np.inf, np.inf, first.shape[2:] or (1,), np.float32)


def _action_space(logged: Sequence[Logged], file: Path) -> spaces.Space:
    first = logged[0]
    masks = first.observations.get("action_mask") if isinstance(first.observations, Mapping) else None
    masks = first.masks if masks is None else masks
    is_choice = isinstance(first.actions, np.ndarray) and first.actions.shape[2:] in ((), (1,))
    if is_choice and masks is not None:
        return spaces.Discrete(masks.shape[-1])
    if not (is_choice and all(getattr(each.actions, "dtype", np.dtype("f")).kind != "f" for each in logged)):
        raise UsageError(
            f"{file}: these actions are not single whole numbers, so give their action_space, as in "
            "action_space=gymnasium.spaces.Box(-1, 1, (2,)), or their number of options, as in action_space=5"
        )
    return spaces.Discrete(max(1 + int(each.actions[each.present].max(initial=0)) for each in logged))
