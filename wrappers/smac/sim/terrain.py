"""The ground: which cells can be walked, and the way from any cell to any other."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ...jit import cached_kernel, helper
from ..layout import MAP_SIZE, PLAYABLE
from ..maps import read_table

BORDER = (MAP_SIZE - PLAYABLE) // 2
VOID = -2
# A ground unit steps between levels at most 1 apart, so it needs a ramp to reach high ground.
LEVELS = {"#": VOID, ".": 0, "/": 1, "^": 2}
_CELLS = MAP_SIZE * MAP_SIZE
_SIDES = (1, -1, MAP_SIZE, -MAP_SIZE)


class Terrain(NamedTuple):
    levels: np.ndarray  # (cells,)
    waypoints: np.ndarray  # (goal cell, present cell): the cell to head for; the goal if the way is clear


@cache
def ground_levels(name: str) -> np.ndarray:
    """The level of each cell, indexed [y, x]."""
    rows = read_table("terrains.toml")[name].split()
    levels = np.array([[LEVELS[mark] for mark in row] for row in reversed(rows)], np.int8)
    return np.pad(levels, BORDER, constant_values=VOID)


@cache
def load_terrain(name: str) -> Terrain:
    levels = ground_levels(name).ravel()
    waypoints = np.empty((_CELLS, _CELLS), np.int16)
    _plan_routes(levels, waypoints)
    return Terrain(levels, waypoints)


@helper
def cell_at(x: float, y: float) -> int:
    return int(min(max(y, 0), MAP_SIZE - 1)) * MAP_SIZE + int(min(max(x, 0), MAP_SIZE - 1))


@helper
def centre_of(cell: int) -> tuple[float, float]:
    return cell % MAP_SIZE + 0.5, cell // MAP_SIZE + 0.5


@helper
def can_step(levels: np.ndarray, start: int, end: int) -> bool:
    return levels[end] != VOID and abs(levels[start] - levels[end]) <= 1


@helper
def _in_line(levels: np.ndarray, start: int, end: int) -> bool:
    """Whether the straight line between two cells' centres can be walked without cutting a corner."""
    dx, dy = end % MAP_SIZE - start % MAP_SIZE, end // MAP_SIZE - start // MAP_SIZE
    along_x, along_y = np.sign(dx), np.sign(dy) * MAP_SIZE
    cell, lead = start, abs(dx) - abs(dy)  # lead > 0: the line next leaves its cell sideways
    while cell != end:
        if lead == 0 and not can_step(levels, cell, cell + along_x):
            return False
        step, change = (along_x, -2 * abs(dy)) if lead > 0 else (along_y, 2 * abs(dx))
        if not can_step(levels, cell, cell + step):
            return False
        cell, lead = cell + step, lead + change
    return True


@cached_kernel
def _plan_routes(levels: np.ndarray, waypoints: np.ndarray) -> None:
    """Spread out from each goal. A cell takes its neighbour's waypoint if it sees it, else the neighbour."""
    for goal in range(_CELLS):
        heading = waypoints[goal]
        heading[:] = goal
        if levels[goal] == VOID:
            continue
        reached = np.zeros(_CELLS, np.bool_)
        reached[goal] = True
        queue = [goal]
        for cell in queue:
            for side in _SIDES:
                neighbour = cell + side
                if reached[neighbour] or not can_step(levels, cell, neighbour):
                    continue
                reached[neighbour] = True
                queue.append(neighbour)
                if not _in_line(levels, neighbour, goal):
                    heading[neighbour] = heading[cell] if _in_line(levels, neighbour, heading[cell]) else cell
