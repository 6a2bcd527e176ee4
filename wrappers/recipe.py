"""An environment's name and arguments, to and from the `key=value` text of flags and files."""

import ast
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .errors import UsageError
from .toml_file import read_toml

_WORDS = {"true": True, "false": False, "none": None, "null": None}


class Recipe(NamedTuple):
    name: str
    args: dict[str, Any]

    @classmethod
    def parse(cls, name: str, written: Iterable[str]) -> "Recipe":
        """Each value is a Python literal if it reads as one, and otherwise text. The last of a key wins."""
        args = {}
        for text in written:
            key, equals, value = (part.strip() for part in text.partition("="))
            if not (equals and key.isidentifier()):
                raise UsageError(f"an environment argument is written key=value, as in N=5, not {text!r}")
            args[key] = _literal(value)
        return cls(name, args)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Recipe":
        return cls.parse(str(data["name"]), data["args"])

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "args": self.written_args()}

    def written_args(self) -> list[str]:
        return [f"{key}={value!r}" for key, value in self.args.items()]

    def is_literal(self) -> bool:
        """Whether the arguments survive being written down."""
        return self.parse(self.name, self.written_args()).written_args() == self.written_args()

    @property
    def is_smac(self) -> bool:
        return self.name.lower().startswith(("smac/", "smacsim/"))

    @property
    def is_simulated(self) -> bool:
        return self.name.lower().startswith("smacsim/")

    @property
    def scenario_file(self) -> Path | None:
        is_file = self.is_simulated and self.name.lower().endswith(".toml")
        return Path(self.name.partition("/")[2]).expanduser() if is_file else None

    def scenario_digest(self) -> int | None:
        """Of the scenario file, however it is laid out or saved."""
        file = self.scenario_file
        return zlib.crc32(json.dumps(read_toml(file), sort_keys=True).lower().encode()) if file else None

    def __str__(self) -> str:
        label = ["(simulator)"] if self.is_simulated else []
        return " ".join([self.name, *self.written_args(), *label])


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name)[-60:].strip("-.")


def is_import_path(name: str) -> bool:
    """Whether building `name` runs code of the name's own choosing."""
    if name.startswith("gym/"):
        return ":" in name
    return "/" not in name and ("." in name or ":" in name or name.isidentifier())


def refuse_stored_code(name: str) -> None:
    """A file that someone else made must not choose what code runs."""
    if is_import_path(name):
        raise UsageError(f"this run's environment is the Python code {name}: name it again to run it")


def _literal(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
