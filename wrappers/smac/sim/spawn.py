"""Drawing the teams, packing them round their start points, and numbering them as the game does."""

import math

import numpy as np

from ...jit import helper
from .chance import uniform
from .movement import OVERLAP
from .plan import Plan
from .records import Record
from .targeting import SCAN_LOOPS
from .terrain import VOID, cell_at, in_line

_MOST_DRAWS = 100
_GRID = 4096  # the game's positions are whole multiples of 1 / 4096


@helper
def _point_in(area: np.ndarray, battle: Record, levels: np.ndarray) -> tuple[float, float]:
    """On the ground. If the draws keep missing it, the first corner, which is known to be."""
    for _ in range(_MOST_DRAWS):
        x = area[0, 0] + uniform(battle) * (area[1, 0] - area[0, 0])
        y = area[0, 1] + uniform(battle) * (area[1, 1] - area[0, 1])
        if levels[cell_at(x, y)] != VOID:
            return x, y
    return area[0, 0], area[0, 1]


@helper
def _has_room(born: np.ndarray, index: int, levels: np.ndarray, x: float, y: float) -> bool:
    unit = born[index]
    for earlier in range(index):
        other = born[earlier]
        least = unit.radius + other.radius - OVERLAP - 1 / _GRID
        if other.layer == unit.layer and (other.x - x) ** 2 + (other.y - y) ** 2 < least**2:
            return False
    return levels[cell_at(x, y)] != VOID


@helper
def _place(born: np.ndarray, index: int, plan: Plan, levels: np.ndarray, x: float, y: float, first: int) -> int:
    """Put a unit on the first free spot round (x, y) from `first` on. Returns that spot, or -1."""
    unit = born[index]
    for spot in range(first, len(plan.lattice)):
        dx, dy = 2 * unit.radius * plan.lattice[spot, 0], 2 * unit.radius * plan.lattice[spot, 1]
        if not _has_room(born, index, levels, x + dx, y + dy):
            continue
        if not (unit.flies or unit.strides or in_line(levels, cell_at(x, y), cell_at(x + dx, y + dy))):
            continue  # beyond a wall or a cliff
        for earlier in range(index):  # it moves up against the unit at the centre, if nothing is in between
            other = born[earlier]
            if other.layer == unit.layer and abs(other.x - x) + abs(other.y - y) < 2 / _GRID:
                share = (unit.radius + other.radius - OVERLAP) / math.sqrt(dx**2 + dy**2)
                if _has_room(born, index, levels, x + dx * share, y + dy * share):
                    dx, dy = dx * share, dy * share
        unit.x, unit.y = round((x + dx) * _GRID) / _GRID, round((y + dy) * _GRID) / _GRID
        return spot
    return -1


@helper
def _draw_teams(born: np.ndarray, battle: Record, plan: Plan, levels: np.ndarray) -> tuple[int, int]:
    """Fill `born` in the order of spawning. Returns the number of allies, and of all units."""
    allies, count, x, y = 0, 0, 0.0, 0.0
    for group in plan.groups:
        if not math.isnan(group.area[0, 0]):
            x, y = _point_in(group.area, battle, levels)
        size = group.least + int(uniform(battle) * (group.most - group.least + 1)) if group.kinds else allies
        spot = 0
        for member in range(size):
            if group.kinds:
                born[count] = plan.kinds[group.first_kind + int(uniform(battle) * group.kinds)]
            else:
                born[count] = plan.mirrors[born[member].type_bit]
            # Spots too small for one unit are too small for the next of its type.
            same = member > 0 and born[count].type_bit == born[count - 1].type_bit
            spot = _place(born, count, plan, levels, x, y, max(spot, 0) if same else 0)
            battle.crowded |= spot < 0
            born[count].birth, born[count].scan_in = count, int(uniform(battle) * SCAN_LOOPS)
            count += 1
        if not group.enemy:
            allies = count
    return allies, count


@helper
def _send(enemies: np.ndarray, order: int, x: float, y: float, levels: np.ndarray) -> None:
    """The enemy marches in formation: each unit's goal is offset as its start is, where there is ground."""
    centre_x = centre_y = 0.0
    for index in range(len(enemies)):
        centre_x += enemies[index].x / len(enemies)
        centre_y += enemies[index].y / len(enemies)
    for index in range(len(enemies)):
        unit = enemies[index]
        unit.order, unit.goal_x, unit.goal_y = order, x + unit.x - centre_x, y + unit.y - centre_y
        if levels[cell_at(unit.goal_x, unit.goal_y)] == VOID:
            unit.goal_x, unit.goal_y = x, y


@helper
def spawn(units: np.ndarray, born: np.ndarray, battle: Record, plan: Plan, levels: np.ndarray, shuffled: bool) -> None:
    """Fill `units`, by way of the scratch array `born`. Slots beyond a team's size are dead from the start."""
    allies, count = _draw_teams(born, battle, plan, levels)
    x, y = (born[0].x, born[0].y) if math.isnan(plan.advance_to[0, 0]) else _point_in(plan.advance_to, battle, levels)
    _send(born[allies:count], plan.order, x, y, levels)
    for slot in range(len(units)):
        unit = units[slot]
        unit.alive, unit.life, unit.hits_left, unit.enemy = False, 0.0, 0, slot >= plan.allies
    for index in range(allies):  # SMAC sorts allies by type name, then x, then y
        unit, slot = born[index], 0
        for other in range(allies):
            mate = born[other]
            slot += (mate.type_bit, mate.x, mate.y, other) < (unit.type_bit, unit.x, unit.y, index)
        units[slot] = unit
    front, back = plan.allies, plan.allies + count - allies - 1
    for index in range(allies, count):  # the game lists each enemy at the front or the back of those that remain
        if shuffled and uniform(battle) < 0.5:
            units[back], back = born[index], back - 1
        else:
            units[front], front = born[index], front + 1
