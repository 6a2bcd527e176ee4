"""From a map's name to its scenario."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import UsageError, unknown
from ..toml_file import read_toml
from .scenario import Scenario
from .scenario_file import parse_scenario, read_scenario
from .units import UNITS

_SIDE = r"(?:\d{1,9}[a-z]+)+"
GENERATED_NAME = f"({_SIDE})(?:_vs_({_SIDE}))?"
_BY_CODE = {unit.code: unit.name for unit in UNITS.values()}
_OTHER_FORMS = "Names such as 7m_vs_8m or 4s6z, random, and paths of .toml files make new maps."


@cache
def standard_maps() -> dict[str, Scenario]:
    tables = read_toml(Path(__file__).with_name("maps.toml"))
    return {name: parse_scenario(name, table) for name, table in tables.items()}


def find_scenario(name: str) -> Scenario:
    """One of SMAC's maps in any letter case, `random`, a scenario file, or a new map such as `7m_vs_8m`."""
    lowered = name.lower()
    if lowered.endswith(".toml"):
        return read_scenario(Path(name).expanduser())
    if lowered == "random":
        return read_scenario(Path(__file__).with_name("random.toml"))
    for standard, scenario in standard_maps().items():
        if standard.lower() == lowered:
            return scenario
    sides = re.fullmatch(GENERATED_NAME, lowered)
    if sides is None:
        raise unknown("map", name, standard_maps(), _OTHER_FORMS)
    try:
        return parse_scenario(lowered, {"allies": _groups(sides[1]), "enemies": _groups(sides[2] or sides[1])})
    except UsageError as error:
        raise UsageError(f"map {name!r}: {error}") from error


def _groups(side: str) -> list[dict[str, Any]]:
    groups = []
    for count, code in re.findall(r"(\d+)([a-z]+)", side):
        if code not in _BY_CODE:
            codes = ", ".join(f"{code} {name}" for code, name in _BY_CODE.items())
            raise UsageError(f"unknown unit {code!r}: the units are {codes}")
        groups.append({"unit": _BY_CODE[code], "count": int(count)})
    return groups
