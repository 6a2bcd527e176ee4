"""Generalised advantage estimation."""

import torch
from torch import Tensor


def usual_gamma(time_limit: int | None) -> float:
    """Look about half an episode ahead: what lies past a time limit is never earned, and is hard to estimate."""
    return min(max(1 - 2 / time_limit, 0.9), 0.99) if time_limit else 0.99


def gae(
    rewards: Tensor, values: Tensor, acted: Tensor, done: Tensor, final_values: Tensor, gamma: float, lam: float
) -> Tensor:
    """(T, B) advantages, from (T + 1, B) `values`, which mean something only where a row `acted` (T + 1, B).

    Where a row is `done`, the next value is `final_values`: that of its last observation if it was only cut
    off, and otherwise 0. Rewards that come while a row waits belong to its last action, and if it is still
    waiting at the end, that action's advantage is unknown and left at 0.
    """
    advantages = torch.empty_like(rewards)
    following, known = values[-1], acted[-1]
    carried = owed = torch.zeros_like(following)
    for step in reversed(range(len(rewards))):
        ends, acts = done[step], acted[step]
        following, known = torch.where(ends, final_values[step], following), known | ends
        owed, carried = owed * ~ends + rewards[step], carried * ~ends
        advantage = owed + gamma * following - values[step] + gamma * lam * carried
        advantages[step] = advantage * (known & acts)
        following, carried = torch.where(acts, values[step], following), torch.where(acts, advantages[step], carried)
        owed, known = owed * ~acts, known | acts
    return advantages
