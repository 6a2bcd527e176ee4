"""What both trainers need around their loss: the optimiser, the schedule, logging and resuming."""

import math
import numbers
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from ..policy import TIMAT
from ..seeds import derive_one
from ..settings import TrainerSettings
from ..wrappers.errors import UsageError
from .board import board, check_tensorboard
from .cpu import keep_freed_memory
from .folder import Row, RunFolder
from .optimiser import Optimiser
from .progress import ProgressBar

Chosen = TypeVar("Chosen", bound=TrainerSettings)


class Run(Generic[Chosen]):
    """`subject` names what is trained on, in the keys of a settings file."""

    bar: ProgressBar
    _saved_at: float
    _ticked_at: float

    def __init__(
        self,
        policy: TIMAT,
        kind: type[Chosen],
        given: Mapping[str, Any],
        subject: Mapping[str, Any],
        out: str | PathLike | None,
        resume: bool,
        progress: bool,
        callback: Callable[[Row], object] | None,
    ) -> None:
        if resume and out is None:
            raise UsageError("resume needs out, the folder of the run")
        self.policy, self.shows_progress, self.callback = policy, progress, callback
        self.folder = None if out is None else RunFolder(Path(out), resume)
        saved = self.folder.saved_settings() if self.folder else {}
        self.settings = kind.of(kind.pick(saved) | dict(given))
        if self.settings.tensorboard:
            check_tensorboard(out)
        self.identity = {**subject, **asdict(policy.settings)}
        if self.folder:
            self.folder.check_same(saved, self.identity, asdict(self.settings))
        self._saved_goal = saved.get("steps")
        self.init = saved.get("init") if saved else policy.loaded_from and str(policy.loaded_from)
        self.step, self.seconds, self.start, self.goal = 0, 0.0, 0, 0
        self.pace = 1.0  # the share of the scheduled learning rate that is used
        self.metrics: list[Row] = []

    def prepare(self, columns: tuple[str, ...], title: str) -> None:
        """Call once the policy has all its blocks. A resumed run gets its weights and counters back here."""
        self.columns, self.title = ("step", "seconds", "steps_per_second", "lr", *columns), title
        self.policy.to(_device(self.settings.device))
        self.optimiser = Optimiser(self.policy)
        checkpoint = self.folder and self.folder.read_checkpoint()
        if checkpoint:
            self._restore(*checkpoint)
        self.generator = torch.Generator().manual_seed(derive_one(self.settings.seed, "shuffling", self.step))

    @contextmanager
    def learning(self, steps: int) -> Iterator[None]:
        """Around a trainer's loop, which goes on while `unfinished`. It saves at the end, and on Ctrl-C."""
        if not (isinstance(steps, numbers.Real) and steps >= 1 and steps % 1 == 0):
            raise UsageError(f"steps must be a whole number of at least 1, not {steps!r}")
        self.start = self.step if self.goal else 0  # the first call counts the steps of a resumed run
        self.goal = self.start + int(steps)
        self.policy.loaded_from = None
        keep_freed_memory()
        if list(map(id, self.policy.parameters())) != list(map(id, self.optimiser.parameters.values())):
            raise UsageError("the policy's blocks have changed since this trainer was made: make the trainer last")
        recorded = self.goal if self.step < self.goal else self._saved_goal  # a finished run keeps its own
        record = {"init": self.init, **self.identity, "steps": recorded, **asdict(self.settings)}
        self._saved_at = self._ticked_at = time.perf_counter()
        self.bar = ProgressBar(self.title, self.step, self.goal, self.shows_progress)
        with self.folder.writing(record, self.columns, self.metrics) if self.folder else nullcontext():
            try:
                with self.bar, self._listening():
                    yield
            except KeyboardInterrupt:
                self._save()
                raise
            self._save()

    @contextmanager
    def _listening(self) -> Iterator[None]:
        folder = self.folder if self.settings.tensorboard else None
        with board(folder.path, self.step) if folder else nullcontext() as writer:
            self._listeners = [listener for listener in (writer, self.callback) if listener is not None]
            yield

    def unfinished(self) -> bool:
        """Also sets the learning rate for what comes next."""
        self.lr = self.settings.lr * self.share_left * self.pace
        return self.step < self.goal

    @property
    def share_left(self) -> float:
        return max(1 - self._share_done(), 0)

    def descend(self, loss: Tensor) -> None:
        self.optimiser.descend(loss, self.lr, self.settings.max_grad_norm)

    def advance(self, steps: int, evaluations: int) -> bool:
        """Count `steps`. Returns whether one of a run's evenly spread `evaluations` has come due."""
        before = self._share_done()
        self.step += steps
        return math.floor(min(self._share_done(), 1) * evaluations) > math.floor(before * evaluations)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time spent inside is not training time."""
        began = time.perf_counter()
        yield
        self._ticked_at += time.perf_counter() - began

    def log(self, figures: Row) -> None:
        now = time.perf_counter()
        elapsed, self._ticked_at = now - self._ticked_at, now
        self.seconds += elapsed
        speed = (self.step - (self.metrics[-1]["step"] or 0 if self.metrics else 0)) / elapsed
        figures = {"step": self.step, "seconds": self.seconds, "steps_per_second": speed, "lr": self.lr, **figures}
        row = {name: figures.get(name) for name in self.columns}
        self.metrics.append(row)
        self.bar.show(row)
        if self.folder:
            self.folder.append(row)
        if now - self._saved_at >= self.settings.save_seconds:
            self._save()
        with self.paused():
            for listener in self._listeners:
                listener(dict(row))

    def _share_done(self) -> float:
        return (self.step - self.start) / (self.goal - self.start)

    def _save(self) -> None:
        if self.folder is None:
            return
        tensors = self._weights() | self.optimiser.state()
        counters = {"step": self.step, "seconds": self.seconds, "pace": self.pace, "agents": self._agents()}
        self.folder.write_checkpoint(self.policy, tensors, counters)
        self.folder.draw(self.metrics, self.title)
        self._saved_at = time.perf_counter()

    def _agents(self) -> list:
        """Without `possible_agents` they are a sample, which need not be the same twice."""
        described = self.policy.described_roster
        return [] if described["room"] else described["agents"]

    def _weights(self) -> dict[str, Tensor]:
        return {f"policy/{name}": tensor for name, tensor in self.policy.state_dict().items()}

    def _restore(self, tensors: dict[str, Tensor], counters: dict[str, Any]) -> None:
        assert self.folder is not None
        live = self._weights() | self.optimiser.state()
        if {name: tensor.shape for name, tensor in live.items()} != {name: t.shape for name, t in tensors.items()}:
            raise UsageError(f"the run in {self.folder.path} trained another network: use its own, or another out")
        if counters["agents"] != self._agents():
            raise UsageError(f"the run in {self.folder.path} had other agents: use its environment, or another out")
        for name, tensor in live.items():
            tensor.copy_(tensors[name])
        self.step, self.seconds, self.pace = counters["step"], counters["seconds"], counters["pace"]
        self.metrics = self.folder.read_metrics(self.step)


def _device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"torch can't use the device {name!r} on this machine: cpu always works") from error
