"""Noticing that a task is solved."""

import math

import numpy as np

_FEWEST_EPISODES = 16


class Mastery:
    """Once every episode gets the best return, advantages are only the critic's errors.

    Standardised, they would steer the policy as hard as real ones, until it fails again.
    """

    def __init__(self, envs: int) -> None:
        self._needed, self._streak = max(envs, _FEWEST_EPISODES), 0
        self._best, self._worst = -math.inf, math.inf

    def reached(self, returns: np.ndarray) -> bool:
        """Take in the `returns` of the episodes that ended in a rollout."""
        if len(returns):
            self._best, self._worst = max(self._best, returns.max()), min(self._worst, returns.min())
            perfect = self._worst < returns.min() == self._best
            self._streak = self._streak + len(returns) if perfect else 0
        return self._streak >= self._needed
