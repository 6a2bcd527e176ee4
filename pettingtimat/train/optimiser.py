"""Muon for weight matrices, and Adam for everything else, on one flat vector of gradients."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .cpu import side_by_side

_MOMENTUM, _SQUARES_DECAY, _EPSILON = 0.9, 0.999, 1e-5
_NARROWEST_MATRIX = 14  # action and value heads are narrower, and do better with Adam
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_MATRIX_STEP = 0.4  # the root mean square of a matrix's step, in learning rates
_TILE = 32, 64  # matrices are padded to multiples of this, so that few batches hold them all


class _Batch(NamedTuple):
    places: Tensor  # (matrices, rows, columns) in the flat vectors; padding has the place after the last
    gains: Tensor  # (matrices, 1, 1)


class Optimiser:
    """Not `torch.optim.Muon`: that works matrix by matrix in bfloat16, which is slow on most CPUs."""

    def __init__(self, network: nn.Module, muon: bool = True, threads: int = 1) -> None:
        self.parameters: list[Tensor] = list(network.parameters())
        self._sizes, self._threads = [weights.numel() for weights in self.parameters], threads
        self._change = self.parameters[0].new_zeros(sum(self._sizes) + 1)
        self._changes = self._shaped(self._change[:-1])
        self.steps, (self.means, self.squares) = torch.zeros(()), self._change.new_zeros(2, sum(self._sizes))
        places = self._shaped(torch.arange(len(self.means), device=self.means.device))
        self._batches = _batches(filter(_is_matrix, places), len(self.means)) if muon else []

    def state(self) -> dict[str, Tensor]:
        """The live tensors, by name."""
        return {"steps": self.steps, "means": self.means, "squares": self.squares}

    def gradient(self, loss: Tensor, only: Iterable[Tensor] | None = None) -> Tensor:
        """Flat, with zeros for the weights that are frozen, unused or not among `only`."""
        learning = [weights for weights in (self.parameters if only is None else only) if weights.requires_grad]
        slopes = torch.autograd.grad(loss, learning, allow_unused=True)
        found = {weights: slope for weights, slope in zip(learning, slopes, strict=True) if slope is not None}
        each = (found[weights] if weights in found else torch.zeros_like(weights) for weights in self.parameters)
        return torch.cat([slope.reshape(-1) for slope in each])

    @torch.no_grad()
    def descend(self, gradient: Tensor, lr: float, max_norm: float) -> None:
        """One step. Raises, with the weights untouched, if the gradient is not finite."""
        norms = torch.stack(torch._foreach_norm(gradient.split(self._sizes)))
        norm = norms.norm().item()
        if not norm < torch.inf:
            raise FloatingPointError("a gradient is not finite, so training has stopped before the weights took it")
        gradient = gradient * min(max_norm / (norm + 1e-6), 1.0)
        # Weights that the loss doesn't use stay where they are, and so do their moments.
        used = 1 if norms.all() else norms.sign().repeat_interleave(torch.tensor(self._sizes, device=norms.device))
        self.steps += 1
        self.means.lerp_(gradient, used * (1 - _MOMENTUM))
        self.squares.lerp_(gradient.square(), used * (1 - _SQUARES_DECAY))
        self._adam()
        ahead = F.pad(gradient.lerp_(self.means, _MOMENTUM), (0, 1))
        side_by_side(lambda batch: self._muon(ahead, batch), self._batches, self._threads)
        self._change[:-1] *= used
        torch._foreach_add_(self.parameters, self._changes, alpha=-lr)

    def _adam(self) -> None:
        steps = self.steps.item()
        correction = (1 - _SQUARES_DECAY**steps) ** 0.5
        spread = self.squares.sqrt().add_(_EPSILON * correction).mul_((1 - _MOMENTUM**steps) / correction)
        torch.div(self.means, spread, out=self._change[:-1])

    def _muon(self, ahead: Tensor, batch: _Batch) -> None:
        """In place of Adam's step. Padding with zeros changes no singular vector."""
        places = batch.places.flatten()
        step = orthogonalised(ahead.index_select(0, places).view(batch.places.shape)).mul_(batch.gains)
        self._change.scatter_(0, places, step.flatten())

    def _shaped(self, flat: Tensor) -> list[Tensor]:
        pieces = zip(flat.split(self._sizes), self.parameters, strict=True)
        return [piece.view(weights.shape) for piece, weights in pieces]


def _is_matrix(weights: Tensor) -> bool:
    return weights.ndim == 2 and min(weights.shape) >= _NARROWEST_MATRIX


def _batches(matrices: Iterable[Tensor], padding: int) -> list[_Batch]:
    """From each matrix's places. The slowest batch comes first."""
    by_shape = defaultdict(list)
    for places in matrices:
        wide = places if places.shape[0] <= places.shape[1] else places.T
        padded = F.pad(wide, (0, -wide.shape[1] % _TILE[1], 0, -wide.shape[0] % _TILE[0]), value=padding)
        by_shape[padded.shape].append((padded, torch.full((1, 1), _MATRIX_STEP * wide.shape[1] ** 0.5).to(wide.device)))
    batches = [_Batch(*map(torch.stack, zip(*each, strict=True))) for each in by_shape.values()]
    return sorted(batches, key=lambda batch: -batch.places.numel() * batch.places.shape[1])


def orthogonalised(matrices: Tensor) -> Tensor:
    """(B, rows, columns), with no more rows than columns -> the same singular vectors, and singular values near 1."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
