"""Generalised advantage estimation."""

from typing import NamedTuple

import numpy as np

from ..settings import GAMMAS, LAMBDAS


def usual_gamma(time_limit: int | None) -> float:
    """Look about half an episode ahead: what lies past a time limit is never earned, and is hard to estimate."""
    return _within(GAMMAS, 2, time_limit)


def usual_lambda(time_limit: int | None) -> float:
    """Trust the critic beyond a twelfth of an episode: it soon learns a short horizon, and rewards only add noise."""
    return _within(LAMBDAS, 12, time_limit)


def _within(bounds: tuple[float, float], horizons: int, time_limit: int | None) -> float:
    return min(max(1 - horizons / time_limit, bounds[0]), bounds[1]) if time_limit else bounds[1]


class Outcomes(NamedTuple):
    """What followed each of (T, B) steps. The fields are those of `Step`."""

    rewards: np.ndarray
    done: np.ndarray
    final_values: np.ndarray  # (T, B, V) where done: those of the last observation if it was only cut off, or else 0
    heirs: np.ndarray


def gae(outcomes: Outcomes, values: np.ndarray, acted: np.ndarray, gamma: float, lam: float) -> np.ndarray:
    """(T, B, V) advantages, from (T + 1, B, V) `values`, which mean something only where a row `acted` (T + 1, B).

    Rewards that come while a row waits belong to its last action. If it is still waiting at the end, that
    action's advantage is unknown, and left at 0.
    """
    advantages = np.empty_like(values[1:])
    following, known = values[-1], acted[-1, :, None]
    carried = owed = np.zeros_like(following)
    for step in reversed(range(len(advantages))):
        ends, acts = outcomes.done[step, :, None], acted[step, :, None]
        following, known = np.where(ends, outcomes.final_values[step], following), known | ends
        owed, carried = owed * ~ends, carried * ~ends
        if outcomes.heirs[step].any():
            heirs = np.arange(len(known)) + outcomes.heirs[step]
            following, known, owed, carried = (part[heirs] for part in (following, known, owed, carried))
        owed = owed + outcomes.rewards[step, :, None]
        advantages[step] = (owed + gamma * following - values[step] + gamma * lam * carried) * (known & acts)
        following, carried = np.where(acts, values[step], following), np.where(acts, advantages[step], carried)
        owed, known = owed * ~acts, known | acts
    return advantages
