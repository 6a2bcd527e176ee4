"""Reading a scenario from TOML. Each error names the field that is wrong."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import UsageError, unknown
from ..toml_file import read_toml
from .layout import BORDER, MAP_SIZE, PLAYABLE
from .scenario import MAX_SIDE, Area, Group, Scenario
from .units import UNITS, UnitType

MAX_LIMIT = 10_000
_FIELDS = ("limit", "terrain", "allies", "enemies", "enemy_order", "advance_to")
_GROUP_FIELDS = {"allies": ("unit", "count", "at"), "enemies": ("unit", "count", "at", "mirror")}
_USUAL_START = {"allies": [9, 16], "enemies": [23, 16]}
_ORDERS = ("advance", "hunt", "hold")
_MARKS = "#./^"


def read_scenario(path: Path) -> Scenario:
    if not path.is_file():
        raise UsageError(f"no scenario file at {path}: name one as smacsim/path/to/file.toml")
    table = read_toml(path)
    try:
        return parse_scenario(path.stem, table)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def parse_scenario(name: str, table: dict[str, Any]) -> Scenario:
    _check_fields("field", table, _FIELDS)
    terrain = _terrain(table.get("terrain", "lane"))
    order: Any = str(table.get("enemy_order", "advance")).strip().lower()
    if order not in _ORDERS:
        raise unknown("enemy_order", order, _ORDERS)
    if order != "advance" and "advance_to" in table:
        raise UsageError(f'advance_to has no effect with enemy_order = "{order}": remove one of them')
    scenario = Scenario(
        name=name,
        limit=1,
        terrain=terrain,
        ally_groups=_groups("allies", table.get("allies"), terrain),
        enemy_groups=_groups("enemies", table.get("enemies"), terrain),
        enemy_order=order,
        advance_to=_area("advance_to", table["advance_to"], terrain) if "advance_to" in table else None,
    )
    for side, slots in [("allies", scenario.allies.slots), ("enemies", scenario.enemies.slots)]:
        if slots > MAX_SIDE:
            raise UsageError(f"{side} has up to {slots} units, and the limit is {MAX_SIDE}")
    usual_limit = 150 + 2 * (scenario.allies.slots + scenario.enemies.slots)
    return replace(scenario, limit=_whole("limit", table.get("limit", usual_limit), 1, MAX_LIMIT))


def _check_fields(kind: str, table: dict[str, Any], known: tuple[str, ...]) -> None:
    for field in table:
        if field not in known:
            raise unknown(kind, field, known)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _whole(field: str, value: Any, least: int, most: int) -> int:
    if not (_is_number(value) and least <= value <= most and value % 1 == 0):
        raise UsageError(f"{field} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


@cache
def _named_terrains() -> dict[str, str]:
    return read_toml(Path(__file__).with_name("terrains.toml"))


def _terrain(value: Any) -> tuple[str, ...]:
    rows = value.split() if isinstance(value, str) else value
    if not (isinstance(rows, list) and rows and all(isinstance(row, str) for row in rows)):
        raise UsageError(f"terrain must be a name or rows of {_MARKS}, not {value!r}")
    if len(rows) == 1:
        if rows[0].lower() not in _named_terrains():
            raise unknown("terrain", rows[0], _named_terrains())
        rows = _named_terrains()[rows[0].lower()].split()
    if len(rows) != PLAYABLE:
        raise UsageError(f"terrain has {len(rows)} rows, and needs {PLAYABLE}")
    for number, row in enumerate(rows, 1):
        if len(row) != PLAYABLE or set(row) - set(_MARKS):
            raise UsageError(f"terrain row {number} must be {PLAYABLE} marks out of {_MARKS}, not {row[:40]!r}")
    return tuple(rows)


def _groups(side: str, tables: Any, terrain: tuple[str, ...]) -> tuple[Group, ...]:
    tables = [tables] if isinstance(tables, dict) else tables
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise UsageError(f'{side} must be one or more groups, as in {side} = [{{ unit = "marine", count = 3 }}]')
    groups = []
    for index, table in enumerate(tables):
        where = f"{side}[{index}]"
        _check_fields(f"field in {where}", table, _GROUP_FIELDS[side])
        at = table.get("at", None if index else _USUAL_START[side])
        groups.append(_group(where, table, None if at is None else _area(f"{where}.at", at, terrain)))
    if not any(not group.kinds or (group.least and not any(k.heals for k in group.kinds)) for group in groups):
        raise UsageError(f"{side} needs a group that always has a unit that can fight, which a medivac can't")
    return tuple(groups)


def _group(where: str, table: dict[str, Any], area: Area | None) -> Group:
    if table.get("mirror", False) is not False:
        if table["mirror"] is not True or "unit" in table or "count" in table:
            raise UsageError(f"{where}.mirror is true or false, and a mirror takes no unit or count")
        return Group((), 0, 0, area)
    count = table.get("count", 1)
    bounds = count if isinstance(count, list) and len(count) == 2 else [count, count]
    most = _whole(f"{where}.count", bounds[1], 1, MAX_SIDE)
    least = _whole(f"{where}.count", bounds[0], 0, most)
    return Group(_kinds(f"{where}.unit", table.get("unit")), least, most, area)


def _kinds(field: str, value: Any) -> tuple[UnitType, ...]:
    names = value if isinstance(value, list) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f'{field} must be a name such as "marine", or a list of them, not {value!r}')
    kinds = []
    for name in names:
        kind = UNITS.get("_".join(name.lower().replace("-", " ").split()))
        if kind is None:
            raise unknown(field, name, UNITS)
        kinds.append(kind)
    return tuple(kinds)


def _area(field: str, value: Any, terrain: tuple[str, ...]) -> Area:
    is_pair = isinstance(value, list) and len(value) == 2
    corners = value if is_pair and isinstance(value[0], list) else [value, value]
    for corner in corners:
        if not (isinstance(corner, list) and len(corner) == 2 and all(map(_is_number, corner))):
            raise UsageError(f"{field} must be a point [x, y] or two corners [[x, y], [x, y]], not {value!r}")
        if not all(BORDER <= part < MAP_SIZE - BORDER for part in corner):
            raise UsageError(
                f"{field} = {corner} is off the map: x and y run from {BORDER} to under {MAP_SIZE - BORDER}"
            )
        if terrain[BORDER - 1 - int(corner[1])][int(corner[0]) - BORDER] == "#":
            raise UsageError(f"{field} = {corner} is not on the ground: choose a cell that isn't '#'")
    (x0, y0), (x1, y1) = corners
    return (x0, y0), (x1, y1)
