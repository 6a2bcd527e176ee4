"""Simulated battles as an `EnvBatch`, with no Python work for each battle or agent."""

import copy
import math
from dataclasses import replace

import numpy as np

from ...contract import EnvBatch, Moment, StateFeatures, Step
from ..entities import EntityFormat
from ..flat import FlatFormat
from ..layout import NO_OP
from ..scenario import Scenario
from .battles import Battles

# Of an agent and a unit that it may see. A smaller group is mostly Python, which runs on one thread at a time.
_PAIRS_A_GROUP = 7000


class SimBatch:
    def __init__(
        self, scenario: Scenario, form: EntityFormat | FlatFormat, size: int, sum_rewards: bool, max_steps: int | None
    ) -> None:
        self.form, self.spec, self.size, self.sum_rewards = form, form.spec, size, sum_rewards
        self.threads: int | None = None  # by default all
        # Training has no `max_steps`, and nothing else reads a final observation.
        self.scenario = replace(scenario, limit=min(scenario.limit, max_steps or scenario.limit))

    def reset(self, seeds: np.ndarray) -> Moment:
        self.battles = Battles(self.scenario, seeds, self.threads)
        self.battles.restart(np.ones(self.size, bool))
        return self._now()

    def step(self, actions: np.ndarray) -> Step:
        alive = ~self.masks[..., NO_OP]
        actions = np.where(alive, actions[..., 0].astype(np.int64), NO_OP)
        if not np.take_along_axis(self.masks, actions[..., None], 2).all():
            raise ValueError("a policy chose an action that its mask forbids")
        self.battles.step(actions)
        outcomes = self.battles.outcomes
        done, truncated = outcomes["over"].copy(), np.zeros(self.size, bool)  # a time-out is a defeat
        reward = outcomes["reward"] * (alive.sum(1) if self.sum_rewards else 1)
        won = np.where(done, outcomes["won"], np.nan)
        self.battles.restart(done)
        left = np.repeat(done[:, None], alive.shape[1], 1)
        return Step(self._now(), reward, done, done, truncated, won, left, np.zeros(self.size, np.int64), None)

    def groups(self, threads: int) -> list[EnvBatch]:
        layout = self.form.layout
        pairs = self.size * layout.allies * (layout.allies + layout.enemies)
        # Each further thread makes all the others wait longer for their turn at Python.
        count = max(min(math.isqrt(2 * pairs // _PAIRS_A_GROUP), threads, self.size), 1)
        groups = [copy.copy(self) for _ in range(count)]
        for group, size in zip(groups, np.bincount(np.arange(self.size) % count).tolist(), strict=True):
            group.size, group.threads = size, 1
        return list(groups)

    def close(self) -> None:
        """The simulator holds nothing but memory."""

    def _now(self) -> Moment:
        form, (observations, self.masks, states) = self.form, self.battles.observe()
        blank = StateFeatures().blank(self.size, 0)
        if isinstance(form, FlatFormat):
            observations = form.observations(observations, self.battles.last_actions)
            return Moment(form.view(observations, self.masks), blank._replace(features=states))
        return Moment(form.view(observations, self.masks), blank._replace(rows=form.state(states)))
