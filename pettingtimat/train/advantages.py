"""Generalised advantage estimation."""

from typing import NamedTuple

import torch
from torch import Tensor


def usual_gamma(time_limit: int | None) -> float:
    """Look about half an episode ahead: what lies past a time limit is never earned, and is hard to estimate."""
    return min(max(1 - 2 / time_limit, 0.9), 0.99) if time_limit else 0.99


class Outcomes(NamedTuple):
    """What followed each of (T, B) steps. The fields are those of `Step`."""

    rewards: Tensor
    done: Tensor
    final_values: Tensor  # where done: the value of the last observation if it was only cut off, and otherwise 0
    heirs: Tensor


def gae(outcomes: Outcomes, values: Tensor, acted: Tensor, gamma: float, lam: float) -> Tensor:
    """(T, B) advantages, from (T + 1, B) `values`, which mean something only where a row `acted` (T + 1, B).

    Rewards that come while a row waits belong to its last action. If it is still waiting at the end, that
    action's advantage is unknown, and left at 0.
    """
    advantages = torch.empty_like(outcomes.rewards)
    following, known = values[-1], acted[-1]
    carried = owed = torch.zeros_like(following)
    rows, inherits = torch.arange(len(known), device=known.device), outcomes.heirs.any(1).tolist()
    for step in reversed(range(len(advantages))):
        ends, acts = outcomes.done[step], acted[step]
        following, known = torch.where(ends, outcomes.final_values[step], following), known | ends
        owed, carried = owed * ~ends, carried * ~ends
        if inherits[step]:
            following, known, owed, carried = (
                part[rows + outcomes.heirs[step]] for part in (following, known, owed, carried)
            )
        owed = owed + outcomes.rewards[step]
        advantages[step] = (owed + gamma * following - values[step] + gamma * lam * carried) * (known & acts)
        following, carried = torch.where(acts, values[step], following), torch.where(acts, advantages[step], carried)
        owed, known = owed * ~acts, known | acts
    return advantages
