"""A scenario as arrays, for the kernel that spawns it."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ..layout import type_orders
from ..scenario import Area, Scenario
from .records import HUNT, IDLE, MOVE, UNIT, new_unit

_RINGS = 20
_NOWHERE = ((math.nan,) * 2,) * 2

GROUP = np.dtype(
    [("area", "f8", (2, 2)), ("first_kind", "i4"), ("kinds", "i4"), ("least", "i4"), ("most", "i4"), ("enemy", "?")],
    align=True,
)


class Plan(NamedTuple):
    groups: np.ndarray  # GROUP records. An area of NaN: where the last group stands. No kinds: a mirror
    kinds: np.ndarray  # UNIT records: each group's choices, end to end
    mirrors: np.ndarray  # UNIT records: the enemy's version of each ally type bit
    advance_to: np.ndarray  # (2, 2) corners; NaN for the first allies' start
    lattice: np.ndarray  # (spots, 2)
    allies: int  # slots
    order: int


def plan_of(scenario: Scenario) -> Plan:
    orders = type_orders(scenario)
    groups: list[tuple[Area, int, int, int, int, bool]] = []
    kinds: list[np.ndarray] = []
    for enemy, side in [(False, scenario.ally_groups), (True, scenario.enemy_groups)]:
        for group in side:
            groups.append((group.area or _NOWHERE, len(kinds), len(group.kinds), group.least, group.most, enemy))
            kinds += [new_unit(kind, enemy=enemy, type_bit=orders[enemy].index(kind)) for kind in group.kinds]
    mirrors = [new_unit(kind, enemy=True, type_bit=orders[1].index(kind)) for kind in orders[0] if kind in orders[1]]
    return Plan(
        groups=np.array(groups, GROUP),
        kinds=np.array(kinds, UNIT),
        mirrors=np.array(mirrors, UNIT),
        advance_to=np.array(scenario.advance_to or _NOWHERE, np.float64),
        lattice=_lattice(),
        allies=scenario.allies.slots,
        order={"advance": MOVE, "hunt": HUNT, "hold": IDLE}[scenario.enemy_order],
    )


@cache
def _lattice() -> np.ndarray:
    """The game's search for room, in diameters: nearest first, and each spot south, east, north, then west."""
    southern = [complex(x, -y) for y in range(1, _RINGS) for x in range(1 - y, y + 1)]
    spots = [0j]
    for spot in sorted(southern, key=lambda spot: (abs(spot), -spot.real)):
        # Beside larger or smaller units there may be room half-way to the next spot.
        variants = [spot, spot + 0.5j] if spot.real else [spot + 0.5j, spot]
        spots += [variant * turn for turn in (1, 1j, -1, -1j) for variant in variants]
    return np.array(spots).view(np.float64).reshape(-1, 2)
