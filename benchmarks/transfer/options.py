"""From flags, a `--config` file and `suites.toml` to the experiments to run."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pettingtimat.cli.arguments import Parser, add_flags, names_in, read_config, table_in
from pettingtimat.settings import (
    DETERMINISTIC,
    CollectSettings,
    HappoSettings,
    ModelSettings,
    OfflineSettings,
    Settings,
    setting,
)
from pettingtimat.train.budget import Budget
from pettingtimat.wrappers.errors import UsageError, unknown
from pettingtimat.wrappers.names import make
from pettingtimat.wrappers.toml_file import read_toml

_SUITES = Path(__file__).with_name("suites.toml")
_STAGES: dict[str, list[type[Settings]]] = {
    "teacher": [ModelSettings, HappoSettings],
    "collect": [CollectSettings],
    "pretrain": [ModelSettings, OfflineSettings],
}
_LISTS = {
    "suite": "table-1 or marine-hard (default: both)",
    "sources": "maps to train on",
    "unseen": "maps to test on",
}


@dataclass(frozen=True)
class Options(Settings):
    family: Literal["smacsim", "smac"] = setting("smacsim", "where maps named without one are played; smac is the game")
    seeds: int = setting(3, "pre-training seeds", 1, 100)
    episodes: int = setting(256, "fresh episodes in each evaluation", 1)
    deterministic: bool = setting(DETERMINISTIC, "evaluate with the likeliest actions")
    ablate: bool = setting(True, "also pre-train with a context of 1, which leaves the Obs Block no history")
    jobs: int | None = setting(None, "stages at once (default: one a core; 1 for the game)", 1, 1024)
    out: str = setting("runs/transfer", "the folder for the teachers, datasets, policies and results.md")


class Suite(NamedTuple):
    title: str
    sources: list[str]
    unseen: list[str]
    stages: dict[str, dict[str, Any]]  # the settings of each
    published: dict[str, Any] | None  # only where the sources are the published ones


def parse(argv: Sequence[str] | None, description: str | None) -> tuple[list[Suite], Options]:
    parser = Parser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)
    for name, text in _LISTS.items():
        parser.add_argument(f"--{name}", nargs="+", action="extend", metavar="NAME", help=text)
    text = "a TOML file with any of these options, and with settings under [teacher], [collect] and [pretrain]"
    parser.add_argument("--config", metavar="FILE", help=text)
    add_flags(parser, [Options], takes_env=False)
    flags = {name: value for name, value in vars(parser.parse_args(argv)).items() if value is not None}
    keys = [*_LISTS, *_STAGES, *Options.names()]
    given = read_config(flags, keys) | flags
    options, known = (
        Options.of(Options.pick(given)),
        {key.replace("_", "-"): each for key, each in read_toml(_SUITES).items()},
    )
    wanted = _names(given, "suite") or list(known)[: 1 if given.keys() & {"sources", "unseen"} else None]
    for name in wanted:
        if name not in known:
            raise unknown("suite", name, known)
    return [_suite(known[name], given, options.family) for name in wanted], options


def _suite(usual: dict[str, Any], given: dict[str, Any], family: str) -> Suite:
    sources, unseen = (
        [name if "/" in name else f"{family}/{name}" for name in _names(given, key) or usual[key]]
        for key in ("sources", "unseen")
    )
    for name in (*sources, *unseen):
        make(name).close()  # a wrong name shouldn't wait for the teachers
    if both := {bare(name).lower() for name in sources} & {bare(name).lower() for name in unseen}:
        raise UsageError(f"{min(both)} is among the sources, so it is not unseen: give --unseen without it")
    stages = {stage: _stage(stage, usual[stage], given) for stage in _STAGES}
    if sorted(map(bare, sources)) != sorted(usual["sources"]):
        return Suite("Your own maps", sources, unseen, stages, None)
    return Suite(usual["title"], sources, unseen, stages, usual["published"])


def _stage(stage: str, usual: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    chosen = usual | table_in(given, stage)
    names = [name for kind in _STAGES[stage] for name in kind.names()] + ["steps"] * ("steps" in usual)
    if foreign := chosen.keys() - names:
        raise unknown(f"setting under [{stage}]", min(foreign), names)
    if stage == "pretrain" and "seed" in chosen:
        raise UsageError("pre-training has several seeds: give their number as seeds, outside [pretrain]")
    for kind in _STAGES[stage]:
        kind.of(kind.pick(chosen))
    if "steps" in chosen:
        Budget.of(chosen["steps"], None, 0, 0)
    return chosen


def _names(given: dict[str, Any], key: str) -> list[str]:
    return list(dict.fromkeys(names_in(given, key)))


def bare(name: str) -> str:
    return name.partition("/")[2]
