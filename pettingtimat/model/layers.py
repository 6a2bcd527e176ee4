"""Pieces that several blocks share."""

import numpy as np
import torch
from torch import Tensor, nn

from .attention import Reach, attend
from .groups import Groups


def linear(inputs: int, outputs: int, gain: float = 1.0, bias: bool = True) -> nn.Linear:
    """A layer that follows a norm can do without a `bias`, which costs two passes and four calls."""
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.orthogonal_(layer.weight, gain)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Attention(nn.Module):
    """A post-norm transformer layer. Its values are the tokens themselves, and its keys their first halves.

    Key and value projections would only fold into the query and output ones. Leaving them out saves
    most of the work, and makes the tokens their own cache.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.query = heads, linear(width, heads * (width // 2), 0.5, bias=False)
        self.out = linear(heads * width, width, 0.5, bias=False)
        self.hidden, self.back = linear(width, width, 2**0.5, bias=False), linear(width, width, 0.5, bias=False)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, queries: Tensor, tokens: Tensor, reach: Reach, bias: Tensor | None = None) -> Tensor:
        """(L, D) `queries` attend to the `tokens` in their `reach`."""
        attended = attend(self.query(queries), tokens, tokens, reach, self.heads, bias)
        mixed = self.attention_norm(self.out(attended).add_(queries))
        return self.mlp_norm(self.back(self.hidden(mixed).relu_()).add_(mixed))


class RowPool(nn.Module):
    """Any number of rows -> their mean after a narrow shared layer and a ReLU."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.layer = linear(features, width, 2.0)

    def forward(self, rows: np.ndarray, groups: Groups) -> Tensor:
        layer = self.layer
        return groups.mean(layer(torch.as_tensor(rows, device=layer.weight.device)), floor=0.0)
