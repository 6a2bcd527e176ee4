"""Any action space, as choices among a few options and continuous controls."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ..contract import View
from ..errors import UsageError
from ..limits import MAX_OPTIONS
from .leaves import Leaf, at, leaves, nested

_MARGIN = 1e-3  # an action on a bound would be an infinite control, so it is taken to lie this far inside


class Actions:
    """`declared_mask` is the space of the action mask, if the observation has one."""

    def __init__(self, space: spaces.Space, declared_mask: spaces.Space | None = None) -> None:
        self.space, self._leaves = space, list(leaves(space))
        self._counts = [_option_counts(leaf) for _, leaf in self._leaves]
        self.counts = np.concatenate([np.zeros(0, np.int64), *self._counts])  # the options of each choice
        self._bounds = {path: _Bounds(leaf) for path, leaf in self._leaves if isinstance(leaf, spaces.Box)}
        self.controls = sum(bounds.low.size for bounds in self._bounds.values())
        self.widest = int(self.counts.max(initial=1))
        if max(self.widest * len(self.counts), self.controls) > MAX_OPTIONS:
            raise UsageError(f"{space} has over {MAX_OPTIONS:,} options: split it into a MultiDiscrete of small parts")
        self.options = np.arange(self.widest) < self.counts[:, None]
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None
        self._flags_permit = isinstance(declared_mask, spaces.MultiBinary) or (
            isinstance(declared_mask, spaces.Box) and declared_mask.high.max() < 2
        )

    def legal(self, mask: Any) -> np.ndarray:
        """(choices, widest) bool. An agent with no legal option must still send one, so it may send any."""
        if mask is None or not len(self.counts):
            return self.options
        if self._start is not None:
            allowed = np.asarray(mask, bool).reshape(self.options.shape)
            return allowed if np.count_nonzero(allowed) else self.options
        legal = np.zeros_like(self.options)
        legal[self.options] = self._flat_mask(mask)
        return np.where(legal.any(1, keepdims=True), legal, self.options)

    def read(self, choices: np.ndarray, controls: np.ndarray) -> Any:
        """An element of the space. Either array may be padded."""
        if self._start is not None:
            return int(choices[0]) + self._start
        return nested(self.space, self._values(choices, controls))

    def encode(self, actions: Any, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inverse of `read`, for `count` actions at once: choices, controls, and which lie in the space."""
        choices, controls, fits = [np.zeros((count, 0))], [np.zeros((count, 0))], np.ones(count, bool)
        for (path, leaf), counts in zip(self._leaves, self._counts, strict=True):
            is_box = isinstance(leaf, spaces.Box)
            values = np.asarray(at(actions, path), float).reshape(
                count, spaces.flatdim(leaf) if is_box else len(counts)
            )
            if is_box:
                fits &= self._bounds[path].holds(values).all(1)
                controls.append(self._bounds[path].unbounded(values))
            else:
                choices.append(values - np.ravel(getattr(leaf, "start", 0)))
                fits &= ((choices[-1] >= 0) & (choices[-1] < counts) & (values.round() == values)).all(1)
        return np.concatenate(choices, 1), np.concatenate(controls, 1), fits

    def random(self, mask: Any, rng: np.random.Generator) -> Any:
        """A legal action, drawn uniformly where the space is bounded."""
        legal = self.legal(mask)
        return self.read(random_choices(legal, rng), _random_controls(self.controls, rng))

    def _values(self, choices: np.ndarray, controls: np.ndarray) -> Iterator[Any]:
        for (path, leaf), counts in zip(self._leaves, self._counts, strict=True):
            if isinstance(leaf, spaces.Box):
                mine, controls = controls[: leaf.low.size], controls[leaf.low.size :]
                yield self._bounds[path].within(mine.reshape(leaf.shape))
            else:
                mine, choices = choices[: len(counts)], choices[len(counts) :]
                chosen = np.asarray(mine.reshape(leaf.shape or ()) + getattr(leaf, "start", 0), leaf.dtype)
                yield chosen.item() if isinstance(leaf, spaces.Discrete) else chosen

    def _flat_mask(self, mask: Any) -> np.ndarray:
        """A flag for each option. `mask` is nested like the space, as Gymnasium has it, or flat, as SB3 has it."""
        if not isinstance(self.space, Leaf) and not isinstance(mask, Mapping | tuple):
            given = _joined(mask)
            if given.size == self.counts.sum():
                return given
        flags = []
        for (path, leaf), counts in zip(self._leaves, self._counts, strict=True):
            if len(counts):
                flags.append(self._leaf_mask(leaf, counts, at(mask, path)))
        return np.concatenate(flags)

    def _leaf_mask(self, leaf: Leaf, counts: np.ndarray, mask: Any) -> np.ndarray:
        given = np.ones(counts.sum()) if mask is None else _joined(mask)
        if given.size == counts.sum():
            return given
        if isinstance(leaf, spaces.MultiBinary) and given.size == len(counts):
            # To Gymnasium, 0 and 1 fix a bit and 2 frees it. A mask that can't hold 2 says which may be set.
            return np.stack([(given != 1) | self._flags_permit | (given.dtype == bool), given != 0], 1).ravel()
        if given.size == len(counts) * counts.max():
            return given.reshape(len(counts), -1)[np.arange(counts.max()) < counts[:, None]]
        raise ValueError(f"the action mask has {given.size} values, and {leaf} takes {counts.sum()}")


def random_choices(legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Along the last axis."""
    return (rng.random(legal.shape) + legal).argmax(-1)


def random_actions(view: View[np.ndarray], choices: int, rng: np.random.Generator) -> np.ndarray:
    """(B, N, K + C) legal ones."""
    controls = _random_controls(view.control_mask.shape, rng) * view.control_mask
    chosen = random_choices(view.action_mask.reshape(*view.alive.shape, choices, -1), rng)
    return np.concatenate([chosen, controls], 2, dtype=np.float32)


def _random_controls(shape: int | tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """After a tanh, they are uniform."""
    return rng.logistic(size=shape) / 2


def _option_counts(leaf: Leaf) -> np.ndarray:
    match leaf:
        case spaces.Discrete():
            return np.array([leaf.n], np.int64)
        case spaces.MultiDiscrete():
            return leaf.nvec.ravel().astype(np.int64)
        case spaces.MultiBinary():
            return np.full(spaces.flatdim(leaf), 2)
    return np.zeros(0, np.int64)


def _joined(mask: Any) -> np.ndarray:
    ragged = isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0])
    return np.concatenate([_joined(part) for part in mask]) if ragged else np.ravel(mask)


class _Bounds:
    """Maps unbounded controls one to one into a Box, which leaves every ratio of probabilities as it was."""

    def __init__(self, box: spaces.Box) -> None:
        self.box, self.whole = box, not np.issubdtype(box.low.dtype, np.floating)
        # Some environments write "no bound" as the largest number of their type.
        self.above, self.below = box.high.astype(float) < 1e9, box.low.astype(float) > -1e9
        self.low = np.where(self.below, box.low.astype(float) - self.whole / 2, 0)
        self.high = np.where(self.above, box.high.astype(float) + self.whole / 2, 0)
        self.middle, self.radius = (self.high + self.low) / 2, (self.high - self.low) / 2
        self.closed = bool((self.above & self.below).all())

    def within(self, controls: np.ndarray) -> np.ndarray:
        values = self.middle + self.radius * np.tanh(controls)
        if not self.closed:
            beyond = np.logaddexp(0, controls)
            one_sided = np.where(self.below, self.low + beyond, np.where(self.above, self.high - beyond, controls))
            values = np.where(self.above & self.below, values, one_sided)
        values = values.round() if self.whole else values
        return np.asarray(np.minimum(np.maximum(values, self.box.low), self.box.high), self.box.dtype)

    def holds(self, values: np.ndarray) -> np.ndarray:
        """For (any, size) `values`, give or take their rounding."""
        low, high, slack = self.box.low.ravel(), self.box.high.ravel(), 1e-6 * (1 + np.abs(np.nan_to_num(values)))
        return np.isfinite(values) & (values >= low - slack) & (values <= high + slack)

    def unbounded(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `within`, for (any, size) `values`."""
        above, below, low, high, middle, radius = map(
            np.ravel, (self.above, self.below, self.low, self.high, self.middle, self.radius)
        )
        values = np.nan_to_num(values, posinf=0, neginf=0)
        closed = np.arctanh(((values - middle) / np.where(radius, radius, 1)).clip(_MARGIN - 1, 1 - _MARGIN))
        beyond = np.where(below, values - low, high - values).clip(_MARGIN)
        return np.where(above & below, closed, np.where(above | below, beyond + np.log(-np.expm1(-beyond)), values))
