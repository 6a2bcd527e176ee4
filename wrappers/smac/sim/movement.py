"""Walking: along the terrain's routes, round units that won't give way, and pushing those that will."""

import math

import numpy as np

from ...jit import helper
from ..layout import BORDER, MAP_SIZE
from .records import MOST_NEAR, NOBODY, Record
from .terrain import VOID, Terrain, can_step, cell_at, centre_of

OVERLAP = 1 / 16  # bodies may overlap this much, as they do when they spawn
_LOOK_AHEAD, _CONTACT, _SAME_WAY = 1.0, 0.15, 0.7
_VEER, _MOST_VEERS = math.radians(15), 8
_TURN = math.radians(999.84 / 16)  # in one loop
_FACING = math.cos(math.radians(11.25))
_DRIFT = 0.3  # two units close no more than this, beyond OVERLAP, in a loop of walking
_STRONGEST_PUSH, _SETTLED = 0.25, 0.05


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
def find_neighbours(units: np.ndarray) -> None:
    """One pass over all pairs, so that steering and pushing look at few."""
    for first in range(len(units)):
        units[first].near_count = 0
    for first in range(len(units)):
        unit = units[first]
        if not unit.alive:
            continue
        x, y, layer, body, near, close = unit.x, unit.y, unit.layer, unit.radius + _DRIFT, unit.near_count, 0
        for second in range(first + 1, len(units)):
            other = units[second]
            squared, touch = (other.x - x) ** 2 + (other.y - y) ** 2, body + other.radius
            if (squared < (touch + _LOOK_AHEAD) ** 2) & other.alive & (other.layer == layer):
                unit.near[near], unit.close[close], other.near[other.near_count] = second, second, first
                near, close = min(near + 1, MOST_NEAR), min(close + (squared < touch**2), MOST_NEAR)
                other.near_count = min(other.near_count + 1, MOST_NEAR)
        unit.near_count, unit.close_count = near, close


@helper
def _keep_hindrances(units: np.ndarray, unit: Record, dx: float, dy: float, ahead: float) -> None:
    """Cut the unit's neighbours down to those that could block it: the stubborn, and walkers that it touches.

    The stubborn stand their ground, are hostile, come the other way, or wait for room to attack.
    """
    kept = 0
    for entry in range(unit.near_count):
        slot = unit.near[entry]
        other = units[slot]
        walking = other.pace > 0
        oncoming = walking & (other.face_x * dx + other.face_y * dy < 0)
        queuing = (not walking) & (other.target != NOBODY)
        stubborn = other.holding | (other.enemy != unit.enemy) | oncoming | queuing
        reach = unit.radius + other.radius - OVERLAP + (ahead if stubborn else _CONTACT)
        is_near = (other.x - unit.x) ** 2 + (other.y - unit.y) ** 2 < reach**2
        unit.near[kept], unit.stubborn[kept] = slot, stubborn
        kept += is_near & (stubborn | walking) & (slot != unit.target)
    unit.near_count = kept


@helper
def _obstacle(units: np.ndarray, unit: Record, dx: float, dy: float, ahead: float) -> int:
    """The first hindrance within `ahead` cells along the direction (dx, dy), or NOBODY."""
    first = NOBODY
    for entry in range(unit.near_count):
        other = units[unit.near[entry]]
        away_x, away_y = other.x - unit.x, other.y - unit.y
        along = away_x * dx + away_y * dy
        # Positive if the straight way cuts its body.
        depth = (unit.radius + other.radius - OVERLAP) ** 2 - (away_x * dy - away_y * dx) ** 2
        room = along - math.sqrt(abs(depth))
        crossing = (other.face_x * dx + other.face_y * dy < _SAME_WAY) & (room < _CONTACT)
        blocks = (along > 0) & (depth > 0) & (room < ahead) & ((unit.stubborn[entry] > 0) | crossing)
        first, ahead = (int(unit.near[entry]), room) if blocks else (first, ahead)
    return first


@helper
def walk(units: np.ndarray, unit: Record, terrain: Terrain, x: float, y: float, short: float) -> bool:
    """One loop's walk toward a point, to stop `short` of it. Returns whether the unit has arrived."""
    goal = cell_at(x, y)
    waypoint = goal if unit.flies else terrain.waypoints[int(unit.strides), goal, cell_at(unit.x, unit.y)]
    if waypoint != goal:
        (x, y), short = centre_of(waypoint), 0.0
    remaining = math.sqrt((x - unit.x) ** 2 + (y - unit.y) ** 2)
    if remaining < 1e-6:
        return True
    unit.pace = min(unit.pace + unit.acceleration, unit.speed)
    dx, dy, stride = (x - unit.x) / remaining, (y - unit.y) / remaining, min(unit.pace, remaining)
    ahead = max(stride, min(_LOOK_AHEAD, remaining - short))
    _keep_hindrances(units, unit, dx, dy, ahead)
    for veers in range(_MOST_VEERS + 1):
        obstacle = _obstacle(units, unit, dx, dy, ahead)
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
        if units[obstacle].pace == 0:  # boxed in: wait for a walker to pass, or else try the other side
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
def separate(units: np.ndarray, levels: np.ndarray) -> bool:
    """Push overlapping units apart. Returns whether any push was long enough to cause new overlaps."""
    unsettled = False
    for first in range(len(units)):
        unit = units[first]
        if not unit.alive:
            continue
        for entry in range(unit.close_count):
            other = units[unit.close[entry]]
            dx, dy = other.x - unit.x, other.y - unit.y
            contact = unit.radius + other.radius - OVERLAP
            if dx * dx + dy * dy >= (contact - 0.001) ** 2 or not other.alive:
                continue
            apart = math.sqrt(dx * dx + dy * dy)
            dx, dy = (dx / apart, dy / apart) if apart > 0 else (1.0, 0.0)
            mine, theirs = _give(unit, dx, dy), _give(other, -dx, -dy)
            push = min(contact - apart, _STRONGEST_PUSH) / (mine + theirs + 1e-12)
            _shift(unit, levels, -dx * push * mine, -dy * push * mine)
            _shift(other, levels, dx * push * theirs, dy * push * theirs)
            unsettled |= contact - apart > _SETTLED
    return unsettled
