"""Walking: along the terrain's routes, round units that won't give way, and pushing those that will."""

import math

import numpy as np

from ...jit import helper
from ..layout import MAP_SIZE
from .records import Record
from .terrain import BORDER, VOID, Terrain, can_step, cell_at, centre_of

_TURN = math.radians(30)
_TURN_COS, _TURN_SIN = math.cos(_TURN), math.sin(_TURN)
_MOST_TURNS = 5
_TOUCH = 1 / 16  # bodies may overlap this much, as they do when they spawn


@helper
def distance(unit: Record, other: Record) -> float:
    return math.sqrt((unit.x - other.x) ** 2 + (unit.y - other.y) ** 2)


@helper
def gap(unit: Record, other: Record) -> float:
    """From edge to edge, which is how weapon ranges are measured."""
    return distance(unit, other) - unit.radius - other.radius


@helper
def _collide(unit: Record, other: Record) -> bool:
    return other.alive and unit.flies == other.flies and unit.strides == other.strides


@helper
def _can_enter(unit: Record, levels: np.ndarray, x: float, y: float) -> bool:
    if unit.flies:
        return BORDER <= x < MAP_SIZE - BORDER and BORDER <= y < MAP_SIZE - BORDER
    if unit.strides:
        return levels[cell_at(x, y)] != VOID
    return can_step(levels, cell_at(unit.x, unit.y), cell_at(x, y))


@helper
def _shift(unit: Record, levels: np.ndarray, dx: float, dy: float) -> None:
    """Move on each axis whose leading edge stays on walkable ground, so that units slide along walls."""
    lead = min(unit.radius, 0.5)  # routes pass through the centres of cells next to walls
    if _can_enter(unit, levels, unit.x + dx + math.copysign(lead, dx), unit.y):
        unit.x += dx
    if _can_enter(unit, levels, unit.x, unit.y + dy + math.copysign(lead, dy)):
        unit.y += dy


@helper
def _obstacle(units: np.ndarray, index: int, dx: float, dy: float) -> int:
    """A unit that stands its ground where this step would lead, or -1."""
    unit = units[index]
    for slot in range(len(units)):
        other = units[slot]
        if (other.holding or other.enemy != unit.enemy) and slot != index and _collide(unit, other):
            away_x, away_y = other.x - unit.x, other.y - unit.y
            contact = unit.radius + other.radius - _TOUCH
            if (away_x - dx) ** 2 + (away_y - dy) ** 2 < contact**2 and away_x * dx + away_y * dy > 0:
                return slot
    return -1


@helper
def walk(units: np.ndarray, index: int, terrain: Terrain, x: float, y: float) -> bool:
    """One loop's walk toward a point. Returns whether the unit has arrived."""
    unit = units[index]
    goal = cell_at(x, y)
    waypoint = goal if unit.flies or unit.strides else terrain.waypoints[goal, cell_at(unit.x, unit.y)]
    if waypoint != goal:
        x, y = centre_of(waypoint)
    remaining = math.sqrt((x - unit.x) ** 2 + (y - unit.y) ** 2)
    if remaining < 1e-6:
        return True
    unit.pace = min(unit.pace + unit.acceleration, unit.speed)
    share = min(unit.pace / remaining, 1.0)
    dx, dy = (x - unit.x) * share, (y - unit.y) * share
    for turns in range(_MOST_TURNS + 1):
        obstacle = _obstacle(units, index, dx, dy)
        if obstacle < 0:
            if turns == 0:
                unit.detour = 0
            _shift(unit, terrain.levels, dx, dy)
            unit.moved = True
            break
        if unit.detour == 0:  # keep to one side until the way is clear, or the unit would dither in a nook
            other = units[obstacle]
            unit.detour = 1 if (other.x - unit.x) * dy - (other.y - unit.y) * dx > 0 else -1
        sine = _TURN_SIN * unit.detour
        dx, dy = dx * _TURN_COS - dy * sine, dx * sine + dy * _TURN_COS
    return share == 1.0 and waypoint == goal


@helper
def _give(unit: Record) -> float:
    """How readily a unit is pushed."""
    if unit.speed == 0:
        return 0.0
    return 0.001 if unit.holding else 0.25 if unit.moved else 1.0


@helper
def separate(units: np.ndarray, levels: np.ndarray) -> None:
    """Push overlapping units apart."""
    for first in range(len(units)):
        unit = units[first]
        if not unit.alive:
            continue
        for second in range(first + 1, len(units)):
            other = units[second]
            dx, dy = other.x - unit.x, other.y - unit.y
            contact = unit.radius + other.radius - _TOUCH
            if dx * dx + dy * dy >= contact * contact - 1e-6 or not _collide(unit, other):
                continue
            apart = math.sqrt(dx * dx + dy * dy)
            dx, dy = (dx / apart, dy / apart) if apart > 0 else (1.0, 0.0)
            push = min(contact - apart, 0.25) / (_give(unit) + _give(other) + 1e-12)
            _shift(unit, levels, -dx * push * _give(unit), -dy * push * _give(unit))
            _shift(other, levels, dx * push * _give(other), dy * push * _give(other))
