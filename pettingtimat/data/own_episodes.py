"""`write_dataset`: episodes that a user logged without an environment."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..wrappers.errors import UsageError, unknown
from ..wrappers.origin import Origin
from ..wrappers.roster import Roster
from ..wrappers.spaces.agent import AgentSpaces
from .episodes import BLOCK_BYTES, Episodes, not_finite
from .logged import logged_episodes
from .store import describe
from .writer import writing

_KEYS = ("observations", "actions", "rewards", "present", "action_masks")


class _Episode(NamedTuple):
    observations: Any  # an array, or a dict of them
    actions: Any
    rewards: np.ndarray  # (steps,) the team's, or NaN
    present: np.ndarray
    masks: np.ndarray | None


def write_dataset(
    path: str | PathLike,
    episodes: Iterable[Mapping[str, Any]],
    *,
    action_space: spaces.Space | int | None = None,
    observation_space: spaces.Space | None = None,
    agents: Sequence[str] | None = None,
    task: str | None = None,
) -> Path:
    """Write `episodes` for `pretrain`. Each is a dict of arrays that begin with the axes (steps, agents):

    observations: an array, or a dict of arrays. One more step, the final observation, is allowed and left out.
    actions: what each agent did after seeing that step's observation.
    rewards (optional): each agent's, or the team's as (steps,).
    present (optional): false where an agent is absent, and then nothing else of it is read.
    action_masks (optional): true for the legal actions.

    The spaces are one agent's. They are read from the arrays, but continuous actions need their Box, for its bounds.
    Files with the same `task`, by default the file's name, are parts of one whole.
    """
    file = Path(path).expanduser()
    if isinstance(episodes, Mapping):
        raise UsageError("episodes is a list with a dict for each episode: for a single one, give [episode]")
    logged = [_lined_up(episode, f"{file}: episode {number}") for number, episode in enumerate(episodes)]
    if not logged:
        raise UsageError(f"{file}: there are no episodes to write")
    roster = _roster(logged, observation_space, action_space, agents, file)
    with writing(
        file, describe(roster, Origin(file.stem if task is None else str(task)), None, None), whole=True
    ) as writer:
        for batch in _converted(logged, roster, file):
            returns = np.array([logged[each.episode[0]].rewards.sum() for each in batch])
            writer.add(Episodes.joined(batch), returns, np.full(len(batch), np.nan))
    return file


def _converted(logged: Sequence[_Episode], roster: Roster, file: Path) -> Iterator[list[Episodes]]:
    batch, size = [], 0
    for number, (seen, actions, rewards, present, masks) in enumerate(logged):
        numbers = np.full(len(present), number)
        episode = logged_episodes(roster, seen, actions, masks, present, numbers, file)
        episode.check(roster.spec, file)
        batch.append(replace(episode, rewards=rewards.astype(np.float32)))
        if (size := size + episode.bytes) >= BLOCK_BYTES or number == len(logged) - 1:
            yield batch
            batch, size = [], 0


def _lined_up(episode: Any, where: str) -> _Episode:
    if not isinstance(episode, Mapping) or not {"observations", "actions"} <= episode.keys():
        raise UsageError(f"{where} must be a dict with 'observations' and 'actions'")
    if foreign := episode.keys() - _KEYS:
        raise unknown(f"key in {where}", str(min(foreign, key=str)), _KEYS)
    arrays = {key: _numbers(value, f"{where}: {key!r}") for key, value in episode.items() if value is not None}
    team = next(_leaves(arrays["actions"]), np.zeros(0)).shape[:2]
    if len(team) < 2 or not all(team):
        raise UsageError(f"{where}: 'actions' must begin with the axes (steps, agents), with at least one of each")
    allowed = {
        "observations": [(team[0] + 1, team[1])],
        "action_masks": [(team[0] + 1, team[1])],
        "rewards": [team[:1]],
    }
    for key, value in arrays.items():
        for array in _leaves(value):
            if (array.shape if key in ("rewards", "present") else array.shape[:2]) not in [team, *allowed.get(key, [])]:
                raise UsageError(
                    f"{where}: {key!r} has shape {array.shape}, which doesn't line up with the {team[0]} steps of "
                    f"{team[1]} agents in 'actions'"
                )
    present = arrays.get("present", np.ones(team)) != 0
    if not present.any():
        raise UsageError(f"{where} has no agent present")
    rewards = _team_rewards(arrays.get("rewards"), present, where)
    return _Episode(arrays["observations"], arrays["actions"], rewards, present, arrays.get("action_masks"))


def _team_rewards(rewards: np.ndarray | None, present: np.ndarray, where: str) -> np.ndarray:
    if rewards is None:
        return np.full(len(present), np.nan)
    if rewards.ndim == 2:
        rewards = np.where(present, rewards, 0).sum(1) / present.sum(1).clip(1)
    if not_finite(rewards).any():
        raise UsageError(f"{where} has a reward that is NaN or infinite, at step {not_finite(rewards).argmax()}")
    return rewards


def _numbers(value: Any, where: str) -> Any:
    if isinstance(value, Mapping):
        return {key: _numbers(part, f"{where}[{key!r}]") for key, part in value.items()}
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise UsageError(f"{where} is ragged: pad it to the most agents, and mark the absent in 'present'") from error
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{where} must hold numbers, not {array.dtype}")
    return array


def _leaves(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, Mapping):
        return (array for part in value.values() for array in _leaves(part))
    return iter([value])


def _shapes(value: Any) -> Any:
    return {key: _shapes(part) for key, part in value.items()} if isinstance(value, Mapping) else value.shape[2:]


def _roster(logged: Sequence[_Episode], seen: Any, action: Any, agents: Sequence[str] | None, file: Path) -> Roster:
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


def _action_space(logged: Sequence[_Episode], file: Path) -> spaces.Space:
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
