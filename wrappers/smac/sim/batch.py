"""Simulated battles as an `EnvBatch`, with no Python work for each battle or agent."""

from dataclasses import replace

import numpy as np

from ...contract import Moment, StateFeatures, Step
from ..entities import EntityFormat
from ..layout import NO_OP
from .battles import Battles, Flat


class SimBatch:
    def __init__(self, form: EntityFormat, size: int, sum_rewards: bool, max_steps: int | None) -> None:
        self.form, self.spec, self.size, self.sum_rewards = form, form.spec, size, sum_rewards
        self.scenario = replace(form.scenario, limit=min(form.scenario.limit, max_steps or form.scenario.limit))

    def reset(self, seeds: np.ndarray) -> Moment:
        self.battles = Battles(self.scenario, seeds)
        self.battles.restart(np.ones(self.size, bool))
        return self._now()

    def step(self, actions: np.ndarray) -> Step:
        alive = ~self.masks[..., NO_OP]
        actions = np.where(alive, actions[..., 0].astype(np.int64), NO_OP)
        if not np.take_along_axis(self.masks, actions[..., None], 2).all():
            raise ValueError("a policy chose an action that its mask forbids")
        self.battles.step(actions)
        outcomes = self.battles.outcomes
        done, truncated = outcomes["over"].copy(), outcomes["timed_out"].copy()
        reward = outcomes["reward"] * (alive.sum(1) if self.sum_rewards else 1)
        won = np.where(done, outcomes["won"], np.nan)
        final = self._moment(self.battles.observe(truncated)) if truncated.any() else None
        self.battles.restart(done)
        left = np.repeat(done[:, None], alive.shape[1], 1)
        return Step(self._now(), reward, done, done, truncated, won, left, np.zeros(self.size, np.int64), final)

    def close(self) -> None:
        """The simulator holds nothing but memory."""

    def _now(self) -> Moment:
        flat = self.battles.observe()
        self.masks = flat.masks
        return self._moment(flat)

    def _moment(self, flat: Flat) -> Moment:
        state = StateFeatures().blank(len(flat.states), 0)._replace(rows=self.form.state(flat.states))
        return Moment(self.form.view(flat.observations, flat.masks), state)
