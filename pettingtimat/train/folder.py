"""A run's folder: its settings, metrics, curve, policies and what resuming needs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w
from torch import Tensor

from ..atomic import clear_partials, locked, naming, write_atomically
from ..policy import POLICY_FILE, Policy
from ..settings import SETTINGS_FILE
from ..storage import read_tensors, write_tensors
from ..wrappers.errors import UsageError
from ..wrappers.toml_file import read_toml
from .metrics import METRICS_FILE, Metrics, Row, as_line

BEST_FILE, CURVE_FILE, RESUME_FILE = "best.safetensors", "curve.png", "resume.safetensors"
_WEIGHTS = (RESUME_FILE, POLICY_FILE, BEST_FILE)
_FILES = (*_WEIGHTS, SETTINGS_FILE, METRICS_FILE, CURVE_FILE)
_LOCK_FILE = ".lock"


class RunFolder:
    """Nothing is written before `writing`, and an earlier run is never replaced."""

    def __init__(self, path: Path, resume: bool) -> None:
        self.path = path = path.expanduser()
        if path.exists() and not path.is_dir():
            raise UsageError(f"{path} is a file: out names a folder")
        self.checkpoint: tuple[dict[str, Tensor], dict[str, Any]] | None = None  # the one to resume from
        self.saved_settings: dict[str, Any] = {}
        self.best: list[float] = []  # the merit of the best policy
        self._known_checkpoint = self._checkpoint_stamp()
        found = {name for name in _FILES if (path / name).exists()}
        # A run of ours that ended before its first checkpoint has nothing to keep.
        if not found or ((path / _LOCK_FILE).exists() and found.isdisjoint(_WEIGHTS)):
            return
        if found.isdisjoint(_WEIGHTS):
            raise UsageError(f"a run would replace {path / min(found)}: move that away, or choose another --out")
        if not resume:
            raise UsageError(f"{path} already holds a run: add --resume to go on with it, or choose another --out")
        # The best policy may come before the first checkpoint, but the last one never does.
        if SETTINGS_FILE not in found or not (RESUME_FILE in found or found.intersection(_WEIGHTS) == {BEST_FILE}):
            raise UsageError(f"{path} can't be resumed without its {SETTINGS_FILE} and {RESUME_FILE}: {self.way_out}")
        if RESUME_FILE in found:
            self.checkpoint = read_tensors(path / RESUME_FILE, self.way_out)
        self.saved_settings = read_toml(path / SETTINGS_FILE)
        if BEST_FILE in found:
            self.best = read_tensors(path / BEST_FILE, "move it away")[1].get("merit", [])

    @property
    def way_out(self) -> str:
        return f"start from its policy with --init {self.path} and another --out"

    @contextmanager
    def writing(self, settings: Mapping[str, Any], metrics: Metrics) -> Iterator[None]:
        """Hold the folder against other trainers."""
        taken = UsageError(f"another trainer is using {self.path}, or has since this one began: choose another --out")
        with locked(self.path / _LOCK_FILE, taken):
            if self._checkpoint_stamp() != self._known_checkpoint:
                raise taken
            for name in _FILES:
                clear_partials(self.path / name)
            given = {name: value for name, value in settings.items() if value is not None}
            write_atomically(self.path / SETTINGS_FILE, tomli_w.dumps(given).encode())
            write_atomically(self.path / METRICS_FILE, metrics.as_csv())
            yield

    def _checkpoint_stamp(self) -> int | None:
        file = self.path / RESUME_FILE
        return file.stat().st_mtime_ns if file.exists() else None

    def append(self, row: Row) -> None:
        file = self.path / METRICS_FILE
        size = file.stat().st_size
        try:
            with naming(file), file.open("ab") as lines:
                lines.write(as_line(row))
        except OSError:
            os.truncate(file, size)  # a full disk takes part of a row
            raise

    def write_checkpoint(self, policy: Policy, tensors: Mapping[str, Tensor], counters: Mapping[str, Any]) -> None:
        with (self.path / METRICS_FILE).open("ab") as lines:
            os.fsync(lines.fileno())  # after a power cut, no checkpoint is ahead of its rows
        # The resume file has its own copy of the weights, so a crash between the two writes mismatches nothing.
        write_tensors(self.path / RESUME_FILE, tensors, counters)
        self._known_checkpoint = self._checkpoint_stamp()
        policy.save(self.path / POLICY_FILE)

    def write_best(self, policy: Policy, merit: list[float], step: int) -> None:
        write_tensors(self.path / BEST_FILE, policy.state_dict(), policy.describe() | {"merit": merit, "step": step})
        self.best = merit

    def draw(self, metrics: Metrics, title: str) -> None:
        from .curve import draw_curve  # matplotlib is slow to import, and the first step shouldn't wait for it

        write_atomically(self.path / CURVE_FILE, draw_curve(metrics.series(), title))
