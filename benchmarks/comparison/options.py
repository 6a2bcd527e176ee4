"""The comparison's flags, and its `--config` file."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pettingtimat.cli.arguments import Parser, add_flags, names_in, read_config, table_in
from pettingtimat.settings import (
    DETERMINISTIC,
    EnvSettings,
    HappoSettings,
    ModelSettings,
    TeamSettings,
    TrainerSettings,
    setting,
)
from pettingtimat.wrappers.errors import UsageError
from pettingtimat.wrappers.recipe import Recipe
from pettingtimat.wrappers.toml_file import read_toml

from .methods import METHODS, TITLES, Method, methods_named
from .scores import SHARE_OF_THE_WAY, SPREAD_RETURN, WIN_RATE

USUAL_ENV, USUAL_MINUTES, USUAL_SEEDS = "smacsim/5m_vs_6m", 1.25, 2
_MOST_SEEDS = 1000
_TABLES = [name.replace("-", "_") for name in (*TITLES, *(method.name for method in METHODS))]


@dataclass(frozen=True)
class Options(TeamSettings):
    minutes: float | None = setting(None, f"training time of each run (default: {USUAL_MINUTES:g}, without --steps)")
    steps: int | None = setting(None, "environment steps of each run; with --minutes, the first to run out", 1)
    jobs: int | None = setting(None, "runs at once, which share the cores equally (default: one a core)", 1, 1024)
    out: str = setting("runs/comparison", "the folder for the runs, the table, the curves and the figure")
    init: str | None = setting(
        None, "the policy from which timat-online starts (default: smac-base, on SMAC maps that it never saw)"
    )
    threshold: float | None = setting(
        None,
        f"the win rate, or else the return, to reach (default: {WIN_RATE}; {SPREAD_RETURN:g} on simple_spread; or else "
        f"{SHARE_OF_THE_WAY} of the way from the worst start to the best end)",
        least=-float("inf"),
    )
    episodes: int = setting(256, "fresh episodes in each evaluation", 1)
    evals: int = setting(20, "evaluations in a run, closer together at its start", 2, 10_000)
    deterministic: bool = setting(DETERMINISTIC, "evaluate every method with its likeliest actions")
    max_steps: int = setting(EnvSettings.max_steps, "in evaluation, an episode is cut off after this many steps", 1)
    team_reward: Literal["mean", "sum"] = setting(EnvSettings.team_reward, "how the agents' rewards make the team's")
    device: str = setting(TrainerSettings.device, "cpu, cuda or auto, for all methods")


class Request(NamedTuple):
    recipes: list[Recipe]
    methods: list[Method]
    seeds: list[int]
    options: Options


def parse(argv: Sequence[str] | None, description: str | None) -> Request:
    flags = {name: value for name, value in vars(_parser(description).parse_args(argv)).items() if value is not None}
    given = _from_file(flags) if "config" in flags else {}
    given |= flags | {"env_arg": given.get("env_arg", []) + flags.get("env_arg", [])}
    methods = methods_named(names_in(given, "methods") or list(TITLES))
    for table in (name for name in _TABLES if name in given):  # an algorithm's comes before its methods'
        named = {method.name for method in methods_named([table])}
        methods = [method.changed(given[table]) if method.name in named else method for method in methods]
    recipes = [Recipe.parse(name, given["env_arg"]) for name in dict.fromkeys(names_in(given, "env") or [USUAL_ENV])]
    usual = {} if "steps" in given else {"minutes": USUAL_MINUTES}
    return Request(recipes, methods, _seeds(given.get("seeds", USUAL_SEEDS)), Options.of(usual | Options.pick(given)))


def _parser(description: str | None) -> Parser:
    parser = Parser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument("--env", **several, help=f"any names that train takes (default: {USUAL_ENV})")
    names = ", ".join(method.name for method in METHODS)
    parser.add_argument("--methods", **several, help=f"{names}; or {', '.join(TITLES)} for both (default: all)")
    text = f"how many, counted from 0; or, given several numbers, the seeds themselves (default: {USUAL_SEEDS})"
    parser.add_argument("--seeds", **several, type=int, metavar="N", help=text)
    text = "a TOML file with any of these options, and with tables of settings such as [timat] or [mat-tuned]"
    parser.add_argument("--config", metavar="FILE", help=text)
    add_flags(parser, [Options], takes_env=True)
    return parser


def _from_file(flags: dict[str, Any]) -> dict[str, Any]:
    path = Path(flags["config"]).expanduser()
    keys = ["env", "env_arg", "methods", "seeds", *Options.names(), *_TABLES]
    training = {*HappoSettings.names(), *ModelSettings.names(), "algo"} - {*keys, "seed"}
    if path.is_file() and (misplaced := training & read_toml(path).keys()):
        raise UsageError(f"{path}: whose {min(misplaced)} is this? Put it under a method's table, such as [timat]")
    given = read_config(flags, keys, several_envs=True)
    return given | {name: table_in(given, name) for name in given.keys() & _TABLES}


def _seeds(given: Any) -> list[int]:
    numbers = [HappoSettings(seed=each).seed for each in (given if isinstance(given, list) else [given])]
    if len(numbers) > 1:
        return list(dict.fromkeys(numbers))
    if not (numbers and 1 <= numbers[0] <= _MOST_SEEDS):
        raise UsageError(f"one number of seeds says how many, from 1 to {_MOST_SEEDS:,}; it can't be {given}")
    return list(range(numbers[0]))
