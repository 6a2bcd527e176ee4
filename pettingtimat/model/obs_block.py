"""The Obs Block: each agent attends to its own recent history."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from ..settings import ModelSettings
from .attention import Reach
from .layers import Attention

_EXACT_LAGS, _LAG_BUCKETS = 8, 16


class ObsBlock(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = Attention(settings.width, settings.heads)
        self.lag_bias = nn.Parameter(-torch.arange(_LAG_BUCKETS)[:, None].repeat(1, settings.heads) / 4)

    def forward(self, present: Tensor, tokens: Tensor, history: Reach) -> Tensor:
        """(L, D) -> (L, D). Each `present` token sees those `tokens` that are its `history`, itself the last."""
        bias = self.lag_bias.index_select(0, torch.as_tensor(_buckets(history.longest), device=present.device))
        return self.attention(present, tokens, history, bias)


@cache
def _buckets(context: int) -> np.ndarray:
    """Recent lags have a bias each, and older ones share one for each doubling, so any context fits."""
    lags = np.arange(context)
    doublings = np.log2(lags.clip(_EXACT_LAGS) / _EXACT_LAGS).astype(np.int64)
    return (lags.clip(0, _EXACT_LAGS) + doublings).clip(0, _LAG_BUCKETS - 1)
