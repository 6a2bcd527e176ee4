"""Recorded SMAC episodes, end to end. They stay flat, and become entity rows a batch at a time."""

from dataclasses import dataclass, replace

import numpy as np

from ..wrappers.contract import View
from ..wrappers.smac.entities import EntityFormat
from ..wrappers.smac.flat import FlatFormat


@dataclass(frozen=True)
class Episodes:
    form: EntityFormat | FlatFormat
    observations: np.ndarray  # (steps, N, obs_size) float32
    masks: np.ndarray  # (steps, N, A) bool
    actions: np.ndarray  # (steps, N) int64
    episode: np.ndarray  # (steps,) the number, in its file, of each step's episode

    def __len__(self) -> int:
        return len(self.episode)

    def starts(self, steps: np.ndarray) -> np.ndarray:
        """Which of `steps` are the first of an episode."""
        return (steps == 0) | (self.episode[steps] != self.episode[steps - 1])

    def view(self, steps: np.ndarray) -> View[np.ndarray]:
        flat = self.form.view(self.observations[steps.ravel()], self.masks[steps.ravel()])
        return View(*(part.reshape(*steps.shape, *part.shape[1:]) for part in flat))

    def flattened(self, form: FlatFormat) -> "Episodes":
        """As a baseline sees them."""
        last_actions = np.where(self.starts(np.arange(len(self)))[:, None], -1, np.roll(self.actions, 1, 0))
        return replace(self, form=form, observations=form.observations(self.observations, last_actions))

    def split(self, share: float, rng: np.random.Generator) -> tuple["Episodes", "Episodes"]:
        """Whole episodes for training, and `share` of them held out. Neither is empty if that can be helped."""
        numbers = rng.permutation(np.unique(self.episode))
        count = min(max(round(share * len(numbers)), share > 0), len(numbers) - 1)
        held_out = np.isin(self.episode, numbers[:count])
        return self._only(~held_out), self._only(held_out)

    def _only(self, steps: np.ndarray) -> "Episodes":
        return Episodes(
            self.form, self.observations[steps], self.masks[steps], self.actions[steps], self.episode[steps]
        )
