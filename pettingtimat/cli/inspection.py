"""The commands that look at environments. They need no torch."""

from typing import Any

from ..wrappers.catalogue import NEEDS, known_names
from ..wrappers.diagnosis import Diagnosis, crash_report, diagnose
from ..wrappers.errors import UsageError
from ..wrappers.recipe import Recipe
from ..wrappers.task import Task
from ..wrappers.teams import parse_teams

_MOST_NAMES = 40  # lbforaging alone registers thousands


def run_envs(options: dict[str, Any]) -> int:
    wanted = options.get("text", "")
    shown = {
        family: [name for name in sorted(names) if wanted.lower() in name.lower()]
        for family, names in known_names().items()
    }
    shown = {family: names for family, names in shown.items() if names or wanted.lower() in family}
    if not shown:
        raise UsageError(f"no environment's name has {wanted!r} in it: `pettingtimat envs` lists the families")
    for family, names in shown.items():
        print(f"{family}: {NEEDS[family]}" if family in NEEDS else f"{family}:")
        for name in names if wanted else names[:_MOST_NAMES]:
            print(f"  {name}")
        if not wanted and len(names) > _MOST_NAMES:
            print(f"  and {len(names) - _MOST_NAMES:,} more: pettingtimat envs {family}/")
    if not wanted:
        print("Also: smacsim/7m_vs_8m, smacsim/random, smacsim/FILE.toml, package.module, package.module:function")
    return 0


def run_check(options: dict[str, Any]) -> int:
    """The status is 1 if training would stop."""
    if "env" not in options:
        raise UsageError("name an environment, as in: pettingtimat check mpe/simple_spread-v4")
    recipe = Recipe.parse(options["env"], options.get("env_arg", []))
    teams = parse_teams(options["teams"]) if "teams" in options else None
    try:
        found = diagnose(Task.from_recipe(recipe).split(teams))
    except UsageError:
        raise
    except Exception as error:  # the environment's own
        found = Diagnosis(faults=[crash_report(error)])
    print(recipe)
    for name, text in [*found.facts, *(("warning", text) for text in found.warnings)]:
        print(f"  {name:<11}{text}")
    for text in found.faults:
        print(f"  {'fault':<11}{text}")
    print("Training would stop on the fault above." if found.faults else "It is ready to train.")
    return int(bool(found.faults))
