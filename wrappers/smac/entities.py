"""SMAC's flat vectors as entity rows, the same for the game, the simulator and recorded episodes."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from ..contract import Features, TeamSpec, View
from ..errors import UsageError
from ..jit import cached_kernel, helper
from .layout import FIRST_TARGET, MOVES, RELATIVE, Layout, layout_of, type_orders
from .scenario import MAX_SIDE, Scenario
from .units import UnitType

NATURE = ("max_life", "max_shield", "range", "damage", "rate", "speed", "splash", "heals", "flies")
VITALS = ("life", "shield", *NATURE)
OWN = ("north", "south", "east", "west", *VITALS)
ENTITY = ("enemy", "targetable", "distance", "dx", "dy", *VITALS)
STATE_ROW = ("ally", "enemy", "cooldown", "x", "y", *VITALS)
_HEAD = len(ENTITY) - len(VITALS)  # the same in an entity and a state row
_HEALS = len(MOVES) + VITALS.index("heals")
LONGEST_COOLDOWN = 2.5  # a cooldown can exceed the scale that SMAC divides it by


def nature(unit: UnitType) -> list[float]:
    """What a unit is, each figure in [0, 1], so that a type never trained on still means something."""
    weapon = unit.weapon
    return [
        unit.life / 300, unit.shield / 150, weapon.range / 7, weapon.damage * weapon.hits / 25,
        0.6 / weapon.period, unit.speed / 3, (weapon.beam + weapon.blast) / 2.2, unit.heals, unit.flies,
    ]  # fmt: skip


class _Side(NamedTuple):
    """How to read the units of one side."""

    first_row: int
    shield: int
    natures: np.ndarray  # one row for each type bit


class EntityFormat:
    """The entity form of one map. Rows are the enemies, padded to `max_enemies`, then the allies."""

    def __init__(self, scenario: Scenario, max_allies: int | None = None, max_enemies: int | None = None) -> None:
        self.scenario = scenario
        self.layout = layout = layout_of(scenario)
        ally_rows = _padded("max_allies", max_allies, layout.allies)
        enemy_rows = _padded("max_enemies", max_enemies, layout.enemies)
        self.rows = enemy_rows + ally_rows
        # With max_allies there is room for any heal, so that maps with and without healers share a space.
        self.actions = max(layout.actions, FIRST_TARGET + max(enemy_rows, max_allies or 0))
        features = Features(len(OWN), len(ENTITY), FIRST_TARGET)
        self.spec = TeamSpec(layout.allies, self.rows, self.actions, aims=True, features=features)
        ally_natures, enemy_natures = (
            np.array([nature(unit) for unit in order], np.float32) for order in type_orders(scenario)
        )
        self._allies = _Side(enemy_rows, layout.ally_shield, ally_natures)
        self._enemies = _Side(0, layout.enemy_shield, enemy_natures)

    def observation_space(self) -> spaces.Dict:
        last_row = np.where(np.arange(self.actions) < FIRST_TARGET, -1, self.rows - 1)
        return spaces.Dict(
            observation=spaces.Box(0, 1, (len(OWN),), np.float32),
            action_mask=spaces.Box(0, 1, (self.actions,), np.int8),
            entities=spaces.Box(-1, 1, (self.rows, len(ENTITY)), np.float32),
            entity_mask=spaces.Box(0, 1, (self.rows,), np.int8),
            action_entity=spaces.Box(np.full(self.actions, -1), last_row, dtype=np.int64),
        )

    def state_space(self) -> spaces.Box:
        return spaces.Box(-1, 1, (self.rows, len(STATE_ROW)), np.float32)

    def view(self, flat: np.ndarray, legal: np.ndarray) -> View[np.ndarray]:
        """From SMAC's (B, N, obs_size) float32 observations and (B, N, actions) bool masks."""
        view = self.spec.blank(len(flat))
        view.action_mask[..., : self.layout.actions] = legal
        filled = view.own, view.entities, view.entity_mask, view.action_mask, view.action_entity, view.alive
        _fill_views(flat, self.layout, self._allies, self._enemies, *filled)
        return view

    def state(self, flat: np.ndarray) -> np.ndarray:
        """(B, rows, STATE_ROW) from SMAC's (B, state_size) float32 states. Dead units' rows are zero."""
        rows = np.zeros((len(flat), self.rows, len(STATE_ROW)), np.float32)
        _fill_states(flat, self.layout, self._allies, self._enemies, rows)
        return rows


def _padded(option: str, wanted: int | None, present: int) -> int:
    if wanted is not None and not (isinstance(wanted, int | np.integer) and present <= wanted <= MAX_SIDE):
        raise UsageError(f"{option}={wanted!r} does not fit this map: give {present} to {MAX_SIDE}")
    return int(wanted or present)


@helper
def _read_vitals(out: np.ndarray, flat: np.ndarray, life: int, rest: int, side: _Side, bits: int) -> None:
    """Fill VITALS from the life at `life`, and the shield and type bits that start at `rest`."""
    out[0] = flat[life]
    out[1] = flat[rest] if side.shield else 0
    kind = 0
    for bit in range(bits):
        if flat[rest + side.shield + bit] > 0:
            kind = bit
    for column in range(len(NATURE)):
        out[2 + column] = side.natures[kind, column]


@helper
def _read_seen(row: np.ndarray, flat: np.ndarray, block: int, side: _Side, bits: int) -> bool:
    life = block + RELATIVE
    if flat[life] <= 0:
        return False
    row[0] = side.first_row == 0
    for column in range(1, RELATIVE):
        row[1 + column] = flat[block + column]
    _read_vitals(row[_HEAD:], flat, life, life + 1, side, bits)
    return True


@cached_kernel
def _fill_views(
    flats: np.ndarray, layout: Layout, allies: _Side, enemies: _Side,
    own: np.ndarray, entities: np.ndarray, seen: np.ndarray, legal: np.ndarray, aims: np.ndarray,
    alive: np.ndarray,
) -> None:  # fmt: skip
    bits = layout.type_bits
    for battle, agent in np.ndindex(alive.shape):
        flat, rows = flats[battle, agent], entities[battle, agent]
        if flat[layout.obs_own] <= 0:
            continue
        alive[battle, agent] = True
        for move in range(len(MOVES)):
            own[battle, agent, move] = flat[move]
        _read_vitals(own[battle, agent, len(MOVES) :], flat, layout.obs_own, layout.obs_own + 1, allies, bits)
        for enemy in range(layout.enemies):
            block = len(MOVES) + enemy * (RELATIVE + layout.enemy_vitals)
            seen[battle, agent, enemy] = _read_seen(rows[enemy], flat, block, enemies, bits)
        for other in range(layout.allies - 1):
            block = layout.obs_allies + other * (RELATIVE + layout.ally_vitals)
            row = allies.first_row + other + (other >= agent)
            seen[battle, agent, row] = _read_seen(rows[row], flat, block, allies, bits)
        # The mask says what is targetable: in a medivac's flat vector, the enemies' flags are really allies'.
        heals = own[battle, agent, _HEALS] > 0
        first, count = (allies.first_row, layout.allies) if heals else (0, layout.enemies)
        for target in range(min(count, layout.actions - FIRST_TARGET)):
            aims[battle, agent, FIRST_TARGET + target] = first + target
            rows[first + target, 1] = legal[battle, agent, FIRST_TARGET + target]


@cached_kernel
def _fill_states(flats: np.ndarray, layout: Layout, allies: _Side, enemies: _Side, rows: np.ndarray) -> None:
    for battle, unit in np.ndindex((len(flats), layout.allies + layout.enemies)):
        flat, is_ally = flats[battle], unit < layout.allies
        if is_ally:
            side, slot, block = allies, unit, unit * (3 + layout.ally_vitals)
        else:
            side, slot = enemies, unit - layout.allies
            block = layout.state_enemies + slot * (2 + layout.enemy_vitals)
        if flat[block] > 0:
            row, x = rows[battle, side.first_row + slot], block + 1 + is_ally
            row[0], row[1] = is_ally, not is_ally
            row[2] = min(flat[block + 1] / LONGEST_COOLDOWN, 1.0) if is_ally else 0.0
            row[3], row[4] = flat[x], flat[x + 1]
            _read_vitals(row[_HEAD:], flat, block, x + 2, side, layout.type_bits)
