"""What the decoder says of each agent's action."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_HALF_LOG_TAU = math.log(math.tau) / 2


class Distribution(NamedTuple):
    """Independent choices, and Gaussian controls. Actions are (..., K + C) floats: indices, then controls.

    The wrappers map each control one to one into its bounds, so no probability is lost to clipping.
    """

    log_probs: Tensor  # (..., K, A)
    mean: Tensor  # (..., C)
    log_spread: Tensor  # (..., C)
    control_mask: Tensor  # (..., C)

    def log_prob(self, actions: Tensor) -> Tensor:
        choices = self.log_probs.shape[-2]
        total = self.log_probs.gather(-1, actions[..., :choices, None].long()).sum((-2, -1))
        if not self.mean.shape[-1]:
            return total
        standard = (actions[..., choices:] - self.mean) * (-self.log_spread).exp()
        return total - ((standard.square() / 2 + self.log_spread + _HALF_LOG_TAU) * self.control_mask).sum(-1)

    def entropy(self) -> Tensor:
        """Of the controls after a tanh, from two points. The Gaussian's own would pay for piling up at the bounds."""
        total = -(self.log_probs.exp() * self.log_probs).sum((-2, -1))
        if not self.mean.shape[-1]:
            return total
        points = torch.stack([self.mean + self.log_spread.exp(), self.mean - self.log_spread.exp()])
        log_slope = 2 * (math.log(2) - points - F.softplus(-2 * points)).mean(0)
        return total + ((self.log_spread + _HALF_LOG_TAU + 0.5 + log_slope) * self.control_mask).sum(-1)

    def likeliest(self) -> Tensor:
        return self._joined(self.log_probs, self.mean)

    def sample(self, generator: torch.Generator) -> Tensor:
        """Gumbel-max. The noise is bounded, so that it can never lift a forbidden action."""
        uniform = torch.rand(self.log_probs.shape, generator=generator, device=generator.device)
        controls = self.mean
        if controls.shape[-1]:
            noise = torch.randn(controls.shape, generator=generator, device=generator.device)
            controls = controls + noise * self.log_spread.exp()
        return self._joined(self.log_probs - (-uniform.clamp_(min=1e-20).log_()).log_(), controls)

    def _joined(self, scores: Tensor, controls: Tensor) -> Tensor:
        choices = scores.argmax(-1).float()
        return torch.cat([choices, controls * self.control_mask], -1) if controls.shape[-1] else choices
