"""Who fights whom, and where: SMAC's maps, and new ones made from a name."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UsageError, unknown
from .units import UNITS, UnitType

MAX_SIDE = 128
_LANE_WEST, _LANE_EAST = (9.0, 16.0), (23.0, 16.0)
_SIDE = r"(?:\d{1,9}[a-z]+)+"
_BY_CODE = {unit.code: unit for unit in UNITS.values()}

Point = tuple[float, float]


class Group(NamedTuple):
    unit: UnitType
    size: int
    at: Point


@dataclass(frozen=True)
class Scenario:
    name: str
    limit: int
    terrain: str
    ally_groups: tuple[Group, ...]
    enemy_groups: tuple[Group, ...]
    advance: tuple[Point, ...] = ()  # the enemy attack-moves to a point between the first and the last
    hunt: bool = False  # the enemy goes for the nearest ally, however far

    @cached_property
    def allies(self) -> list[UnitType]:
        """The unit type in each agent's slot."""
        return sorted(_expand(self.ally_groups), key=lambda unit: unit.name)

    @cached_property
    def enemies(self) -> list[UnitType]:
        """In spawn order. The real game numbers its enemies in an order of its own."""
        return _expand(self.enemy_groups)


def _expand(groups: tuple[Group, ...]) -> list[UnitType]:
    return [group.unit for group in groups for _ in range(group.size)]


def read_table(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


@cache
def standard_maps() -> dict[str, Scenario]:
    def groups(rows: list[list[Any]]) -> tuple[Group, ...]:
        return tuple(Group(UNITS[unit], size, (x, y)) for unit, size, x, y in rows)

    return {
        name: Scenario(
            name=name,
            limit=entry["limit"],
            terrain=entry["terrain"],
            ally_groups=groups(entry["allies"]),
            enemy_groups=groups(entry["enemies"]),
            advance=tuple((x, y) for x, y in entry.get("advance", [])),
            hunt=entry.get("hunt", False),
        )
        for name, entry in read_table("maps.toml").items()
    }


def find_scenario(name: str) -> Scenario:
    """A standard map in any letter case, or a new one on the lane, such as `7m_vs_8m` or `4s6z`."""
    lowered = name.lower()
    for standard, scenario in standard_maps().items():
        if standard.lower() == lowered:
            return scenario
    sides = re.fullmatch(f"({_SIDE})(?:_vs_({_SIDE}))?", lowered)
    if sides is None:
        raise unknown("map", name, standard_maps(), "Names such as 7m_vs_8m or 4s6z make new maps.")
    allies = _parse_side(name, sides[1], _LANE_WEST)
    enemies = _parse_side(name, sides[2] or sides[1], _LANE_EAST)
    limit = 150 + 2 * sum(group.size for group in allies + enemies)
    return Scenario(lowered, limit, "lane", allies, enemies, advance=(_LANE_WEST,))


def _parse_side(name: str, side: str, at: Point) -> tuple[Group, ...]:
    groups = []
    for size, code in re.findall(r"(\d+)([a-z]+)", side):
        if code not in _BY_CODE:
            codes = ", ".join(f"{unit.code} {unit.name}" for unit in UNITS.values())
            raise UsageError(f"unknown unit {code!r} in map {name!r}: the units are {codes}")
        groups.append(Group(_BY_CODE[code], int(size), at))
    if min(group.size for group in groups) < 1 or sum(group.size for group in groups) > MAX_SIDE:
        raise UsageError(f"map {name!r}: a group needs at least 1 unit, and a side has at most {MAX_SIDE}")
    if all(group.unit.heals for group in groups):
        raise UsageError(f"map {name!r}: each side needs a unit that can fight, not medivacs alone")
    return tuple(groups)
