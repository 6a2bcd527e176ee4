"""Muon for weight matrices, and Adam for everything else."""

from collections import defaultdict

import torch
from torch import Tensor, nn

_MOMENTUM, _SQUARES_DECAY, _EPSILON = 0.9, 0.999, 1e-5
_NARROWEST_MATRIX = 14  # action and value heads are narrower, and do better with Adam
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_MATRIX_STEP = 0.4  # the root mean square of a matrix's step, in learning rates


class Optimiser:
    """Not `torch.optim.Muon`: that works matrix by matrix in bfloat16, which is slow on most CPUs."""

    def __init__(self, network: nn.Module) -> None:
        self.parameters = dict(network.named_parameters())
        self.steps = torch.zeros(())
        self.means = {name: torch.zeros_like(weights) for name, weights in self.parameters.items()}
        self.squares = {name: torch.zeros_like(mean) for name, mean in self.means.items() if not _is_matrix(mean)}

    def state(self) -> dict[str, Tensor]:
        """The live tensors, by name."""
        means = {f"means/{name}": mean for name, mean in self.means.items()}
        return {"steps": self.steps, **means, **{f"squares/{name}": value for name, value in self.squares.items()}}

    def descend(self, loss: Tensor, lr: float, max_norm: float) -> None:
        """One step. Raises, with the weights untouched, if the gradient is not finite."""
        learning = {name: weights for name, weights in self.parameters.items() if weights.requires_grad}
        every = torch.autograd.grad(loss, list(learning.values()), allow_unused=True)
        # Weights that the loss doesn't use stay where they are, whatever their momentum.
        used = {name: gradient for name, gradient in zip(learning, every, strict=True) if gradient is not None}
        found = list(used.values())
        norm = torch.nn.utils.get_total_norm(found, foreach=True).item()
        if not norm < torch.inf:
            raise FloatingPointError("a gradient is not finite, so training has stopped before the weights took it")
        gradients = dict(zip(used, torch._foreach_mul(found, min(max_norm / (norm + 1e-6), 1.0)), strict=True))
        with torch.no_grad():
            self.steps += 1
            torch._foreach_lerp_([self.means[name] for name in gradients], list(gradients.values()), 1 - _MOMENTUM)
            self._adam({name: gradient for name, gradient in gradients.items() if name in self.squares}, lr)
            self._muon({name: gradient for name, gradient in gradients.items() if name not in self.squares}, lr)

    def _adam(self, gradients: dict[str, Tensor], lr: float) -> None:
        steps = self.steps.item()
        correction = (1 - _SQUARES_DECAY**steps) ** 0.5
        for name, gradient in gradients.items():
            spread = self.squares[name].lerp_(gradient.square(), 1 - _SQUARES_DECAY).sqrt().add_(_EPSILON * correction)
            self.parameters[name].addcdiv_(self.means[name], spread, value=-lr * correction / (1 - _MOMENTUM**steps))

    def _muon(self, gradients: dict[str, Tensor], lr: float) -> None:
        by_shape = defaultdict(list)
        for name, gradient in gradients.items():
            by_shape[gradient.shape].append(name)
        for shape, names in by_shape.items():
            ahead = torch.stack([gradients[name].lerp(self.means[name], _MOMENTUM) for name in names])
            for name, step in zip(names, orthogonalised(ahead), strict=True):
                self.parameters[name].add_(step, alpha=-lr * _MATRIX_STEP * max(shape) ** 0.5)


def _is_matrix(weights: Tensor) -> bool:
    return weights.ndim == 2 and min(weights.shape) >= _NARROWEST_MATRIX


def orthogonalised(matrices: Tensor) -> Tensor:
    """(B, rows, columns) with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
