"""SMAC's flat observations, action masks and state, read off a batch of battlefields."""

import numpy as np

from ...jit import cached_kernel, helper
from ..layout import FIRST_MOVE, FIRST_TARGET, MAP_SIZE, MOVES, NO_OP, PLAYABLE, REACH, RELATIVE, SIGHT, STOP, Layout
from .movement import distance
from .records import Record
from .terrain import VOID, cell_at


@helper
def _write_vitals(flat: np.ndarray, life: int, rest: int, unit: Record, layout: Layout) -> None:
    """Life goes at `life`; the shield, if this side has shields, and the type bits start at `rest`."""
    flat[life] = unit.life / unit.max_life
    if unit.max_shield > 0:
        flat[rest] = unit.shield / unit.max_shield
    if layout.type_bits:
        flat[rest + (layout.enemy_shield if unit.enemy else layout.ally_shield) + unit.type_bit] = 1


@helper
def _write_mask(legal: np.ndarray, units: np.ndarray, agent: int, levels: np.ndarray, layout: Layout) -> None:
    unit = units[agent]
    legal[STOP] = True
    for move, (east, north) in enumerate(MOVES):
        legal[FIRST_MOVE + move] = levels[cell_at(unit.x + east, unit.y + north)] != VOID
    first, count = (0, layout.allies) if unit.heals else (layout.allies, layout.enemies)
    for target in range(count):
        other = units[first + target]
        if other.alive and not (unit.heals and other.heals) and distance(unit, other) <= REACH:
            legal[FIRST_TARGET + target] = True


@helper
def _write_observation(flat: np.ndarray, legal: np.ndarray, units: np.ndarray, agent: int, layout: Layout) -> None:
    unit = units[agent]
    for move in range(len(MOVES)):
        flat[move] = legal[FIRST_MOVE + move]
    for slot in range(len(units)):
        other = units[slot]
        apart = distance(unit, other)
        if slot == agent or not other.alive or apart >= SIGHT:
            continue
        if other.enemy:
            block = len(MOVES) + (slot - layout.allies) * (RELATIVE + layout.enemy_vitals)
            flat[block] = legal[FIRST_TARGET + slot - layout.allies]
        else:
            block = layout.obs_allies + (slot - (slot > agent)) * (RELATIVE + layout.ally_vitals)
            flat[block] = 1
        flat[block + 1] = apart / SIGHT
        flat[block + 2] = (other.x - unit.x) / SIGHT
        flat[block + 3] = (other.y - unit.y) / SIGHT
        _write_vitals(flat, block + RELATIVE, block + RELATIVE + 1, other, layout)
    _write_vitals(flat, layout.obs_own, layout.obs_own + 1, unit, layout)


@helper
def _write_state(flat: np.ndarray, unit: Record, slot: int, layout: Layout) -> None:
    if unit.enemy:
        block = layout.state_enemies + (slot - layout.allies) * (2 + layout.enemy_vitals)
        x = block + 1
    else:
        block = slot * (3 + layout.ally_vitals)
        x = block + 2
        flat[block + 1] = (unit.energy if unit.heals else max(unit.cooldown, 0.0)) / unit.cooldown_scale
    flat[x] = (unit.x - MAP_SIZE / 2) / PLAYABLE
    flat[x + 1] = (unit.y - MAP_SIZE / 2) / PLAYABLE
    _write_vitals(flat, block, x + 2, unit, layout)


@cached_kernel
def observe_battles(
    fields: np.ndarray, last_actions: np.ndarray, observations: np.ndarray, masks: np.ndarray, states: np.ndarray,
    levels: np.ndarray, layout: Layout,
) -> None:  # fmt: skip
    """Fill the three outputs. A last action of -1 means that the battle has just started."""
    for row in range(len(fields)):
        units = fields[row]
        for output in (observations[row].ravel(), states[row]):
            for index in range(len(output)):
                output[index] = 0
        masks[row] = False
        for slot in range(len(units)):
            if units[slot].alive:
                _write_state(states[row], units[slot], slot, layout)
        for agent in range(layout.allies):
            if units[agent].alive:
                _write_mask(masks[row, agent], units, agent, levels, layout)
                _write_observation(observations[row, agent], masks[row, agent], units, agent, layout)
            else:
                masks[row, agent, NO_OP] = True
            if last_actions[row, agent] >= 0:
                states[row, layout.state_actions + agent * layout.actions + last_actions[row, agent]] = 1
