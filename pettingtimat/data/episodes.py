"""Recorded steps in memory, in the one form that every reader gives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..wrappers.contract import TeamSpec, View
from ..wrappers.errors import UsageError

BLOCK_BYTES = 4 * 2**20  # episodes are stored, read and shuffled in blocks of about this size
_OWN_ARRAYS = ("actions", "fresh", "rewards", "episode")


@dataclass(frozen=True)
class Episodes:
    """Whole episodes, end to end. One with several rows, as of teams or turns, has each row's steps in turn."""

    seen: View[np.ndarray]  # (steps, N); but `entities` is (any, G), only the rows that `entity_mask` shows
    actions: np.ndarray  # (steps, N, K + C) float32
    fresh: np.ndarray  # (steps, N) bool: the slot's history begins here
    rewards: np.ndarray  # (steps,) float32: the team's, or NaN
    episode: np.ndarray  # (steps,) the number, in its file, of each step's episode

    @classmethod
    def of(
        cls,
        view: View[np.ndarray],
        actions: np.ndarray,
        episode: np.ndarray,
        fresh: np.ndarray | None = None,
        rewards: np.ndarray | None = None,
    ) -> Self:
        """By default, histories begin with episodes."""
        if fresh is None:
            fresh = np.repeat(starts_of(episode)[:, None], view.alive.shape[1], 1)
        shown = _rows(view.entities).take(np.flatnonzero(view.entity_mask), 0)
        actions = np.where(view.alive[..., None], actions, 0).astype(np.float32)
        rewards = np.full(len(episode), np.nan) if rewards is None else rewards
        return cls(view._replace(entities=shown), actions, fresh, rewards.astype(np.float32), episode)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(View(*(arrays[name] for name in View._fields)), *(arrays[name] for name in _OWN_ARRAYS))

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> Self:
        each = [part.arrays() for part in parts]
        return cls.from_arrays({name: np.concatenate([arrays[name] for arrays in each]) for name in each[0]})

    def arrays(self) -> dict[str, np.ndarray]:
        return self.seen._asdict() | {name: getattr(self, name) for name in _OWN_ARRAYS}

    def __len__(self) -> int:
        return len(self.episode)

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    def take(self, steps: np.ndarray) -> "Episodes":
        """A copy of the `steps` at these places."""
        firsts, counts = self._bounds[steps], self._bounds[steps + 1] - self._bounds[steps]
        rows = np.repeat(firsts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        arrays = self.arrays().items()
        return self.from_arrays({name: array.take(rows if name == "entities" else steps, 0) for name, array in arrays})

    def only(self, kept: np.ndarray) -> "Episodes":
        """The steps that are true in `kept`."""
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def blocks(self) -> Iterator["Episodes"]:
        """Whole episodes, about `BLOCK_BYTES` at a time."""
        firsts = np.flatnonzero(starts_of(self.episode))
        spans = in_spans(np.diff(firsts, append=len(self)), self.bytes / max(len(self), 1))
        bounds = np.append(firsts, len(self))
        return (self.take(np.arange(bounds[span.start], bounds[span.stop])) for span in spans)

    def view(self) -> View[np.ndarray]:
        mask, shown = self.seen.entity_mask, self.seen.entities
        entities = np.zeros((*mask.shape, shown.shape[1]), np.float32)
        _rows(entities)[np.flatnonzero(mask)] = shown
        return self.seen._replace(entities=entities)

    def padded(self, old: TeamSpec, new: TeamSpec) -> "Episodes":
        """For a policy with more features than these have."""
        if old == new:
            return self
        seen, team, choices, blank = self.seen, self.fresh.shape, old.features.choices, new.blank(0)
        legal = _padded(seen.action_mask.reshape(*team, choices, -1), (new.features.choices, new.actions))
        legal[:, :, choices:, 0] = seen.alive[..., None]
        seen = seen._replace(
            action_mask=legal.reshape(*team, -1),
            entities=_padded(seen.entities, (new.features.entity,)),
            **{name: _padded(getattr(seen, name), getattr(blank, name).shape[2:]) for name in _PADDED},
        )
        parts = zip(np.split(self.actions, [choices], 2), (new.features.choices, new.features.controls), strict=True)
        return replace(self, seen=seen, actions=np.concatenate([_padded(part, (size,)) for part, size in parts], 2))

    def check(self, spec: TeamSpec, where: object) -> None:
        """Raise for the first step that no policy could have played."""
        for fault, steps in self._faults(spec):
            refuse(where, self.episode, steps, fault)

    def _faults(self, spec: TeamSpec) -> Iterator[tuple[str, Any]]:
        seen, choices = self.seen, spec.features.choices
        yield NOT_FINITE, not_finite(seen.own) | not_finite(seen.pictures)
        yield NOT_FINITE, _of_rows(not_finite(seen.entities), self._bounds)
        yield "an action with NaN or infinity", not_finite(self.actions)
        aims = seen.action_entity
        yield "an 'action_entity' that is neither -1 nor a row", ((aims < -1) | (aims >= spec.entities)).any((1, 2))
        chosen = self.actions[..., :choices, None] == np.arange(spec.actions)
        allowed = (chosen & seen.action_mask.reshape(chosen.shape)).any(3).all(2)
        yield "an action that its own mask or space forbids", (seen.alive & ~allowed).any(1)

    @cached_property
    def _bounds(self) -> np.ndarray:
        """Of each step's entity rows."""
        return np.append(0, np.count_nonzero(self.seen.entity_mask, (1, 2)).cumsum())


Reader = Callable[[range], Episodes]  # is given the numbers of the episodes in one of a dataset's blocks
NOT_FINITE = "an observation with NaN or infinity"
_PADDED = ("own", "pictures", "control_mask")


def starts_of(episode: np.ndarray) -> np.ndarray:
    """Which steps are the first of their episode."""
    return np.diff(episode, prepend=-1) != 0


def in_spans(lengths: np.ndarray, step_bytes: float, multiple: int = 1) -> list[range]:
    """The episodes of these `lengths` in blocks, each but the last of a `multiple` of so many."""
    spans, first, steps = [], 0, 0
    for number, length in enumerate(lengths.tolist(), 1):
        steps += length
        if (steps * step_bytes >= BLOCK_BYTES and (number - first) % multiple == 0) or number == len(lengths):
            spans.append(range(first, number))
            first, steps = number, 0
    return spans


def not_finite(array: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return np.zeros(len(array), bool)
    return ~np.isfinite(array).all(tuple(range(1, array.ndim)))


def refuse(where: object, episode: np.ndarray, steps: np.ndarray, fault: str) -> None:
    """Raise if any of `steps` is true. Episodes and steps are counted from 0."""
    if steps.any():
        number = episode[steps.argmax()]
        step = steps.argmax() - (episode == number).argmax()
        raise UsageError(f"{where}: episode {number} has {fault}, at step {step}; mend or remove it")


def _of_rows(rows: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(rows).searchsorted(bounds)) > 0


def _rows(entities: np.ndarray) -> np.ndarray:
    return entities.reshape(np.prod(entities.shape[:-1]), entities.shape[-1])


def _padded(array: np.ndarray, last_axes: tuple[int, ...]) -> np.ndarray:
    shape = (*array.shape[: -len(last_axes)], *last_axes)
    return np.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])
