"""A file of episodes, of which only the index is in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..wrappers.origin import Origin
from ..wrappers.recipe import Recipe
from ..wrappers.roster import Roster
from ..wrappers.tally import win_rate
from .episodes import Reader


class Index(NamedTuple):
    lengths: np.ndarray  # (episodes,) recorded steps
    returns: np.ndarray  # (episodes,) the first team's, or NaN
    won: np.ndarray  # (episodes,) as in a `Step`
    blocks: list[range]

    @classmethod
    def joined(cls, parts: Sequence["Index"]) -> "Index":
        """For its figures only."""
        lengths, returns, won = (np.concatenate([part[column] for part in parts]) for column in range(3))
        return cls(lengths, returns, won, [])

    def mean_return(self) -> float | None:
        return None if np.isnan(self.returns).all() else float(np.nanmean(self.returns))

    def win_rate(self) -> float | None:
        return win_rate(self.won)

    def numbers(self, block: range) -> np.ndarray:
        """The episode of each step."""
        return np.repeat(block, self.lengths[block])


@dataclass(frozen=True)
class Dataset:
    path: Path
    format: str
    roster: Roster
    origin: Origin
    storable_recipe: Recipe | None
    index: Index
    read: Reader
    player: str | None = None  # who played, where the file says


class Arrays(NamedTuple):
    """Episodes end to end, as another program logs them."""

    observations: np.ndarray  # (steps, N, features)
    actions: np.ndarray  # (steps, N), or (steps, N, C) continuous ones
    masks: np.ndarray | None  # (steps, N, A)


@dataclass(frozen=True)
class Log:
    """A file that doesn't describe its environment."""

    path: Path
    format: str
    index: Index
    read: Callable[[range], Arrays]
    limit: int | None = None  # the episodes' step limit, if the file tells
