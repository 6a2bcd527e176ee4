"""The named fields that the kernels work on. Times are game loops, and speeds are cells a loop."""

from typing import Any

import numpy as np

from ..units import UnitType

LOOPS_PER_SECOND, LOOPS_PER_STEP = 16, 8
NOBODY = -1
IDLE, MOVE, ADVANCE, HUNT = range(4)  # what a unit does while it has no target
START_ENERGY = 50.0

Record = Any  # one element of a record array, which Numba reads by attribute


def _fields(dtype: str, names: str) -> list[tuple[str, str]]:
    return [(name, dtype) for name in names.split()]


UNIT = np.dtype(
    # Where it is and what it is doing.
    _fields("f8", "x y life shield energy cooldown pace goal_x goal_y aim_x aim_y")
    + _fields("i4", "order target detour winding resting since_hit attacker victim hit_in hits_left")
    + _fields("?", "alive holding moved")
    # What it is.
    + _fields("?", "enemy heals flies strides hits_air")
    + _fields("i4", "type_bit traits bonus_against hits hit_gap windup backswing delay")
    + _fields("f8", "max_life max_shield armor radius speed acceleration life_regen cooldown_scale")
    + _fields("f8", "damage bonus period range slop missile_speed beam blast"),
    align=True,
)

BATTLE = np.dtype(
    [("random", "u8"), ("steps", "i8"), ("reward", "f8"), *_fields("?", "over won timed_out")], align=True
)


def _loops(seconds: float) -> int:
    return int(np.ceil(seconds * LOOPS_PER_SECOND))


def new_unit(kind: UnitType, *, enemy: bool, type_bit: int, x: float, y: float) -> np.ndarray:
    weapon, unit = kind.weapon, np.zeros((), UNIT)
    # fmt: off
    figures = {
        "x": x, "y": y, "life": kind.life, "shield": kind.shield, "energy": START_ENERGY * kind.heals,
        "target": NOBODY, "attacker": NOBODY, "alive": True, "enemy": enemy, "type_bit": type_bit,
        "heals": kind.heals, "flies": kind.flies, "strides": kind.strides, "traits": kind.traits,
        "max_life": kind.life, "max_shield": kind.shield, "armor": kind.armor, "radius": kind.radius,
        "cooldown_scale": kind.cooldown_scale,
        "speed": kind.speed / LOOPS_PER_SECOND,
        "acceleration": kind.acceleration / LOOPS_PER_SECOND**2,
        "life_regen": kind.life_regen / LOOPS_PER_SECOND,
        "damage": weapon.damage, "bonus": weapon.bonus, "bonus_against": weapon.bonus_against,
        "hits": weapon.hits, "hits_air": weapon.hits_air, "range": weapon.range, "slop": weapon.slop,
        "beam": weapon.beam, "blast": weapon.blast,
        "period": weapon.period * LOOPS_PER_SECOND,
        "missile_speed": weapon.missile_speed / LOOPS_PER_SECOND,
        "hit_gap": _loops(weapon.hit_gap), "windup": _loops(weapon.windup),
        "backswing": _loops(weapon.backswing), "delay": _loops(weapon.delay),
    }
    # fmt: on
    for name, value in figures.items():
        unit[name] = value
    return unit
