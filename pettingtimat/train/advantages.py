"""Generalised advantage estimation."""

import torch
from torch import Tensor


def gae(rewards: Tensor, values: Tensor, done: Tensor, final_values: Tensor, gamma: float, lam: float) -> Tensor:
    """(T, B) advantages, from (T + 1, B) `values`.

    Where an episode is `done`, the next value is `final_values`: that of its last observation if it was
    only cut off, and otherwise 0.
    """
    errors = rewards + gamma * torch.where(done, final_values, values[1:]) - values[:-1]
    advantages, carried = torch.empty_like(errors), torch.zeros_like(errors[0])
    for step in reversed(range(len(errors))):
        advantages[step] = carried = errors[step] + gamma * lam * ~done[step] * carried
    return advantages
