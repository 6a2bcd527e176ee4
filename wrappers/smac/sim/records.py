"""The named fields that the kernels work on. Times are game loops, and speeds are cells a loop."""

from typing import Any

import numpy as np

from ..units import UnitType

LOOPS_PER_SECOND = 16
NOBODY = -1
MOST_NEAR = 45  # more bodies than fit round one
IDLE, MOVE, HUNT = range(3)  # what a unit does while it has no target
_START_ENERGY = 50.0

Record = Any  # one element of a record array, which Numba reads by attribute


def _fields(dtype: str, names: str) -> list[tuple[str, str]]:
    return [(name, dtype) for name in names.split()]


UNIT = np.dtype(
    [
        # What every other unit reads in every loop comes first, in one cache line.
        *_fields("f8", "x y radius face_x face_y pace"),
        *_fields("?", "alive enemy holding moved"),
        *_fields("i1", "layer type_bit"),  # only units of one layer collide
        *_fields("i2", "target birth"),  # birth: its place in the order of spawning
        # Who is near enough to be in its way, and which of the later slots it may touch, in this loop.
        *_fields("i2", "near_count close_count"),
        ("near", "u1", MOST_NEAR + 1),
        ("stubborn", "u1", MOST_NEAR + 1),
        ("close", "u1", MOST_NEAR + 1),
        # What it is doing.
        *_fields("f8", "life shield energy cooldown goal_x goal_y"),
        *_fields("i4", "order detour winding resting scan_in since_hit attacker victim hit_in hits_left"),
        *_fields("?", "locked alert"),  # locked: it was in range of its target in the last loop too
        # What it is.
        *_fields("?", "heals flies strides hits_air"),
        *_fields("i2", "traits bonus_against hits hit_gap windup backswing delay"),
        *_fields("f8", "max_life max_shield armor speed acceleration life_regen cooldown_scale"),
        *_fields("f8", "damage bonus period range scan slop missile_speed beam blast"),
    ],
    align=True,
)

BATTLE = np.dtype(
    [
        ("random", "u8"),
        ("steps", "i8"),
        *_fields("f8", "reward full_worth"),
        *_fields("?", "over won timed_out crowded"),  # crowded: some unit found no room to spawn
    ],
    align=True,
)


def _loops(seconds: float) -> int:
    return int(seconds * LOOPS_PER_SECOND)


def new_unit(kind: UnitType, *, enemy: bool, type_bit: int) -> np.ndarray:
    weapon, unit = kind.weapon, np.zeros((), UNIT)
    # fmt: off
    figures = {
        "life": kind.life, "shield": kind.shield, "energy": _START_ENERGY * kind.heals, "face_y": -1,
        "target": NOBODY, "attacker": NOBODY, "alive": True, "enemy": enemy, "type_bit": type_bit,
        "heals": kind.heals, "flies": kind.flies, "strides": kind.strides, "traits": kind.traits,
        "layer": 2 * kind.flies + kind.strides, "cooldown_scale": kind.cooldown_scale,
        "max_life": kind.life, "max_shield": kind.shield, "armor": kind.armor, "radius": kind.radius,
        "speed": ((enemy and kind.enemy_speed) or kind.speed) / LOOPS_PER_SECOND,
        "acceleration": kind.acceleration / LOOPS_PER_SECOND**2,
        "life_regen": kind.life_regen / LOOPS_PER_SECOND,
        "damage": weapon.damage, "bonus": weapon.bonus, "bonus_against": weapon.bonus_against,
        "hits": weapon.hits, "hits_air": weapon.hits_air, "range": weapon.range, "slop": weapon.slop,
        "scan": weapon.scan, "beam": weapon.beam, "blast": weapon.blast,
        "period": weapon.period * LOOPS_PER_SECOND,
        "missile_speed": weapon.missile_speed / LOOPS_PER_SECOND,
        "hit_gap": _loops(weapon.hit_gap), "windup": _loops(weapon.windup),
        "backswing": _loops(weapon.backswing), "delay": _loops(weapon.delay),
    }
    # fmt: on
    for name, value in figures.items():
        unit[name] = value
    return unit
