"""`write_dataset`: episodes that a user logged without an environment."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ..wrappers.errors import UsageError, unknown
from ..wrappers.origin import Origin
from ..wrappers.roster import Roster
from .episodes import BLOCK_BYTES, Episodes, not_finite
from .logged import logged_episodes
from .own_spaces import Logged, roster_of
from .store import describe
from .writer import writing

_KEYS = ("observations", "actions", "rewards", "present", "action_masks")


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
    roster = roster_of(logged, observation_space, action_space, agents, file)
    with writing(
        file, describe(roster, Origin(file.stem if task is None else str(task)), None, None), whole=True
    ) as writer:
        for batch in _converted(logged, roster, file):
            returns = np.array([logged[each.episode[0]].rewards.sum() for each in batch])
            writer.add(Episodes.joined(batch), returns, np.full(len(batch), np.nan))
    return file


def _converted(logged: Sequence[Logged], roster: Roster, file: Path) -> Iterator[list[Episodes]]:
    batch, size = [], 0
    for number, (seen, actions, rewards, present, masks) in enumerate(logged):
        numbers = np.full(len(present), number)
        episode = logged_episodes(roster, seen, actions, masks, present, numbers, file)
        episode.check(roster.spec, file)
        batch.append(replace(episode, rewards=rewards.astype(np.float32)))
        if (size := size + episode.bytes) >= BLOCK_BYTES or number == len(logged) - 1:
            yield batch
            batch, size = [], 0


def _lined_up(episode: Any, where: str) -> Logged:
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
    return Logged(arrays["observations"], arrays["actions"], rewards, present, arrays.get("action_masks"))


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
