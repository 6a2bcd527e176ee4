"""Flags, made from the settings classes, and their merging with a `--config` file."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from ..settings import (
    SETTINGS_FILE,
    CollectSettings,
    EvalSettings,
    HappoSettings,
    ModelSettings,
    OfflineSettings,
    PlaySettings,
    Settings,
    TeamSettings,
    kind_of,
)
from ..wrappers.errors import UsageError, unknown
from ..wrappers.recipe import refuse_stored_code
from ..wrappers.toml_file import read_toml
from .options import CollectOptions, EvalOptions, InfoOptions, PretrainOptions, TrainOptions, WatchOptions

_POLICY = "policy", None, "a run folder, a .safetensors file or smac-base"
_PLAYER = "policy", None, "a run folder, a .safetensors file, smac-base or random"
_PATHS = "files", "+", "datasets, folders of them, or policies"
_ENV = "env", "?", "an environment, such as smacsim/3m or mpe/simple_spread-v4"
_ENVS = "env", "*", "an environment, such as smacsim/3m or mpe/simple_spread-v4; or several, for one policy on all"
_OWN_ENV = "env", "?", "an environment (default: the one that the policy was trained on)"
_FILES = "files", "*", "datasets or folders of them: ours, pymarl's, OG-MARL's or MADiff's"
_TEXT = "text", "?", "list only the names that contain this"
COMMANDS: dict[str, tuple[str, list[tuple[str, str | None, str]], list[type[Settings]]]] = {
    "train": ("train online with HAPPO", [_ENVS], [TrainOptions, ModelSettings, HappoSettings]),
    "pretrain": ("train offline on recorded episodes", [_FILES], [PretrainOptions, ModelSettings, OfflineSettings]),
    "eval": ("measure a policy's return and win rate", [_POLICY, _OWN_ENV], [EvalOptions, EvalSettings]),
    "watch": ("draw one episode as a GIF", [_POLICY, _OWN_ENV], [WatchOptions, PlaySettings]),
    "collect": ("record episodes for pretrain", [_PLAYER, _OWN_ENV], [CollectOptions, CollectSettings]),
    "info": ("describe a dataset or a policy", [_PATHS], [InfoOptions]),
    "envs": ("list the environments that can be named", [_TEXT], []),
    "check": ("show what training would find in an environment, and what is wrong with it", [_ENV], [TeamSettings]),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parse(argv: Sequence[str] | None) -> tuple[str, dict[str, Any]]:
    """The command, and only the options that the user gave, by flag or by file."""
    root = Parser(prog="pettingtimat", description="TIMAT team policies for PettingZoo and SMAC.")
    commands = root.add_subparsers(dest="command", required=True, metavar="{" + ",".join(COMMANDS) + "}")
    for name, (summary, _, _) in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    chosen, rest = root.parse_known_args(argv)
    _, positionals, classes = COMMANDS[chosen.command]
    keys = [name for name, _, _ in positionals] + [name for kind in classes for name in kind.names()]
    keys += ["env_arg"] * ("env" in keys)
    namespace, extra = _command_parser(chosen.command, "env_arg" in keys).parse_known_intermixed_args(rest)
    if extra and extra[0].startswith("-"):
        raise unknown("option", extra[0].partition("=")[0], map(_flag, [*keys[len(positionals) :], "config"]))
    if extra:
        raise UsageError(f"unexpected argument {extra[0]!r} (see pettingtimat {chosen.command} --help)")
    flags = {name: value for name, value in vars(namespace).items() if value not in (None, [])}
    options = read_config(flags, keys, _ENVS in positionals)
    if "algo" in flags and options.get("algo", flags["algo"]) != flags["algo"]:
        raise UsageError(
            f"the --config file holds settings for {options['algo']}: leave out --algo, or the file's algo"
        )
    if "env_arg" in flags:
        flags["env_arg"] = options.get("env_arg", []) + flags["env_arg"]
    options |= flags
    for kind in classes:
        kind.of(kind.pick(options))
    return chosen.command, options


def _command_parser(command: str, takes_env: bool) -> Parser:
    summary, positionals, classes = COMMANDS[command]
    parser = Parser(prog=f"pettingtimat {command}", description=summary, allow_abbrev=False)
    for name, count, text in positionals:
        parser.add_argument(name, nargs=count, help=text)
    parser.add_argument("--config", metavar="FILE", help="a TOML file with any of these settings; flags win")
    add_flags(parser, classes, takes_env)
    return parser


def add_flags(parser: Parser, classes: Sequence[type[Settings]], takes_env: bool) -> None:
    if takes_env:
        text = "an argument of the environment, such as N=5 or flat=True; repeat it for more"
        parser.add_argument("--env-arg", action="append", metavar="KEY=VALUE", help=text)
    for entry in (entry for kind in classes for entry in fields(kind)):
        kind, choices = kind_of(entry)
        text = entry.metadata["help"] + ("" if entry.default is None else f" (default: {entry.default})")
        if kind is bool:
            parser.add_argument(_flag(entry.name), action=argparse.BooleanOptionalAction, help=text)
        else:
            shown = "|".join(choices) or {int: "N", float: "X", str: "TEXT"}[kind]
            parser.add_argument(_flag(entry.name), type=str if kind is str else number, metavar=shown, help=text)


def number(text: str) -> float:
    """Whole numbers stay exact, and 2e6 is as good as 2000000."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_config(flags: dict[str, Any], keys: Sequence[str], several_envs: bool = False) -> dict[str, Any]:
    """The options in the `config` file, if there is one, which is taken out of `flags`."""
    if "config" not in flags:
        return {}
    path = Path(flags.pop("config")).expanduser()
    if not path.is_file():
        raise UsageError(f"no file at {path}: --config takes a TOML file, such as a run's settings.toml")
    options = read_toml(path)
    if isinstance(options.get("env_arg"), dict):
        options["env_arg"] = [f"{key}={value!r}" for key, value in options["env_arg"].items()]
    for key, value in options.items():
        if key not in keys:
            raise unknown(f"key in {path}", key, keys)
        if key == "env" and not (isinstance(value, str) or (several_envs and _is_texts(value))):
            raise UsageError(f'{path}: env is a name, as in env = "smacsim/3m", not {value!r}')
        if key in ("env_arg", "files") and not _is_texts(value):
            raise UsageError(f'{path}: {key} is a list of text, as in {key} = ["...", "..."], not {value!r}')
    if path.name.lower() == SETTINGS_FILE and "env" not in flags:  # a run's own, and perhaps a stranger's
        for name in names_in(options, "env"):
            refuse_stored_code(name)
    return options


def names_in(options: Mapping[str, Any], key: str) -> list[str]:
    """One name, or a list of them."""
    names = options.get(key, [])
    if not (isinstance(names, str) or _is_texts(names)):
        raise UsageError(f"{key} is a name or a list of names, not {names!r}")
    return [names] if isinstance(names, str) else names


def table_in(options: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(table := options.get(key, {}), dict):
        raise UsageError(f"{key} is a table of settings, which begins with the line [{key}]")
    return {name.replace("-", "_"): value for name, value in table.items()}


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)
