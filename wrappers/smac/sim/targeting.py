"""How the scripted enemy, and any idle healer, chooses a target."""

import numpy as np

from ...jit import helper
from .combat import can_affect
from .movement import gap
from .records import HUNT, NOBODY, Record

SCAN_LOOPS = 8
_REACTION_LOOPS = 3.0  # from noticing a target to the first shot
_HELP_RANGE = 4.0
# What a fighter prefers, in cells of distance. Each outweighs all that follow it.
_HEALER, _ATTACKS_ME, _PRESENT_AND_IN_RANGE = 400.0, 200.0, 100.0


@helper
def _urgency(index: int, unit: Record, other: Record, is_present: bool, apart: float) -> float:
    if unit.heals:  # it stays with its patient, and then takes the worst hurt
        return is_present - other.life / other.max_life - apart / 1000
    if apart > unit.scan and not is_present:  # a hunter, with nobody in sight
        return -apart
    return (
        _HEALER * other.heals
        + _ATTACKS_ME * (other.target == index)
        + _PRESENT_AND_IN_RANGE * (is_present and apart <= unit.range)
        - apart
    )


@helper
def _best_target(units: np.ndarray, index: int) -> int:
    """Among those in scan range, and the present target wherever it has run to."""
    unit = units[index]
    scan = np.inf if unit.order == HUNT and unit.target == NOBODY else unit.scan
    best, highest = NOBODY, -np.inf
    for slot in range(len(units)):
        if can_affect(unit, units[slot]):
            apart, is_present = gap(unit, units[slot]), slot == unit.target
            urgency = _urgency(index, unit, units[slot], is_present, apart)
            if (apart <= scan or is_present) and urgency > highest:
                best, highest = slot, urgency
    return best


@helper
def acquire_target(units: np.ndarray, index: int) -> None:
    """Look round now and then, when alerted, and before each shot; but never in the middle of a blow."""
    unit = units[index]
    unit.scan_in -= 1
    if unit.winding > 0 or (unit.hits_left > 0 and unit.missile_speed == 0):
        return
    if unit.scan_in <= 0 or unit.alert or (unit.locked and unit.cooldown <= 0):
        target = _best_target(units, index)
        if unit.target == NOBODY and target != NOBODY and unit.cooldown <= 0:
            unit.cooldown = _REACTION_LOOPS
        unit.locked &= target == unit.target
        unit.target, unit.alert = target, False
    if unit.scan_in <= 0:
        unit.scan_in = SCAN_LOOPS


@helper
def call_for_help(units: np.ndarray, victim: Record) -> None:
    """A unit that is hit looks round. It, and teammates nearby, go for the attacker if they have no target."""
    victim.alert = True
    for slot in range(len(units)):
        mate = units[slot]
        is_free = mate.alive and mate.target == NOBODY and not mate.heals
        if is_free and can_affect(mate, units[victim.attacker]) and gap(mate, victim) <= _HELP_RANGE:
            mate.target = victim.attacker
