"""The Critic Block: the encoder's output and the global state -> the team's value."""

import torch
from torch import Tensor, nn

from ..settings import ModelSettings
from ..wrappers.contract import State, StateFeatures
from .layers import Normaliser, RowPool, linear, marked
from .pictures import PictureEncoder


class CriticBlock(nn.Module):
    def __init__(self, state: StateFeatures, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.pool = RowPool(state.row, width) if state.row else None
        self.picture = PictureEncoder(state.picture, width) if any(state.picture) else None
        inputs = width + 1 + state.features + width * any(state.picture) + (self.pool.outputs if self.pool else 0)
        self.value = nn.Sequential(
            linear(inputs, 2 * width, 2**0.5),
            nn.ReLU(),
            linear(2 * width, width, 2**0.5),
            nn.ReLU(),
            linear(width, 1, 0.1),
        )
        self.scale = Normaliser(state.features + state.row)

    def forward(self, encoded: Tensor, alive: Tensor, state: State[Tensor]) -> Tensor:
        """(B, N, D) -> (B,), in units of the returns' running spread."""
        living = alive.sum(-1, keepdim=True)
        parts = [(encoded * alive[..., None]).sum(1) / living.clamp(min=1), living.log1p() / 2]
        samples = self.scale(self._samples(state))
        parts.append(self.pool(samples, state.rows.any(-1)) if self.pool else samples)
        if self.picture:
            parts.append(self.picture(state.picture))
        return self.value(torch.cat(parts, -1))[:, 0]

    def update_scale(self, state: State[Tensor]) -> None:
        self.scale.update(self._samples(state))
        if self.picture:
            self.picture.update_scale(state.picture, state.picture.new_ones(len(state.picture)))

    def _samples(self, state: State[Tensor]) -> Tensor:
        return marked(state.rows, state.rows.any(-1)) if self.pool else state.features
