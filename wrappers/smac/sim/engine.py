"""One step of a battle: the agents' orders, eight game loops, then SMAC's reward and verdict."""

import numpy as np

from ...jit import cached_kernel, helper
from ..layout import FIRST_MOVE, FIRST_TARGET, MOVES
from .chance import uniform
from .combat import can_affect, fire, heal, land_hits, recover, remove_dead
from .enemy import acquire_target
from .movement import gap, separate, walk
from .records import ADVANCE, IDLE, LOOPS_PER_STEP, MOVE, NOBODY, Record
from .terrain import Terrain

KILL_REWARD, WIN_REWARD, FULL_RETURN = 10.0, 200.0, 20.0
_MOVE_CELLS = 2


@helper
def _give_order(unit: Record, action: int, allies: int) -> None:
    target = NOBODY
    unit.order = IDLE
    if action >= FIRST_TARGET:
        target = action - FIRST_TARGET + (0 if unit.heals else allies)
    elif action >= FIRST_MOVE:
        east, north = MOVES[action - FIRST_MOVE]
        unit.order, unit.goal_x, unit.goal_y = MOVE, unit.x + _MOVE_CELLS * east, unit.y + _MOVE_CELLS * north
    if target != unit.target or target == NOBODY:  # repeating an attack order doesn't interrupt the attack
        unit.target, unit.winding, unit.resting, unit.detour = target, 0, 0, 0


@helper
def _engage(units: np.ndarray, index: int, terrain: Terrain, battle: Record) -> None:
    """Walk into range of the target, then heal it, or wind up and fire."""
    unit = units[index]
    target = units[unit.target]
    if gap(unit, target) > unit.range + (unit.slop if unit.winding > 0 else 0.0):
        unit.winding = 0
        if unit.resting == 0:
            walk(units, index, terrain, target.x, target.y)
        return
    unit.holding, unit.detour = True, 0
    if unit.heals:
        heal(unit, target)
    elif unit.cooldown <= 0:
        unit.winding += 1
        if unit.winding > unit.windup:
            unit.winding = 0
            fire(unit, target, battle)


@helper
def _act(units: np.ndarray, index: int, terrain: Terrain, battle: Record) -> None:
    unit = units[index]
    unit.holding, unit.moved = unit.resting > 0 or unit.speed == 0, False
    if unit.target != NOBODY and not can_affect(unit, units[unit.target]):
        unit.target, unit.winding = NOBODY, 0
    if unit.enemy:  # allies never choose a target by themselves
        acquire_target(units, unit)
    if unit.target != NOBODY:
        _engage(units, index, terrain, battle)
    elif unit.resting == 0 and unit.order in (MOVE, ADVANCE):
        arrived = walk(units, index, terrain, unit.goal_x, unit.goal_y)
        if arrived:
            unit.order = IDLE
    if not unit.moved:
        unit.pace = 0.0


@helper
def _game_loop(units: np.ndarray, terrain: Terrain, battle: Record) -> None:
    for index in range(len(units)):
        if units[index].alive:
            recover(units[index])
    for index in range(len(units)):
        if units[index].alive:
            _act(units, index, terrain, battle)
    for index in range(len(units)):
        if units[index].hits_left > 0:
            land_hits(units, index)
    remove_dead(units)
    separate(units, terrain.levels)


@helper
def _worth(units: np.ndarray, allies: int) -> float:
    """The unscaled reward that the living enemies still hold."""
    total = 0.0
    for index in range(allies, len(units)):
        if units[index].alive:
            total += units[index].life + units[index].shield + KILL_REWARD
    return total


@helper
def _can_fight(units: np.ndarray, enemy: bool) -> bool:
    for index in range(len(units)):
        if units[index].alive and units[index].enemy == enemy and not units[index].heals:
            return True
    return False


@cached_kernel
def step_battles(
    fields: np.ndarray,
    battles: np.ndarray,
    actions: np.ndarray,
    start: np.ndarray,
    terrain: Terrain,
    limit: int,
) -> None:
    """Play the (B, N) legal `actions` on the (B, units) `fields`, and leave the outcomes in `battles`."""
    allies = actions.shape[1]
    scale = FULL_RETURN / (_worth(start, allies) + WIN_REWARD)
    for row in range(len(battles)):
        units, battle = fields[row], battles[row]
        before = _worth(units, allies)
        for agent in range(allies):
            if units[agent].alive:
                _give_order(units[agent], actions[row, agent], allies)
        for _ in range(LOOPS_PER_STEP):
            _game_loop(units, terrain, battle)
        allies_stand, enemies_stand = _can_fight(units, False), _can_fight(units, True)
        battle.steps += 1
        battle.won = allies_stand and not enemies_stand
        battle.timed_out = allies_stand and enemies_stand and battle.steps >= limit
        battle.over = battle.timed_out or not (allies_stand and enemies_stand)
        battle.reward = (abs(before - _worth(units, allies)) + WIN_REWARD * battle.won) * scale


@cached_kernel
def restart_battles(
    fields: np.ndarray, battles: np.ndarray, which: np.ndarray, start: np.ndarray, advance: np.ndarray
) -> None:
    """Start again where `which` is set. The enemy heads for a point between the two of `advance`."""
    for row in range(len(battles)):
        if not which[row]:
            continue
        units, battle = fields[row], battles[row]
        battle.steps, battle.over = 0, False
        share = uniform(battle)
        group = 0
        for index in range(len(units)):
            units[index] = start[index]
            unit = units[index]
            if not unit.enemy:
                continue
            unit.goal_x = advance[0, 0] + share * (advance[1, 0] - advance[0, 0])
            unit.goal_y = advance[0, 1] + share * (advance[1, 1] - advance[0, 1])
            # The game's numbering of enemies varies, so those of one type trade places at random.
            if not units[group].enemy or units[group].type_bit != unit.type_bit:
                group = index
            other = units[group + int(uniform(battle) * (index - group + 1))]
            unit.x, unit.y, other.x, other.y = other.x, other.y, unit.x, unit.y
