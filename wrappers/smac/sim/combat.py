"""Weapons, damage, healing and death."""

import math

import numpy as np

from ...jit import helper
from ..units import Trait
from .chance import uniform
from .movement import distance, gap
from .records import LOOPS_PER_SECOND, NOBODY, Record

_BIOLOGICAL = int(Trait.BIOLOGICAL)
_EARLIEST_SHOT, _SHOT_SPREAD = -0.0625 * LOOPS_PER_SECOND, 0.1875 * LOOPS_PER_SECOND
_SHIELD_REGEN, _SHIELD_DELAY = 2 / LOOPS_PER_SECOND, 10 * LOOPS_PER_SECOND
_MAX_ENERGY, _ENERGY_REGEN, _ENERGY_PER_LIFE = 200.0, 0.5625 / LOOPS_PER_SECOND, 0.33
_LEAST_DAMAGE = 0.5
_BEAM_RADIUS = 0.15


@helper
def can_affect(unit: Record, other: Record) -> bool:
    """Whether `unit` can hit `other` or, as a healer, has something to heal there."""
    if other.life <= 0:
        return False
    if unit.heals:
        return other.enemy == unit.enemy and other.traits & _BIOLOGICAL != 0 and other.life < other.max_life
    return other.enemy != unit.enemy and (unit.hits_air or not other.flies)


@helper
def heal(unit: Record, patient: Record) -> None:
    amount = min(unit.damage / unit.period, patient.max_life - patient.life, unit.energy / _ENERGY_PER_LIFE)
    patient.life = min(patient.life + amount, patient.max_life)
    unit.energy = max(unit.energy - amount * _ENERGY_PER_LIFE, 0.0)


@helper
def reload(unit: Record, battle: Record) -> None:
    """The cooldown starts with the wind-up, and varies a little from shot to shot."""
    unit.cooldown += unit.period + _EARLIEST_SHOT + _SHOT_SPREAD * uniform(battle)


@helper
def fire(unit: Record, target: Record) -> None:
    """Release a volley, for `land_hits` to deliver."""
    unit.resting = unit.backswing
    if unit.blast > 0:
        unit.life = 0.0  # it explodes in `remove_dead`
        return
    flight = int(distance(unit, target) / unit.missile_speed) if unit.missile_speed > 0 else 0
    unit.victim, unit.hit_in, unit.hits_left = unit.target, unit.delay + flight, unit.hits


@helper
def _hurt(units: np.ndarray, source: int, victim: Record) -> None:
    """Shields absorb first, and armour reduces only what reaches the body."""
    unit = units[source]
    damage = unit.damage + (unit.bonus if victim.traits & unit.bonus_against else 0.0)
    absorbed = min(damage, victim.shield)
    victim.shield -= absorbed
    if damage > absorbed:
        victim.life -= max(damage - absorbed - victim.armor, 0.0 if absorbed > 0 else _LEAST_DAMAGE)
    victim.since_hit, victim.attacker = 0, source


@helper
def _in_beam(unit: Record, aim: Record, other: Record) -> bool:
    """The beam is a line through the aim point, across the line of fire."""
    fire_x, fire_y = aim.x - unit.x, aim.y - unit.y
    length = max(math.sqrt(fire_x**2 + fire_y**2), 1e-9)
    x, y = other.x - aim.x, other.y - aim.y
    along = (x * fire_x + y * fire_y) / length
    beyond_tip = max(abs(x * fire_y - y * fire_x) / length - unit.beam, 0.0)
    return along**2 + beyond_tip**2 <= (other.radius + _BEAM_RADIUS) ** 2


@helper
def land_hits(units: np.ndarray, index: int) -> None:
    unit = units[index]
    while unit.hits_left > 0 and unit.hit_in <= 0:
        unit.hits_left -= 1
        unit.hit_in = unit.hit_gap
        if units[unit.victim].alive:
            _hurt(units, index, units[unit.victim])
        if unit.beam > 0:
            for slot in range(len(units)):
                if (
                    slot != unit.victim
                    and can_affect(unit, units[slot])
                    and _in_beam(unit, units[unit.victim], units[slot])
                ):
                    _hurt(units, index, units[slot])
    unit.hit_in -= 1


@helper
def remove_dead(units: np.ndarray) -> None:
    """A baneling's death hurts others, so this repeats until nobody else falls."""
    exploded = True
    while exploded:
        exploded = False
        for index in range(len(units)):
            unit = units[index]
            if not unit.alive or unit.life > 0:
                continue
            unit.alive, unit.holding, unit.life, unit.shield, unit.target = False, False, 0.0, 0.0, NOBODY
            if unit.missile_speed == 0:  # only a missile outlives its shooter
                unit.hits_left = 0
            if unit.blast > 0:
                exploded = True
                for slot in range(len(units)):
                    if can_affect(unit, units[slot]) and gap(unit, units[slot]) + unit.radius <= unit.blast:
                        _hurt(units, index, units[slot])


@helper
def recover(unit: Record) -> None:
    unit.resting = max(unit.resting - 1, 0)
    unit.since_hit += 1
    unit.life = min(unit.life + unit.life_regen, unit.max_life)
    if unit.since_hit > _SHIELD_DELAY:
        unit.shield = min(unit.shield + _SHIELD_REGEN, unit.max_shield)
    if unit.heals:
        unit.energy = min(unit.energy + _ENERGY_REGEN, _MAX_ENERGY)
