"""Pieces that several blocks share."""

import torch
from torch import Tensor, nn

FORBIDDEN = -1e9  # a logit that softmax turns into exactly 0, and that keeps a wholly masked row finite


def linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class Attention(nn.Module):
    """A post-norm transformer layer whose keys and values are the tokens themselves.

    Each head is as wide as a token, so key and value projections would fold into the query and output
    ones. Leaving them out halves the work, and makes the tokens their own cache.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.out = linear(width, heads * width, 0.5), linear(heads * width, width, 0.5)
        self.hidden, self.back = linear(width, width, 2**0.5), linear(width, width, 0.5)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, queries: Tensor, tokens: Tensor, visible: Tensor, bias: Tensor | None = None) -> Tensor:
        """(B, Q, D) attend to (B, K, D) where `visible` (B, Q, K), with a `bias` (Q, heads, K) on the scores."""
        batch, count, width = queries.shape
        scores = (self.query(queries).view(batch, -1, width) @ tokens.mT).view(batch, count, self.heads, -1)
        scores = scores * width**-0.5 if bias is None else torch.add(bias, scores, alpha=width**-0.5)
        visible = visible[:, :, None]
        weights = torch.where(visible, scores, FORBIDDEN).softmax(-1) * visible  # seeing nothing gives zeros
        attended = (weights.flatten(1, 2) @ tokens).view(batch, count, -1)
        mixed = self.attention_norm(queries + self.out(attended))
        return self.mlp_norm(mixed + self.back(self.hidden(mixed).relu()))


class RowPool(nn.Module):
    """Any number of rows -> their mean after a narrow shared layer, and their count. Padding is skipped."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.layer = linear(features, width, 2.0)
        self.outputs = width + 1

    def forward(self, rows: Tensor, present: Tensor) -> Tensor:
        """`rows` (K, G) are those marked in `present` (..., E), in order. Returns (..., width + 1)."""
        counts = present.sum(-1)
        owners = torch.repeat_interleave(counts.flatten(), output_size=len(rows))
        hidden = self.layer(rows).relu_()
        sums = hidden.new_zeros(counts.numel(), hidden.shape[1]).index_add_(0, owners, hidden)
        counts = counts[..., None]
        return torch.cat([sums.view(*counts.shape[:-1], -1) / counts.clamp(min=1), counts.log1p() / 2], -1)


def marked(rows: Tensor, present: Tensor) -> Tensor:
    """`rows[present]`, several times faster on a CPU."""
    return rows.flatten(0, -2).index_select(0, present.flatten().nonzero()[:, 0])


class Normaliser(nn.Module):
    """Standardises features by their running mean and spread, which change only in `update`."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        for name, shape in [("count", ()), ("mean", (features,)), ("variance", (features,))]:
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))

    def update(self, samples: Tensor) -> None:
        """Take in (K, features) samples."""
        if samples.numel() == 0:
            return
        samples = samples.double()
        mean = samples.mean(0)
        self.count += len(samples)
        share, shift = len(samples) / self.count, mean - self.mean
        self.variance += share * ((samples - mean).square_().mean(0) - self.variance + (1 - share) * shift**2)
        self.mean += share * shift
        self.centre.copy_(self.mean)
        # A feature that has never varied keeps its scale, instead of exploding when it first does.
        self.spread.copy_(torch.where(self.variance > 1e-12 * self.mean**2, self.variance.sqrt(), 1.0))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.centre).div_(self.spread).clamp_(-10, 10)

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.spread + self.centre
