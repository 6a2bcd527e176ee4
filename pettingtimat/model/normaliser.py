"""Standardising inputs and returns, on the host, before they become tensors."""

import numpy as np
import torch
from torch import Tensor, nn

from .. import ranks
from .kernel import kernel

_LIMIT = 10.0  # standardised features are clipped here
_RUN = 256  # values that the kernel takes at once; a single row is often too short to be vectorised


class Normaliser(nn.Module):
    """Standardises features by their running mean and spread, which change only in `update`."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    held: Tensor  # weights were learned under this scale, so new data must not move it
    scale: Tensor  # (2, features): the centre and the spread

    def __init__(self, features: int) -> None:
        super().__init__()
        for name, shape in [("count", ()), ("mean", (features,)), ("variance", (features,))]:
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("held", torch.tensor(False))
        self.register_buffer("scale", torch.stack([torch.zeros(features), torch.ones(features)]))

    def update(self, samples: np.ndarray) -> None:
        """Take in (any, features) samples, and those of the other ranks."""
        number, *moments = ranks.moments(samples)
        if not number:
            return
        if not np.isfinite(moments).all():
            raise FloatingPointError("the returns are too large for float32: scale the environment's rewards down")
        mean, variance = (torch.as_tensor(part, device=self.mean.device) for part in moments)
        shift = mean - self.mean
        if self.held:
            # Only a feature that the clip would flatten gets a new spread.
            distance = variance + shift**2
            self.variance.copy_(torch.where(distance > (_LIMIT * self.scale[1]) ** 2, distance, self.variance))
        else:
            self.count += number
            share = number / self.count
            self.variance += share * (variance - self.variance + (1 - share) * shift**2)
            self.mean += share * shift
        # A feature that has never varied keeps its scale, instead of exploding when it first does.
        self.scale.copy_(torch.stack([self.mean, torch.where(self.constant(), 1.0, self.variance.sqrt())]))

    def forget(self) -> None:
        """The next samples alone will set the scale."""
        self.count.zero_()

    def constant(self) -> Tensor:
        """Which features have never varied."""
        return self.variance <= 1e-12 * self.mean**2

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """In place, and returns them: contiguous float32 `values`, with the features last."""
        if values.size:
            _standardise(values.reshape(-1), self.scale.numpy(force=True))
        return values

    def restore(self, standard: np.ndarray) -> np.ndarray:
        centre, spread = self.scale.numpy(force=True)
        return standard * spread + centre


def even_sample(present: np.ndarray, size: int) -> np.ndarray:
    """About `size` of the places that are `present`."""
    chosen = np.flatnonzero(present)
    return chosen[:: len(chosen) // size | 1]  # an odd stride doesn't fall on the same agent of an even team each time


@kernel
def _standardise(values: np.ndarray, scale: np.ndarray) -> None:
    features, limit = scale.shape[1], np.float32(_LIMIT)
    centres, gains = np.empty((2, min(features * (_RUN // features + 1), len(values))), np.float32)
    for place in range(len(centres)):
        centres[place], gains[place] = scale[0, place % features], 1 / scale[1, place % features]
    for first in range(0, len(values), len(centres)):
        run = values[first : first + len(centres)]
        for place in range(len(run)):
            standard = (run[place] - centres[place]) * gains[place]
            run[place] = -limit if standard < -limit else limit if standard > limit else standard
