"""The scripted enemy: how its units choose their targets."""

import numpy as np

from ...jit import helper
from .combat import can_affect
from .movement import gap
from .records import HUNT, NOBODY, Record

_LEAST_SCAN = 5.0
_HEAL_SCAN = 6.0
_HELP_RANGE = 4.0  # a unit answers for a teammate this close
_HELP_LOOPS = 2  # for this long after the hit


@helper
def _nearest(units: np.ndarray, unit: Record, within: float) -> int:
    nearest = NOBODY
    for slot in range(len(units)):
        if can_affect(unit, units[slot]) and gap(unit, units[slot]) <= within:
            nearest, within = slot, gap(unit, units[slot])
    return nearest


@helper
def _assailant(units: np.ndarray, unit: Record) -> int:
    """Whoever has just hit this unit or a teammate nearby."""
    for slot in range(len(units)):
        mate = units[slot]
        just_hit = mate.alive and mate.attacker != NOBODY and mate.since_hit <= _HELP_LOOPS
        if just_hit and gap(unit, mate) <= _HELP_RANGE and can_affect(unit, units[mate.attacker]):
            return mate.attacker
    return NOBODY


@helper
def acquire_target(units: np.ndarray, unit: Record) -> None:
    """Keep a target that is in range. Otherwise prefer the nearest in scan range, then an assailant."""
    if unit.target != NOBODY and (unit.winding > 0 or gap(unit, units[unit.target]) <= unit.range):
        return
    scan = _HEAL_SCAN if unit.heals else np.inf if unit.order == HUNT else max(unit.range, _LEAST_SCAN)
    nearest = _nearest(units, unit, scan)
    if nearest != NOBODY:
        unit.target = nearest
    elif unit.target == NOBODY and not unit.heals:
        unit.target = _assailant(units, unit)
