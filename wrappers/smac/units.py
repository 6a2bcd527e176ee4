"""The ten units of SMAC, with the figures of StarCraft II 4.10's ladder, which recorded games follow.

Times are game seconds. Distances are cells, and ranges run from edge to edge.
"""

from dataclasses import dataclass
from enum import IntFlag


class Trait(IntFlag):
    NONE = 0
    LIGHT = 1
    ARMORED = 2
    BIOLOGICAL = 4


@dataclass(frozen=True)
class Weapon:
    damage: float
    period: float
    range: float
    scan: float = 5.0  # how far the unit looks for a target
    windup: float = 0.0
    backswing: float = 0.5
    slop: float = 1.0  # how far a target may leave the range during the wind-up
    bonus: float = 0.0
    bonus_against: Trait = Trait.NONE
    hits: int = 1
    hit_gap: float = 0.0
    hits_air: bool = False
    missile_speed: float = 0.0  # 0: the hit is instant
    delay: float = 0.0  # between firing and damage, besides any flight
    beam: float = 0.0  # half the length of a line swept across the target
    blast: float = 0.0  # the radius of the explosion when the unit dies, which is how it attacks


@dataclass(frozen=True, order=True)
class UnitType:
    """Types sort by name, as SMAC's slots and type bits do."""

    name: str
    code: str  # as in map names
    life: float
    speed: float
    radius: float
    traits: Trait
    cooldown_scale: float  # what SMAC's state divides the cooldown, or a healer's energy, by
    weapon: Weapon
    shield: float = 0.0
    armor: float = 0.0
    life_regen: float = 0.0
    enemy_speed: float | None = None  # the maps define the allied units, and one differs from the ladder's
    acceleration: float = 1000.0
    heals: bool = False  # then the weapon's damage is the life restored each period
    flies: bool = False
    strides: bool = False  # over cliffs and other units


_INFANTRY, _HEAVY = Trait.LIGHT | Trait.BIOLOGICAL, Trait.ARMORED | Trait.BIOLOGICAL
_ZERG_REGEN = 0.2734

# fmt: off
UNITS = {unit.name: unit for unit in [
    UnitType("marine", "m", 45, 2.25, 0.375, _INFANTRY, 15,
             Weapon(6, 0.8608, 5, 5.5, windup=0.05, backswing=0.75, hits_air=True)),
    UnitType("marauder", "mr", 125, 2.25, 0.5625, _HEAVY, 25,
             Weapon(10, 1.5, 6, 6.5, backswing=0, bonus=10, bonus_against=Trait.ARMORED, missile_speed=20),
             armor=1),
    UnitType("medivac", "mv", 150, 2.75, 0.75, Trait.ARMORED, 200,
             Weapon(9, 1, 4, 6),
             armor=1, enemy_speed=2.5, acceleration=2.3125, heals=True, flies=True),
    UnitType("stalker", "s", 80, 2.9531, 0.625, Trait.ARMORED, 35,
             Weapon(13, 1.87, 6, 6.5, windup=0.167, bonus=5, bonus_against=Trait.ARMORED, hits_air=True,
                    missile_speed=18.75),
             shield=80, armor=1),
    UnitType("zealot", "z", 100, 2.25, 0.5, _INFANTRY, 22,
             Weapon(8, 1.2, 0.1, hits=2, hit_gap=0.28),
             shield=50, armor=1),
    UnitType("colossus", "c", 200, 2.25, 1, Trait.ARMORED, 24,
             Weapon(10, 1.5, 7, 7.5, windup=0.0832, slop=0, bonus=5, bonus_against=Trait.LIGHT, hits=2,
                    delay=0.375, beam=1.25),
             shield=150, armor=1, strides=True),
    UnitType("hydralisk", "h", 80, 2.25, 0.625, _INFANTRY, 10,
             Weapon(12, 0.825, 5, 5.5, windup=0.208, hits_air=True, missile_speed=40),
             life_regen=_ZERG_REGEN),
    UnitType("zergling", "zg", 35, 2.9531, 0.375, _INFANTRY, 11,
             Weapon(5, 0.696, 0.1, windup=0.167),
             life_regen=_ZERG_REGEN),
    UnitType("baneling", "b", 30, 2.5, 0.375, Trait.BIOLOGICAL, 1,
             Weapon(20, 0.833, 0.25, bonus=15, bonus_against=Trait.LIGHT, blast=2.2),
             life_regen=_ZERG_REGEN),
    # The tentacle accelerates; 25 is its mean speed over the full range.
    UnitType("spine_crawler", "sc", 300, 0, 0.875, _HEAVY, 15,
             Weapon(25, 1.85, 7, 7, windup=0.3332, slop=0, bonus=5, bonus_against=Trait.ARMORED,
                    missile_speed=25),
             armor=2, life_regen=_ZERG_REGEN),
]}
# fmt: on
