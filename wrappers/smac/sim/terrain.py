"""The ground: which cells can be walked, and the way from any cell to any other."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...jit import cached_kernel, helper
from ..layout import BORDER, MAP_SIZE

# A ground unit steps between cells that share a bit, so it enters a ramp at the foot and leaves at the top.
VOID, _LOW, _SLOPE, _HIGH = 0, 1, 2, 4
_CELLS = MAP_SIZE * MAP_SIZE
_SIDES = (1, -1, MAP_SIZE, -MAP_SIZE)


class Terrain(NamedTuple):
    levels: np.ndarray  # (cells,)
    # (walkers or striders, goal cell, present cell): the cell to head for; the goal if the way is clear
    waypoints: np.ndarray


def _ground_levels(rows: tuple[str, ...]) -> np.ndarray:
    """The level of each cell, indexed [y, x]."""
    marks = np.pad([list(row) for row in reversed(rows)], BORDER, constant_values="#")
    levels = np.select([marks == ".", marks == "/", marks == "^"], [_LOW, _SLOPE, _HIGH], VOID).astype(np.int8)
    reached, band = marks == "^", marks == "^"
    while band.any():  # down the ramps, a band of cells at a time
        lower = _beside(band) & (marks == "/") & ~reached
        levels[lower & _beside(marks == "^")] |= _HIGH
        levels[band & (marks == "/") & ~_beside(lower)] |= _LOW
        reached, band = reached | lower, lower
    levels[(marks == "/") & ~reached] = _LOW  # a ramp that leads to no high ground is level
    return levels


def _beside(cells: np.ndarray) -> np.ndarray:
    return np.any([np.roll(cells, shift, axis) for shift in (1, -1) for axis in (0, 1)], axis=0)


@lru_cache(maxsize=16)
def load_terrain(rows: tuple[str, ...]) -> Terrain:
    levels = _ground_levels(rows).ravel()
    waypoints = np.empty((2, _CELLS, _CELLS), np.int16)
    _plan_routes(levels, waypoints[0])
    if levels.max() > _LOW:
        _plan_routes(np.sign(levels), waypoints[1])  # to a strider, all ground is one level
    else:
        waypoints[1] = waypoints[0]
    return Terrain(levels, waypoints)


@helper
def cell_at(x: float, y: float) -> int:
    return int(min(max(y, 0), MAP_SIZE - 1)) * MAP_SIZE + int(min(max(x, 0), MAP_SIZE - 1))


@helper
def centre_of(cell: int) -> tuple[float, float]:
    return cell % MAP_SIZE + 0.5, cell // MAP_SIZE + 0.5


@helper
def can_step(levels: np.ndarray, start: int, end: int) -> bool:
    return levels[start] & levels[end] != 0


@helper
def in_line(levels: np.ndarray, start: int, end: int) -> bool:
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
                if not in_line(levels, neighbour, goal):
                    heading[neighbour] = heading[cell] if in_line(levels, neighbour, heading[cell]) else cell
