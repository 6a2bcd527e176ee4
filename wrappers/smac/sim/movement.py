"""Walking: along the terrain's routes, round units that won't give way, and pushing those that will."""

import math

import numpy as np

from ...jit import helper
from ..layout import BORDER, MAP_SIZE
from .records import NOBODY, Record
from .terrain import VOID, Terrain, can_step, cell_at, centre_of

OVERLAP = 1 / 16  # bodies may overlap this much, as they do when they spawn
_LOOK_AHEAD = 1.0
_VEER, _MOST_VEERS = math.radians(15), 8
_TURN = math.radians(999.84 / 16)  # in one loop
_FACING = math.cos(math.radians(11.25))
_STRONGEST_PUSH = 0.25


@helper
def distance(unit: Record, other: Record) -> float:
    return math.sqrt((unit.x - other.x) ** 2 + (unit.y - other.y) ** 2)


@helper
def gap(unit: Record, other: Record) -> float:
    """From edge to edge, which is how weapon ranges are measured."""
    return distance(unit, other) - unit.radius - other.radius


@helper
def _rotated(x: float, y: float, angle: float, side: int) -> tuple[float, float]:
    cosine, sine = math.cos(angle), math.sin(angle) * side
    return x * cosine - y * sine, x * sine + y * cosine


@helper
def turn_to(unit: Record, other: Record) -> bool:
    """Turn for one loop. Returns whether the unit was facing `other` already."""
    apart = max(distance(unit, other), 1e-9)
    x, y = (other.x - unit.x) / apart, (other.y - unit.y) / apart
    cosine = x * unit.face_x + y * unit.face_y
    if cosine < math.cos(_TURN):
        x, y = _rotated(unit.face_x, unit.face_y, _TURN, 1 if unit.face_x * y > unit.face_y * x else -1)
    unit.face_x, unit.face_y = x, y
    return cosine >= _FACING or apart < 1e-6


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
def _obstacle(units: np.ndarray, index: int, dx: float, dy: float, ahead: float) -> int:
    """The first unit within `ahead` cells along the direction (dx, dy) that won't give way, or NOBODY."""
    unit, first = units[index], NOBODY
    for slot in range(len(units)):
        other = units[slot]
        away_x, away_y = other.x - unit.x, other.y - unit.y
        along = away_x * dx + away_y * dy
        contact = unit.radius + other.radius - OVERLAP
        depth = contact**2 - (away_x * dy - away_y * dx) ** 2  # positive if the straight way cuts its body
        if not ((along > 0) & (along < ahead + contact) & (depth > 0) & other.alive):
            continue
        oncoming = other.pace > 0 and other.face_x * dx + other.face_y * dy < 0
        stubborn = other.holding or other.enemy != unit.enemy or oncoming
        if stubborn and other.layer == unit.layer and slot != unit.target and along - math.sqrt(depth) < ahead:
            first, ahead = slot, along - math.sqrt(depth)
    return first


@helper
def walk(units: np.ndarray, index: int, terrain: Terrain, x: float, y: float, short: float) -> bool:
    """One loop's walk toward a point, to stop `short` of it. Returns whether the unit has arrived."""
    unit = units[index]
    goal = cell_at(x, y)
    waypoint = goal if unit.flies or unit.strides else terrain.waypoints[goal, cell_at(unit.x, unit.y)]
    if waypoint != goal:
        (x, y), short = centre_of(waypoint), 0.0
    remaining = math.sqrt((x - unit.x) ** 2 + (y - unit.y) ** 2)
    if remaining < 1e-6:
        return True
    unit.pace = min(unit.pace + unit.acceleration, unit.speed)
    dx, dy, stride = (x - unit.x) / remaining, (y - unit.y) / remaining, min(unit.pace, remaining)
    ahead = max(stride, min(_LOOK_AHEAD, remaining - short))
    for veers in range(_MOST_VEERS + 1):
        obstacle = _obstacle(units, index, dx, dy, ahead)
        if obstacle == NOBODY:
            _shift(unit, terrain.levels, dx * stride, dy * stride)
            unit.moved, unit.face_x, unit.face_y = True, dx, dy
            unit.detour *= veers > 0
            break
        if unit.detour == 0:  # keep to one side until the way is clear, or the unit would dither in a nook
            other = units[obstacle]
            unit.detour = 1 if (other.x - unit.x) * dy > (other.y - unit.y) * dx else -1
        dx, dy = _rotated(dx, dy, _VEER, unit.detour)
    else:
        unit.detour = -unit.detour
    return stride == remaining and waypoint == goal


@helper
def _give(unit: Record, dx: float, dy: float) -> float:
    """How readily a unit yields to one that lies along (dx, dy). Of two walkers, the one behind does."""
    if unit.speed == 0:
        return 0.0
    if unit.holding:
        return 0.0001
    if unit.moved:
        return (max(unit.face_x * dx + unit.face_y * dy, 0.0) + 0.02) / 4
    return 1.0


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
            contact = unit.radius + other.radius - OVERLAP
            if dx * dx + dy * dy >= (contact - 0.001) ** 2 or not other.alive or other.layer != unit.layer:
                continue
            apart = math.sqrt(dx * dx + dy * dy)
            dx, dy = (dx / apart, dy / apart) if apart > 0 else (1.0, 0.0)
            mine, theirs = _give(unit, dx, dy), _give(other, -dx, -dy)
            push = min(contact - apart, _STRONGEST_PUSH) / (mine + theirs + 1e-12)
            _shift(unit, levels, -dx * push * mine, -dy * push * mine)
            _shift(other, levels, dx * push * theirs, dy * push * theirs)
