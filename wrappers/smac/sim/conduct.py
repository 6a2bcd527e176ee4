"""What one unit does: with an agent's order, and in each game loop."""

import numpy as np

from ...jit import helper
from ..layout import FIRST_MOVE, FIRST_TARGET, MOVE_CELLS, MOVES, NO_OP
from .combat import can_affect, fire, heal, reload
from .movement import gap, turn_to, walk
from .records import IDLE, MOVE, NOBODY, Record
from .targeting import acquire_target
from .terrain import Terrain, can_step, cell_at

_MELEE_RANGE = 0.5


@helper
def _break_off(unit: Record) -> None:
    """An attack that was still winding up is cancelled, and costs no cooldown."""
    if unit.winding > 0:
        unit.cooldown = 0.0
    unit.winding, unit.locked = 0, False


@helper
def give_order(units: np.ndarray, unit: Record, action: int, allies: int) -> None:
    """No-op, and an order that the game would refuse, leave the last order standing."""
    target = NOBODY if action < FIRST_TARGET else action - FIRST_TARGET + (0 if unit.heals else allies)
    if action == NO_OP or (target != NOBODY and not can_affect(unit, units[target])):
        return
    unit.order = IDLE
    if FIRST_MOVE <= action < FIRST_TARGET:
        east, north = MOVES[action - FIRST_MOVE]
        # Orders start together, so each unit's heading is plain to the others before any has moved.
        unit.order, unit.face_x, unit.face_y, unit.pace = MOVE, east, north, max(unit.pace, 1e-6)
        unit.goal_x, unit.goal_y = unit.x + MOVE_CELLS * east, unit.y + MOVE_CELLS * north
    if target != unit.target or target == NOBODY:  # repeating an attack order doesn't interrupt the attack
        _break_off(unit)
        unit.target, unit.resting, unit.detour = target, 0, 0


@helper
def _strike(unit: Record, target: Record, battle: Record) -> None:
    """In range: a loop to lock on, and more if it has far to turn; then the wind-up and the shot."""
    ready = turn_to(unit, target) and unit.locked
    unit.holding, unit.locked, unit.detour = True, True, 0
    if unit.heals:
        heal(unit, target)
    elif unit.winding > 0 or (ready and unit.cooldown <= 0):
        if unit.winding == 0:
            reload(unit, battle)
        unit.winding += 1
        if unit.winding > unit.windup:
            unit.winding = 0
            fire(unit, target)


@helper
def act(units: np.ndarray, index: int, terrain: Terrain, battle: Record) -> None:
    unit = units[index]
    unit.holding, unit.moved = unit.resting > 0 or unit.speed == 0, False
    if unit.target != NOBODY and not can_affect(unit, units[unit.target]):
        _break_off(unit)
        unit.target, unit.alert = NOBODY, True
    # Allies never choose whom to shoot, but a medivac with nothing to do heals by itself.
    if unit.enemy or (unit.heals and unit.order == IDLE and unit.target == NOBODY):
        acquire_target(units, index)
    walks, x, y, short = unit.order == MOVE, unit.goal_x, unit.goal_y, 0.0
    if unit.target != NOBODY:
        target = units[unit.target]
        walks = gap(unit, target) > unit.range + unit.slop * (unit.winding > 0)
        if not walks and unit.range < _MELEE_RANGE:  # a blow doesn't reach up or down a cliff
            walks = not can_step(terrain.levels, cell_at(unit.x, unit.y), cell_at(target.x, target.y))
        x, y, short = target.x, target.y, unit.range + unit.radius + target.radius
        if walks:
            _break_off(unit)
        else:
            _strike(unit, target, battle)
    if walks and not unit.holding and walk(units, unit, terrain, x, y, short) and unit.target == NOBODY:
        unit.order = IDLE
    if not unit.moved:
        unit.pace = 0.0
    # What a cooldown runs over by counts toward the next shot, so the rate of fire isn't rounded to loops.
    unit.cooldown = unit.cooldown - 1 if unit.cooldown > 0 else 0.0
