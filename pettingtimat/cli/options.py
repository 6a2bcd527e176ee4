"""The flags that only the command line has."""

from dataclasses import dataclass
from typing import Literal

from ..settings import FINE_TUNING, Settings, setting


@dataclass(frozen=True)
class RunOptions(Settings):
    out: str | None = setting(None, "the run's folder (default: a new one under runs/)")
    resume: bool = setting(False, "go on from the checkpoint in --out, with the run's own settings")
    algo: Literal["timat", "mat", "mappo"] = setting(
        "timat", "the policy. To train, the baselines have their authors' settings in place of the defaults below"
    )
    init: str | None = setting(
        None,
        "start from this run folder, policy file or smac-base. To train, the defaults are then "
        + ", ".join(f"{name} {value}" for name, value in FINE_TUNING.items()),
    )
    minutes: float | None = setting(None, "training time of the whole run; with --steps, the first to run out ends it")


@dataclass(frozen=True)
class TrainOptions(RunOptions):
    steps: int = setting(1_000_000, "environment steps in the whole run; no limit with --minutes alone", 1)


@dataclass(frozen=True)
class PretrainOptions(RunOptions):
    steps: int = setting(2_000, "gradient steps in the whole run; no limit with --minutes alone", 1)


@dataclass(frozen=True)
class EvalOptions(Settings):
    json: bool = setting(False, "print the result as JSON")


@dataclass(frozen=True)
class WatchOptions(Settings):
    gif: str = setting("watch.gif", "the file to write")
    max_steps: int = setting(500, "the episode is cut off after this many steps", 1, 5000)


@dataclass(frozen=True)
class CollectOptions(Settings):
    out: str | None = setting(None, "the dataset's file, such as 3m.h5")
    resume: bool = setting(False, "keep the episodes that --out has, and add to them")


@dataclass(frozen=True)
class InfoOptions(EvalOptions):
    map: str | None = setting(None, "as for pretrain")
