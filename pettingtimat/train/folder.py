"""A run's folder: its settings, metrics, curve, policy and what resuming needs."""

import csv
import io
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from torch import Tensor

from ..atomic import write_atomically
from ..policy import POLICY_FILE, Policy
from ..storage import read_tensors, write_tensors
from ..wrappers.errors import UsageError
from ..wrappers.toml_file import read_toml

Row = dict[str, float | None]
SETTINGS_FILE = "settings.toml"
METRICS_FILE, CURVE_FILE, RESUME_FILE = "metrics.csv", "curve.png", "resume.safetensors"
_LOCK_FILE = ".lock"
_SUBJECT = ("env", "env_arg", "files")
_SPLIT = ("seed", "held_out", "best")  # offline, these decide which episodes were never trained on


class RunFolder:
    """Nothing is written before `writing`, and an earlier run is never replaced."""

    def __init__(self, path: Path, resume: bool) -> None:
        self.path = path = path.expanduser()
        if path.exists() and not path.is_dir():
            raise UsageError(f"{path} is a file: out names a folder")
        self._known_checkpoint = self._checkpoint_stamp()
        found = [name for name in (POLICY_FILE, RESUME_FILE, SETTINGS_FILE, METRICS_FILE) if (path / name).exists()]
        # A run of ours that failed before its first checkpoint has nothing to keep.
        if (path / _LOCK_FILE).exists() and POLICY_FILE not in found and RESUME_FILE not in found:
            self._is_new = True
            return
        self._is_new = not found
        if found and not resume:
            raise UsageError(f"{path} already holds a run: add --resume to go on with it, or choose another --out")
        if found and (SETTINGS_FILE not in found or RESUME_FILE not in found):
            raise UsageError(
                f"{path} can't be resumed without its {SETTINGS_FILE} and {RESUME_FILE}: "
                f"start from its policy with --init {path} and another --out"
            )

    def saved_settings(self) -> dict[str, Any]:
        return {} if self._is_new else read_toml(self.path / SETTINGS_FILE)

    def check_same(self, saved: Mapping[str, Any], identity: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        """A resumed run keeps its subject and its network. Other changes are applied, and reported."""
        if not saved:
            return
        identity = {**identity, **{name: settings[name] for name in _SPLIT if "files" in saved and name in settings}}
        identity["teams"] = settings.get("teams")
        for name in (*_SUBJECT, *identity):
            if saved.get(name) != identity.get(name):
                raise UsageError(
                    f"the run in {self.path} has {name} = {saved.get(name)!r}, not {identity.get(name)!r}: "
                    f"resume it as it is, or start from its policy with --init {self.path} and another --out"
                )
        for name, value in settings.items():
            if saved.get(name) != value:
                print(f"resuming with {name} = {value!r} in place of {saved.get(name)!r}", file=sys.stderr)

    @contextmanager
    def writing(self, settings: Mapping[str, Any], columns: Iterable[str], rows: list[Row]) -> Iterator[None]:
        """Hold the folder against other trainers. The lock dies with its process."""
        self.path.mkdir(parents=True, exist_ok=True)
        taken = UsageError(f"another trainer is using {self.path}, or has since this one began: choose another --out")
        try:
            lock = FileLock(self.path / _LOCK_FILE).acquire(timeout=0)
        except Timeout:
            raise taken from None
        with lock:
            if self._checkpoint_stamp() != self._known_checkpoint:
                raise taken
            given = {name: value for name, value in settings.items() if value is not None}
            write_atomically(self.path / SETTINGS_FILE, tomli_w.dumps(given).encode())
            write_atomically(self.path / METRICS_FILE, _lines([columns, *map(_cells, rows)]))
            yield

    def _checkpoint_stamp(self) -> int | None:
        file = self.path / RESUME_FILE
        return file.stat().st_mtime_ns if file.exists() else None

    def append(self, row: Row) -> None:
        with (self.path / METRICS_FILE).open("ab") as file:
            file.write(_lines([_cells(row)]))

    def write_checkpoint(self, policy: Policy, tensors: Mapping[str, Tensor], counters: Mapping[str, Any]) -> None:
        # The resume file has its own copy of the weights, so a crash between the two writes mismatches nothing.
        write_tensors(self.path / RESUME_FILE, tensors, counters)
        self._known_checkpoint = self._checkpoint_stamp()
        policy.save(self.path / POLICY_FILE)

    def read_checkpoint(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        file = self.path / RESUME_FILE
        return read_tensors(file) if file.exists() else None

    def draw(self, rows: list[Row], title: str) -> None:
        from .curve import draw_curve  # matplotlib is slow to import, and the first step shouldn't wait for it

        write_atomically(self.path / CURVE_FILE, draw_curve(rows, title))


def read_metrics(folder: Path, step: float = math.inf) -> list[Row]:
    """The rows up to `step`. Later ones were logged after the checkpoint, and may be torn."""
    file = folder / METRICS_FILE
    text = file.read_text(encoding="utf-8-sig") if file.exists() else ""
    rows: list[Row] = []
    try:
        for cells in csv.DictReader(io.StringIO(text)):
            if int(cells["step"]) > step or None in cells.values():
                break
            rows.append({name: float(cell) if cell else None for name, cell in cells.items()})
    except (KeyError, ValueError, TypeError) as error:
        raise UsageError(f"{file} has been changed and can't be read: restore it, or move it away") from error
    return rows


def _cells(row: Row) -> list[str]:
    return ["" if value is None else str(int(value)) if value % 1 == 0 else f"{value:.6g}" for value in row.values()]


def _lines(rows: Iterable[Iterable[str]]) -> bytes:
    return "".join(",".join(cells) + "\n" for cells in rows).encode()
