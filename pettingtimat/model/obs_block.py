"""The Obs Block: each agent attends to its own recent history."""

import torch
from torch import Tensor, nn

from ..settings import ModelSettings
from .layers import Attention

_EXACT_LAGS, _LAG_BUCKETS = 8, 16


class ObsBlock(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = Attention(settings.width, settings.heads)
        # Recent lags have a bias each, and older ones share one for each doubling, so any context fits.
        self.lag_bias = nn.Parameter(-torch.arange(_LAG_BUCKETS)[:, None].repeat(1, settings.heads) / 4)

    def forward(self, tokens: Tensor, reach: Tensor) -> Tensor:
        """(P + T, B, N, D) -> (T, B, N, D). Each of the last T tokens sees itself and `reach` (T, B, N) more."""
        steps, earlier = len(reach), len(tokens) - len(reach)
        positions = torch.arange(len(tokens), device=tokens.device)
        lags = positions[earlier:, None] - positions
        visible = (lags >= 0) & (lags <= reach.flatten(1).T[..., None])
        doublings = (lags.clamp(min=_EXACT_LAGS) / _EXACT_LAGS).log2().long()
        buckets = (lags.clamp(0, _EXACT_LAGS) + doublings).clamp(max=_LAG_BUCKETS - 1)
        histories = tokens.flatten(1, 2).transpose(0, 1).contiguous()  # (B N, P + T, D)
        present = histories[:, earlier:].contiguous()
        mixed = self.attention(present, histories, visible, self.lag_bias[buckets].transpose(1, 2))
        return mixed.transpose(0, 1).reshape(steps, *tokens.shape[1:])
