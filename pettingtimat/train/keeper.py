"""When a run is saved, and how it is taken up again. Only the first rank has the folder."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from .. import ranks
from ..interrupts import uninterrupted, winding_up
from ..policy import Policy
from ..wrappers.errors import UsageError
from ..wrappers.watchdog import watching
from .folder import RunFolder
from .metrics import Metrics, Row, merit, read_metrics
from .optimiser import Optimiser
from .resuming import check_checkpoint, check_settings, report_changes

_OF_ONE_RANK = ("files", "threads", "device")  # these may differ between machines


class Standing(NamedTuple):
    step: int = 0
    seconds: float = 0.0
    pace: float = 1.0


class Keeper:
    """Without `out`, it keeps only the metrics."""

    def __init__(self, policy: Policy, out: str | PathLike | None, resume: bool) -> None:
        if resume and out is None:
            raise UsageError("resume needs out, the folder of the run")
        self.policy = policy
        self.folder: RunFolder | None = None
        self.saved_settings = ranks.from_first(lambda: self._open(out, resume))
        self._init = self.saved_settings.get("init") if self.saved_settings else policy.loaded_from
        self._saved_step, self._has_begun = 0, False

    def identify(self, identity: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        """`identity` is what a resumed run can't change."""
        self._identity, self._settings = identity, settings
        first, *others = ranks.gathered({**identity, **settings})
        for name in first.keys() - _OF_ONE_RANK:
            if any(other.get(name) != first[name] for other in others):
                raise UsageError(f"the ranks were given different values of {name}: start them all with one command")
        ranks.from_first(lambda: check_settings(self.folder, identity, settings) if self.folder else None)

    def take_charge(self, optimiser: Optimiser, metrics: Metrics, title: str, contents: Mapping[str, Any]) -> Standing:
        """A resumed run's weights, optimiser and rows are put back."""
        self._optimiser, self._metrics, self._title = optimiser, metrics, title
        roster, folder, live = self.policy.described_roster, self.folder, self._tensors()
        # Without `possible_agents` they are a sample, which need not be the same twice.
        self._marks = {"agents": [] if roster["room"] else roster["agents"], **contents}
        ranks.from_first(lambda: check_checkpoint(folder, live, self._marks) if folder else None)
        if not (checkpoint := ranks.from_first(lambda: folder and folder.checkpoint)):
            return Standing()
        tensors, counters = checkpoint
        for name, tensor in live.items():
            tensor.copy_(tensors[name])
        standing = Standing(*(counters[name] for name in Standing._fields))
        self._saved_step = standing.step
        rows = read_metrics(folder.path, standing.step, metrics.columns) if folder else ()
        for row in ranks.from_first(lambda: list(rows)):
            metrics.add(row)
        return standing

    @contextmanager
    def writing(self, limits: Mapping[str, Any] | None) -> Iterator[None]:
        """A finished run has no `limits`, and keeps the settings that it was trained with."""
        record = self.saved_settings
        if limits:
            record = {"init": self._init, **self._identity, **limits, **self._settings}
        with self.folder.writing(record, self._metrics) if self.folder else nullcontext():
            if self.folder and limits and not self._has_begun:
                report_changes(self.saved_settings, {**limits, **self._settings})
            self._saved_at, self._has_begun = time.perf_counter(), True
            yield

    @contextmanager
    def saving(self, standing: Callable[[], Standing]) -> Iterator[None]:
        """At the end, after any failure or signal, and before the process is ended for a hang."""
        try:
            with watching(last_word=lambda: self._save(standing())):
                yield
        except BaseException as error:
            if self.folder and standing().step:
                with winding_up():
                    error.add_note(self._rescue(self.folder, standing(), error))
            raise
        self._save(standing())

    def add(self, figures: Row) -> Row:
        with uninterrupted():
            row = self._metrics.add(figures)
            if self.folder:
                self.folder.append(row)
        return row

    def keep_if_best(self, row: Row, step: int) -> None:
        if self.folder and (earned := merit(row)) and earned >= self.folder.best:
            with uninterrupted():
                self.folder.write_best(self.policy, earned, step)

    def save_every(self, seconds: float, standing: Standing) -> None:
        if self.folder and time.perf_counter() - self._saved_at >= seconds:
            self._save(standing)
            gc.collect()  # a plot is megabytes of reference cycles, and Python would let dozens pile up

    def _save(self, standing: Standing) -> None:
        if self.folder:
            with uninterrupted():
                self.folder.write_checkpoint(self.policy, self._tensors(), standing._asdict() | self._marks)
                self._saved_step = standing.step
                self.folder.draw(self._metrics, self._title)
            self._saved_at = time.perf_counter()

    def _rescue(self, folder: RunFolder, standing: Standing, cause: BaseException) -> str:
        """Save, and say how things stand. A second failure must not hide the first."""
        trouble = ""
        try:
            self._save(standing)
        except (OSError, FloatingPointError, RuntimeError) as error:
            trouble = f"Saving failed too ({error}). " * (str(error) != str(cause))
        if not self._saved_step:
            return f"{trouble}The run has no checkpoint."
        return f"{trouble}The run is saved at step {self._saved_step:,} in {folder.path}: --resume goes on from there."

    def _tensors(self) -> dict[str, Tensor]:
        """The live ones."""
        return {f"policy/{name}": tensor for name, tensor in self.policy.state_dict().items()} | self._optimiser.state()

    def _open(self, out: str | PathLike | None, resume: bool) -> dict[str, Any]:
        self.folder = None if out is None else RunFolder(Path(out), resume)
        return self.folder.saved_settings if self.folder else {}
