"""The episodes of one task, streamed through a bounded amount of memory."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..wrappers.contract import Features
from ..wrappers.errors import UsageError
from ..wrappers.spaces.as_json import describe_roster
from .dataset import Dataset
from .episodes import Episodes

_DRAWS_A_READ = 2  # of each step, on average, before its block makes way; so reading is a small share of the time


class Window(NamedTuple):
    """Consecutive steps of a block, which may hang over either end."""

    block: Episodes
    first: int


def by_task(datasets: Iterable[Dataset]) -> list[list[Dataset]]:
    """Those with the same environment and spaces are parts of one whole."""
    tasks = defaultdict(list)
    for dataset in datasets:
        tasks[dataset.origin, dataset.roster.spec, json.dumps(describe_roster(dataset.roster))].append(dataset)
    return list(tasks.values())


class Pool:
    """Holds blocks of up to `memory` bytes. If there are more, they pass through it in a random order."""

    def __init__(self, datasets: Sequence[Dataset], memory: float) -> None:
        self.datasets, self.memory = datasets, memory
        self.spec = datasets[0].roster.spec
        self.training = [dataset.index.lengths > 0 for dataset in datasets]  # which episodes
        self.held_out: list[Episodes] = []
        self._blocks: deque[Episodes] = deque()
        self._coming: deque[tuple[int, range]] = deque()
        self._is_whole, self._owed = False, 0.0

    def keep_best(self, share: float) -> None:
        if any(self.spec.teams):
            raise UsageError(
                f"{self.datasets[0].path} has opponents, and one's best is another's worst: leave out best"
            )
        for dataset, kept in zip(self.datasets, self.training, strict=True):
            if np.isnan(dataset.index.returns[kept]).any():
                raise UsageError(f"{dataset.path} lacks rewards, so its best episodes are unknown: leave out best")
        returns = np.concatenate([dataset.index.returns for dataset in self.datasets])[np.concatenate(self.training)]
        worst = np.sort(returns)[-max(round(share * len(returns)), 1)]
        for dataset, kept in zip(self.datasets, self.training, strict=True):
            kept &= dataset.index.returns >= worst

    def check_and_hold_out(self, share: float, most_bytes: float, rng: np.random.Generator) -> None:
        """Read everything once, so that no fault waits for hours, and set `share` of the episodes aside."""
        kept = rng.permutation(np.flatnonzero(np.concatenate(self.training)))
        chosen = np.zeros(sum(map(len, self.training)), bool)
        chosen[kept[: min(max(round(share * len(kept)), share > 0), len(kept) - 1)]] = True
        aside = np.split(chosen, np.cumsum([len(each) for each in self.training])[:-1])
        for number, span in self._shuffled(rng):
            dataset = self.datasets[number]
            block = dataset.read(span)
            block.check(dataset.roster.spec, dataset.path)
            if most_bytes > 0 and aside[number][span].any():
                self.held_out.append(self._part(number, block, aside[number]))
                self.training[number][span] &= ~aside[number][span]
                most_bytes -= self.held_out[-1].bytes

    def pad_to(self, features: Features) -> None:
        """Before the first draw, for a policy that has more than these episodes."""
        old, self.spec = self.spec, self.datasets[0].roster.padded(features).spec
        self.held_out = [block.padded(old, self.spec) for block in self.held_out]

    def draw(self, count: int, length: int, rng: np.random.Generator) -> list[Window]:
        """Every step in the pool is as likely to be in one of them."""
        if not self._is_whole:
            self._refill(count * length, rng)
        bounds = np.cumsum([0, *(len(block) + length - 1 for block in self._blocks)])
        places = rng.integers(bounds[-1], size=count)
        numbers = bounds.searchsorted(places, "right") - 1
        return [
            Window(self._blocks[n], place - bounds[n] + 1 - length) for n, place in zip(numbers, places, strict=True)
        ]

    def held_out_windows(self, length: int) -> Iterator[Window]:
        return (Window(block, first) for block in self.held_out for first in range(0, len(block), length))

    def _refill(self, drawn: int, rng: np.random.Generator) -> None:
        if not self._blocks:
            self._coming, size = deque(self._shuffled(rng)), 0
            while self._coming and size < self.memory:
                size += self._take_in().bytes
            self._is_whole = not self._coming
            return
        self._owed += drawn / _DRAWS_A_READ
        while self._owed >= len(self._blocks[0]):
            self._coming = self._coming or deque(self._shuffled(rng))
            self._take_in()
            while len(self._blocks) > 1 and sum(block.bytes for block in self._blocks) > self.memory:
                self._owed -= len(self._blocks.popleft())

    def _take_in(self) -> Episodes:
        number, span = self._coming.popleft()
        self._blocks.append(self._part(number, self.datasets[number].read(span), self.training[number]))
        return self._blocks[-1]

    def _part(self, number: int, block: Episodes, episodes: np.ndarray) -> Episodes:
        return block.only(episodes[block.episode]).padded(self.datasets[number].roster.spec, self.spec)

    def _shuffled(self, rng: np.random.Generator) -> list[tuple[int, range]]:
        """The blocks that have an episode to train on."""
        blocks = [
            (number, span)
            for number, dataset in enumerate(self.datasets)
            for span in dataset.index.blocks
            if self.training[number][span].any()
        ]
        return [blocks[place] for place in rng.permutation(len(blocks))]
