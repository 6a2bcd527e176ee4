"""Any observation or state, as a vector of features and a stack of pictures."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from ..errors import UsageError
from ..limits import MAX_FEATURES
from .leaves import Leaf, Path, at
from .pictures import Picture, is_picture


class Inputs:
    """Reads the spaces once, so that each step is only copying. Categories become one-hots."""

    def __init__(self, parts: Iterable[tuple[Path, Leaf]]) -> None:
        self._numbers: list[tuple[Path, slice, int]] = []
        self._categories: list[tuple[Path, np.ndarray, np.ndarray, np.ndarray]] = []
        self.pictures: list[tuple[Path, Picture, slice]] = []
        self.size = height = width = channels = 0
        for path, space in parts:
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
                self._categories.append((path, np.ravel(space.start), counts, self.size + counts.cumsum() - counts))
                self.size += int(counts.sum())
            elif is_picture(space):
                picture = Picture(space)
                self.pictures.append((path, picture, slice(channels, channels + picture.shape[2])))
                height, width = max(height, picture.shape[0]), max(width, picture.shape[1])
                channels += picture.shape[2]
            else:
                size = spaces.flatdim(space)
                self._numbers.append((path, slice(self.size, self.size + size), size))
                self.size += size
        if self.size > MAX_FEATURES:
            raise UsageError(
                f"an observation has {self.size:,} values, one-hots included, and the limit is {MAX_FEATURES:,}: "
                "leave an image in its shape, and give a large count as a Box"
            )
        self.picture = height, width, channels
        self.in_bytes = all(picture.in_bytes for _, picture, _ in self.pictures)

    def write(self, value: Any, features: np.ndarray, canvas: np.ndarray) -> None:
        """Copy `value` into blank `features` (F,) and `canvas` (height, width, channels), which may be larger."""
        for path, columns, size in self._numbers:
            features[columns] = np.asarray(at(value, path)).reshape(size)
        for path, starts, counts, firsts in self._categories:
            given = np.asarray(at(value, path)).reshape(len(counts))
            chosen = given.astype(np.int64) - starts
            if ((chosen < 0) | (chosen >= counts)).any():
                raise ValueError(f"{given.tolist()} is out of range")
            features[firsts + chosen] = 1
        for path, picture, channels in self.pictures:
            canvas[: picture.shape[0], : picture.shape[1], channels] = picture.read(at(value, path))
