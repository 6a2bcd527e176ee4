"""The Critic Block: the encoder's output and the global state -> the team's value."""

import numpy as np
import torch
from torch import Tensor, nn

from ..settings import ModelSettings
from ..wrappers.contract import State, StateFeatures
from .frame import merged
from .groups import Groups
from .kernel import kernel
from .layers import RowPool, linear
from .normaliser import Normaliser
from .pictures import PictureEncoder


class CriticBlock(nn.Module):
    def __init__(self, state: StateFeatures, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.pool = RowPool(state.row, width) if state.row else None
        self.picture = PictureEncoder(state.picture, width) if any(state.picture) else None
        inputs = width + 1 + state.features + width * any(state.picture) + (width + 1) * bool(state.row)
        self.value = nn.Sequential(
            linear(inputs, 2 * width, 2**0.5),
            nn.GELU(),
            linear(2 * width, width, 2**0.5),
            nn.GELU(),
            linear(width, 1, 0.1),
        )
        self.scale = Normaliser(state.features + state.row)

    def forward(self, encoded: Tensor, teams: Groups, state: State[np.ndarray]) -> Tensor:
        """(L, D) -> (teams, 1), in units of the returns' running spread."""
        samples, units = self._samples(state)
        samples, sizes = self.scale.standardise(samples), [teams.sizes, *([units.sizes] if units else [])]
        known = self.pool(samples, units) if self.pool else torch.as_tensor(samples, device=encoded.device)
        parts = [teams.mean(encoded), known]
        if self.picture:
            parts.append(self.picture(state.picture))
        parts.append(torch.as_tensor(np.log1p(np.stack(sizes, 1), dtype=np.float32) / 2, device=encoded.device))
        return self.value(torch.cat(parts, -1))

    def update_scale(self, state: State[np.ndarray]) -> None:
        self.scale.update(self._samples(state)[0])
        if self.picture:
            self.picture.update_scale(state.picture, np.ones(len(state.picture)))

    def _samples(self, state: State[np.ndarray]) -> tuple[np.ndarray, Groups | None]:
        if not self.pool:
            return state.features.copy(), None
        picks, bounds = _filled(state.rows)
        return merged(state.rows).take(picks, 0), Groups(bounds)


@kernel
def _filled(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the (B, units, row) `rows` that are not all zeros, and the bounds of each B's among them."""
    picks, bounds, count = np.empty(len(rows) * rows.shape[1], np.int64), np.zeros(len(rows) + 1, np.int64), 0
    for team, row in np.ndindex(rows.shape[:2]):
        for column in range(rows.shape[2]):
            if rows[team, row, column] != 0:
                picks[count] = team * rows.shape[1] + row
                count += 1
                break
        bounds[team + 1] = count
    return picks[:count], bounds
