"""One step of a battle: the agents' orders, eight game loops, then SMAC's reward and verdict."""

import numpy as np

from ...jit import cached_kernel, helper, subroutine
from ..layout import FULL_RETURN, KILL_REWARD, LOOPS_PER_STEP, WIN_REWARD
from .chance import uniform
from .combat import land_hits, recover, remove_dead
from .conduct import act, give_order
from .movement import find_neighbours, separate
from .plan import Plan
from .records import NOBODY, Record
from .spawn import spawn
from .targeting import call_for_help
from .terrain import Terrain

_SEPARATIONS = 3


@subroutine
def _game_loop(units: np.ndarray, terrain: Terrain, battle: Record) -> None:
    find_neighbours(units)
    # Hits land at once, so nobody wastes a shot on the fallen; but these still act, so no side shoots first.
    backwards = uniform(battle) < 0.5  # the game varies who acts first
    for turn in range(len(units)):
        index = len(units) - 1 - turn if backwards else turn
        if units[index].life > 0:
            recover(units[index])
        if units[index].alive:
            act(units, index, terrain, battle)
        if units[index].hits_left > 0:
            land_hits(units, index)
    remove_dead(units)
    for index in range(len(units)):
        unit = units[index]
        if unit.enemy and unit.attacker != NOBODY:
            call_for_help(units, unit)
            unit.attacker = NOBODY
    for _ in range(_SEPARATIONS):
        if not separate(units, terrain.levels):
            break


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
def step_battles(fields: np.ndarray, battles: np.ndarray, actions: np.ndarray, terrain: Terrain, limit: int) -> None:
    """Play (B, N) `actions` on those of the (B, units) `fields` that aren't over. See `battles` afterwards."""
    allies = actions.shape[1]
    for row in range(len(battles)):
        units, battle = fields[row], battles[row]
        if battle.over:
            continue
        before = _worth(units, allies)
        for agent in range(allies):
            if units[agent].alive:
                give_order(units, units[agent], actions[row, agent], allies)
        for _ in range(LOOPS_PER_STEP):
            _game_loop(units, terrain, battle)
        allies_stand, enemies_stand = _can_fight(units, False), _can_fight(units, True)
        battle.steps += 1
        battle.won = allies_stand and not enemies_stand
        battle.timed_out = allies_stand and enemies_stand and battle.steps >= limit
        battle.over = battle.timed_out or not (allies_stand and enemies_stand)
        earned = abs(before - _worth(units, allies)) + WIN_REWARD * battle.won
        battle.reward = earned * FULL_RETURN / battle.full_worth


@cached_kernel
def restart_battles(
    fields: np.ndarray, battles: np.ndarray, which: np.ndarray,
    born: np.ndarray, plan: Plan, terrain: Terrain, shuffled: bool,
) -> None:  # fmt: skip
    for row in range(len(battles)):
        if which[row]:
            units, battle = fields[row], battles[row]
            spawn(units, born, battle, plan, terrain.levels, shuffled)
            battle.steps, battle.over, battle.full_worth = 0, False, _worth(units, plan.allies) + WIN_REWARD
            _game_loop(units, terrain, battle)  # the enemy is under way when the agents first look
