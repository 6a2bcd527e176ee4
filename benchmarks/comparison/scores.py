"""From curves of evaluations to the figures of the table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from pettingtimat.wrappers.recipe import Recipe

from .methods import family_name
from .trial import Point

Curve = Sequence[Point]
WIN_RATE, SPREAD_RETURN, SHARE_OF_THE_WAY = 0.8, -15.0, 0.9


class Cost(NamedTuple):
    """Steps or seconds to the threshold. Where it was not reached, `value` is a lower bound."""

    value: float
    reached: bool


class Scale(NamedTuple):
    """What is measured on one environment."""

    wins: bool
    threshold: float

    def score(self, point: Point) -> float:
        return (point.win_rate or 0.0) if self.wins else point.mean_return

    def written(self, score: float) -> str:
        return f"{score:.0%}" if self.wins else f"{score:.1f}" if 10 <= abs(score) < 1e6 else f"{score:.3g}"

    def cost(self, curve: Curve, column: str) -> Cost:
        """Counted at the first of two evaluations running that meet the threshold."""
        held = (pair[0] for pair in pairwise(curve) if min(map(self.score, pair)) >= self.threshold)
        first = next(held, None)
        return Cost(getattr(first or curve[-1], column), first is not None)

    def late_fall(self, curve: Curve, evals: int) -> float:
        """The furthest that an evaluation in the second half of the budget lies below an earlier one."""
        best, fall = -math.inf, 0.0
        for point in curve:
            best = max(best, self.score(point))
            if 2 * point.number**2 >= evals**2:
                fall = max(fall, best - self.score(point))
        return fall


def scale_of(
    recipe: Recipe, curves: Mapping[str, Sequence[Curve]], threshold: float | None, summed: bool = False
) -> Scale:
    """`curves` are each method's, one for each seed."""
    wins = any(point.win_rate is not None for seeds in curves.values() for curve in seeds for point in curve)
    if threshold is not None or wins:
        return Scale(wins, WIN_RATE if threshold is None else threshold)
    if family_name(recipe).startswith("mpe/simple_spread") and not (recipe.args or summed):
        return Scale(wins, SPREAD_RETURN)
    start = min(median(curve[0].mean_return for curve in seeds) for seeds in curves.values())
    end = max(median(curve[-1].mean_return for curve in seeds) for seeds in curves.values())
    return Scale(wins, end - (1 - SHARE_OF_THE_WAY) * max(end - start, 0))


def median_cost(costs: Sequence[Cost]) -> Cost:
    """It is only a bound if it would be larger had the runs that fell short needed for ever."""
    least = median(cost.value for cost in costs)
    return Cost(least, least == median(cost.value if cost.reached else math.inf for cost in costs))


def fastest(costs: Iterable[Cost]) -> Cost:
    return min(costs, key=lambda cost: (cost.value, not cost.reached))


def ratio(theirs: Cost, ours: Cost) -> str:
    """How many times as long they took. A bound is rounded so that it still holds."""
    times = theirs.value / ours.value
    if ours.reached and theirs.reached:
        return f"{times:.1f}x" if times >= 1 else f"{times:.2f}x"
    if ours.reached:
        return f"over {math.floor(times * 10) / 10:.1f}x"
    return f"under {math.ceil(times * 100) / 100:.2f}x" if theirs.reached else "unknown: neither median got there"
