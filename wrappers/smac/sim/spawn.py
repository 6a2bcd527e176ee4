"""The units of a scenario as they stand when a battle starts."""

import math
from functools import cache

import numpy as np

from ...errors import UsageError
from ..layout import MAP_SIZE, type_orders
from ..maps import Point, Scenario
from ..units import UnitType
from .records import ADVANCE, HUNT, IDLE, new_unit
from .terrain import VOID, ground_levels

_OVERLAP = 1 / 16  # the game packs a unit's first four neighbours this much closer than touching
_SOUTH_EAST_NORTH_WEST = sorted(
    ((x, y) for x in range(-20, 21) for y in range(-20, 21)),
    key=lambda spot: (math.hypot(*spot), math.atan2(spot[0], -spot[1]) % math.tau),
)


@cache
def starting_units(scenario: Scenario) -> np.ndarray:
    """Allies in SMAC's slot order, then enemies in spawn order."""
    placed: list[tuple[UnitType, Point]] = []
    for group in scenario.ally_groups + scenario.enemy_groups:
        free = (spot for spot in _spots(group.unit, group.at) if _fits(scenario, group.unit, spot, placed))
        for _ in range(group.size):
            spot = next(free, None)
            if spot is None:
                raise UsageError(f"the units of map {scenario.name!r} don't fit on its ground: use fewer")
            placed.append((group.unit, spot))
    count = len(scenario.allies)
    sides = sorted(placed[:count], key=lambda unit: (unit[0].name, unit[1])), placed[count:]
    units = np.stack(
        [
            new_unit(kind, enemy=enemy, type_bit=order.index(kind), x=x, y=y)
            for enemy, side, order in zip((False, True), sides, type_orders(scenario), strict=True)
            for kind, (x, y) in side
        ]
    )
    units["order"][count:] = HUNT if scenario.hunt else ADVANCE if scenario.advance else IDLE
    return units


def _spots(kind: UnitType, centre: Point) -> list[Point]:
    spots = []
    for x, y in _SOUTH_EAST_NORTH_WEST:
        spacing = 2 * kind.radius - _OVERLAP * (abs(x) + abs(y) == 1)
        spots.append((centre[0] + x * spacing, centre[1] + y * spacing))
    return spots


def _fits(scenario: Scenario, kind: UnitType, spot: Point, placed: list[tuple[UnitType, Point]]) -> bool:
    x, y = spot
    if (
        not (0 <= x < MAP_SIZE and 0 <= y < MAP_SIZE)
        or ground_levels(scenario.terrain)[int(y), int(x)] == VOID
    ):
        return False
    return all(
        math.dist(spot, at) > kind.radius + other.radius - _OVERLAP - 1e-6
        for other, at in placed
        if (other.flies, other.strides) == (kind.flies, kind.strides)
    )
