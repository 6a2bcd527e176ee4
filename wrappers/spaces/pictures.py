"""Telling images from other arrays, and shrinking them so that a rollout of them fits in memory."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from ..limits import MAX_FEATURES

MAX_PIXELS = 64 * 64
_SHORTEST_SIDE = 16  # smaller grids are cheaper flat


class Picture:
    """Reads an array as (height, width, channels), with blocks of pixels averaged down to `MAX_PIXELS`."""

    def __init__(self, space: spaces.Box | spaces.MultiBinary) -> None:
        self.source, first = space.shape, _first_side(space.shape)
        self._sides = first, first + 1
        height, width = self.source[first : first + 2]
        self.factor = 1
        while math.ceil(height / self.factor) * math.ceil(width / self.factor) > MAX_PIXELS:
            self.factor += 1
        self._tops, self._lefts = np.arange(0, height, self.factor), np.arange(0, width, self.factor)
        areas = np.outer(np.diff(self._tops, append=height), np.diff(self._lefts, append=width))
        self._shares = (1 / areas[..., None]).astype(np.float32)
        self.shape = (*areas.shape, math.prod(self.source) // (height * width))
        # The mean of flags is a fraction, which a byte can't hold.
        self.in_bytes = _holds_colours(space) or (space.dtype in (np.uint8, bool) and self.factor == 1)

    def read(self, value: Any) -> np.ndarray:
        pixels = np.asarray(value)
        if pixels.shape != self.source:
            raise ValueError(f"an image has shape {pixels.shape}, not {self.source}")
        pixels = np.moveaxis(pixels, self._sides, (0, 1))
        if self.factor == 1:
            return pixels.reshape(self.shape)
        strips = _block_sums(pixels, self.factor)
        sums = _block_sums(strips.swapaxes(0, 1), self.factor).swapaxes(0, 1)
        means = sums.reshape(self.shape) * self._shares
        return means.round() if self.in_bytes else means


def is_picture(space: spaces.Space) -> bool:
    """A matrix may be a table, whose cells must not be averaged: it counts only if it holds colours or is huge."""
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) < 2:
        return False
    first = _first_side(space.shape)
    if min(space.shape[first : first + 2]) < _SHORTEST_SIDE:
        return False
    return len(space.shape) > 2 or _holds_colours(space) or math.prod(space.shape) > MAX_FEATURES


def _holds_colours(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255


def _first_side(shape: tuple[int, ...]) -> int:
    """The sides are the neighbouring axes that are nearest to a large square. All others are channels."""
    pairs = [sorted(shape[axis : axis + 2]) for axis in range(len(shape) - 1)]
    return max(range(len(pairs)), key=lambda axis: (pairs[axis][0], -pairs[axis][1]))


def _block_sums(values: np.ndarray, length: int) -> np.ndarray:
    """Along the first axis. Several times faster than `np.add.reduceat`."""
    sums = values[::length].astype(np.float32)
    for offset in range(1, length):
        part = values[offset::length]
        sums[: len(part)] += part
    return sums
