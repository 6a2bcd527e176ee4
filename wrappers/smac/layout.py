"""SMAC under its default options: its constants, and where each number stands in its flat observation and state."""

from typing import NamedTuple

from .scenario import Scenario
from .units import UnitType

NO_OP, STOP, FIRST_MOVE, FIRST_TARGET = 0, 1, 2, 6
MOVES = ((0, 1), (0, -1), (1, 0), (-1, 0))  # north, south, east, west
LOOPS_PER_STEP, MOVE_CELLS = 8, 2
KILL_REWARD, WIN_REWARD, FULL_RETURN = 10.0, 200.0, 20.0
SIGHT, REACH = 9.0, 6.0
MAP_SIZE, PLAYABLE, BORDER = 32, 28, 2
RELATIVE = 4  # a seen unit's block opens with [flag, distance, dx, dy]


class Layout(NamedTuple):
    """A unit's vitals are `[life, shield?, type bits...]`, and their width depends on its side."""

    allies: int
    enemies: int
    actions: int
    type_bits: int
    ally_shield: int
    enemy_shield: int
    ally_vitals: int
    enemy_vitals: int
    # In an observation: 4 move flags, the enemies, the other allies, then the agent's own vitals.
    obs_allies: int
    obs_own: int
    obs_size: int
    # In the state: allies as [life, cooldown, x, y, ...], enemies as [life, x, y, ...], then last actions.
    state_enemies: int
    state_actions: int
    state_size: int


def layout_of(scenario: Scenario) -> Layout:
    allies, enemies = scenario.allies.slots, scenario.enemies.slots
    # SMAC has an action for each enemy. A healer's targets are allies, which may be more.
    patients = 0
    if any(unit.heals for unit in scenario.allies.kinds):
        lineup = scenario.lineup
        patients = max(slot + 1 for slot, unit in enumerate(lineup) if not unit.heals) if lineup else allies
    actions = FIRST_TARGET + max(enemies, patients)
    ally_types, _ = type_orders(scenario)
    type_bits = len(ally_types) if len(ally_types) > 1 else 0
    ally_shield = int(any(unit.shield for unit in scenario.allies.kinds))
    enemy_shield = int(any(unit.shield for unit in scenario.enemies.kinds))
    ally_vitals, enemy_vitals = 1 + ally_shield + type_bits, 1 + enemy_shield + type_bits
    obs_allies = len(MOVES) + enemies * (RELATIVE + enemy_vitals)
    obs_own = obs_allies + (allies - 1) * (RELATIVE + ally_vitals)
    state_enemies = allies * (3 + ally_vitals)
    state_actions = state_enemies + enemies * (2 + enemy_vitals)
    return Layout(
        allies, enemies, actions, type_bits, ally_shield, enemy_shield, ally_vitals, enemy_vitals,
        obs_allies, obs_own, obs_own + ally_vitals,
        state_enemies, state_actions, state_actions + allies * actions,
    )  # fmt: skip


def type_orders(scenario: Scenario) -> tuple[list[UnitType], list[UnitType]]:
    """The unit type that each type bit stands for, for allies and for enemies."""
    allies, enemies = scenario.allies.kinds, scenario.enemies.kinds
    if len(allies) == len(enemies) == 1:
        return list(allies), list(enemies)
    order = sorted({*allies, *enemies})
    # SMAC numbers enemies by the game's own ids, in which the zealot comes before the stalker.
    swapped = [unit.name for unit in order] == ["stalker", "zealot"]
    return order, order[::-1] if swapped else order
