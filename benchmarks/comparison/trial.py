"""One method on one environment with one seed: all that decides its result, and the folder that keeps it."""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distributions
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pettingtimat
import pettingtimat.wrappers
from pettingtimat.atomic import write_atomically
from pettingtimat.loading import policy_file
from pettingtimat.train.budget import Budget
from pettingtimat.wrappers.driver import layers
from pettingtimat.wrappers.names import is_import_path
from pettingtimat.wrappers.recipe import Recipe, folder_name
from pettingtimat.wrappers.task import Task

from .methods import Method

_LIBRARIES = {
    "torch",
    "numpy",
    "numba",
    "pettingzoo",
    "gymnasium",
    "mpe2",
    "supersuit",
    "sb3_contrib",
    "stable_baselines3",
    "smac",
}
_TRAINING_CODE = ("maskable.py", "methods.py", "train.py")


class Point(NamedTuple):
    """One evaluation."""

    number: int  # evaluations with the same number and seed play the same episodes
    step: int
    seconds: float
    mean_return: float
    win_rate: float | None
    gigabytes: float  # the process's peak so far


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    method: Method
    settings: Mapping[str, Any]  # the method's, with the seed and the others that are common to all
    budget: Budget
    episodes: int
    evals: int
    cores: int
    jobs: int  # runs side by side share caches and memory bandwidth
    init: str | None
    sources: str  # a digest of the code and files that it reads
    out: Path

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def title(self) -> str:
        return f"{self.recipe}: {self.method.title}, seed {self.seed}"

    def description(self) -> str:
        env = {"env": self.recipe.name, "env_arg": sorted(self.recipe.written_args())}
        shared = {name: getattr(self, name) for name in ("episodes", "evals", "cores", "jobs", "sources")}
        known = {**env, "method": self.method.name, "settings": dict(self.settings), **self.budget.as_settings()}
        return json.dumps(known | shared, indent=1, sort_keys=True)

    @cached_property
    def folder(self) -> Path:
        """Any change of settings or code leads to another folder, so no result is taken for another's."""
        env = folder_name(self.recipe.name)
        return self.out / env / f"{self.method.name}-seed-{self.seed}-{_digest([self.description().encode()])}"

    def points(self) -> list[Point]:
        file = self.folder / "evaluations.json"
        return [Point(**point) for point in json.loads(file.read_bytes())] if file.exists() else []

    def keep(self, points: Iterable[Point]) -> None:
        write_atomically(self.folder / "evaluations.json", json.dumps([point._asdict() for point in points]).encode())

    def is_finished(self) -> bool:
        return any(point.number == self.evals for point in self.points())


def sources_of(task: Task, init: str | None) -> str:
    """Our code, the libraries' versions, the environment's own package or scenario, and the pre-trained weights."""
    assert task.recipe is not None
    name = task.recipe.name.removeprefix("gym/")
    modules = [type(layer).__module__ for layer in layers(task.sample)]
    modules += [name.partition(":")[0]] * is_import_path(task.recipe.name)
    packages = {module.partition(".")[0] for module in modules} - {"pettingtimat", *_LIBRARIES}
    files = [file for package in sorted(packages) for file in _files_of(sys.modules[package])]
    files += [task.recipe.scenario_file] if task.recipe.scenario_file else []
    files += [policy_file(init)] if init else []
    return _digest([_our_code(), *map(Path.read_bytes, files)])


def _files_of(module: ModuleType) -> list[Path]:
    if not hasattr(module, "__path__"):
        return [Path(file) for file in [getattr(module, "__file__", None)] if file]
    return sorted(file for root in module.__path__ for kind in ("*.py", "*.toml") for file in Path(root).rglob(kind))


@cache
def _our_code() -> bytes:
    files = {*_files_of(pettingtimat), *_files_of(pettingtimat.wrappers)}
    files |= {Path(__file__).with_name(name) for name in _TRAINING_CODE}
    installed = {each.name.lower().replace("-", "_"): each.version for each in distributions() if each.name}
    versions = [f"{name} {installed.get(name)}".encode() for name in _LIBRARIES]
    return _digest(sorted([*versions, *map(Path.read_bytes, files)])).encode()


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]
