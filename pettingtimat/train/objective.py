"""HAPPO's clipped objective."""

import math

import torch
from torch import Tensor

from ..model.distribution import Distribution

_LARGEST_LOG_RATIO = 20.0  # beyond it, exp would overflow before the clip could act


def log_ratios(present: Distribution, actions: Tensor, old_log_probs: Tensor, alive: Tensor) -> Tensor:
    """(B, N) log of each agent's probability ratio. An absent agent's ratio is 1."""
    chosen = present.log_prob(actions.view(*alive.shape, -1))
    return torch.where(alive, chosen - old_log_probs, 0).clamp(max=_LARGEST_LOG_RATIO)


def happo_factor(log_ratio: Tensor, order: Tensor, limit: float) -> Tensor:
    """(B, N): the product of the ratios of each agent's predecessors in `order`, without a gradient."""
    in_order = log_ratio.detach()[:, order]
    before = (in_order.cumsum(1) - in_order)[:, order.argsort()]
    return before.clamp(-math.log(limit), math.log(limit)).exp()


def clipped_objective(log_ratio: Tensor, factor: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """(B, N): `min(r M A, clip(r) M A)`, from the team's (B,) `advantages`."""
    ratio, weighted = log_ratio.exp(), factor * advantages[:, None]
    return torch.minimum(ratio * weighted, ratio.clamp(1 - clip, 1 + clip) * weighted)
