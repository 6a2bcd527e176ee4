"""What both trainers need around their loss: the optimiser, the schedule, logging and resuming."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from .. import ranks
from ..policy import Policy
from ..seeds import derive
from ..settings import TrainerSettings
from ..sources import Source
from ..wrappers.errors import UsageError
from .board import board, check_tensorboard
from .budget import Budget
from .cpu import keep_freed_memory, side_by_side, usual_threads
from .devices import device_named, has_fast_bf16
from .folder import Row, RunFolder, read_metrics
from .optimiser import Optimiser
from .progress import ProgressBar

Chosen = TypeVar("Chosen", bound=TrainerSettings)
Part = TypeVar("Part")


class Run(Generic[Chosen]):
    """Settings are those `given`, or else a resumed run's own, or else the `usual` ones.

    `subject` names what is trained on, in the keys of a settings file.
    """

    bar: ProgressBar
    budget: Budget
    _saved_at: float
    _ticked_at: float
    _logged_seconds: float

    def __init__(
        self,
        policy: Policy,
        kind: type[Chosen],
        usual: Mapping[str, Any],
        given: Mapping[str, Any],
        subject: Mapping[str, Any],
        out: str | PathLike | None,
        resume: bool,
        progress: bool,
        callback: Callable[[Row], object] | None,
    ) -> None:
        if resume and out is None:
            raise UsageError("resume needs out, the folder of the run")
        first = ranks.rank() == 0  # it alone reads and writes the folder, and reports
        self.policy, self.shows_progress, self.callback = policy, progress and first, callback if first else None
        self.folder: RunFolder | None = None
        self._out = out
        saved = ranks.from_first(lambda: self._open(out, resume))
        self.settings = kind.of(dict(usual) | kind.pick(saved) | dict(given))
        if self.settings.tensorboard:
            check_tensorboard(out)
        self.identity = {**subject, "algo": policy.algo, **asdict(policy.settings)}
        ranks.from_first(
            lambda: self.folder.check_same(saved, self.identity, asdict(self.settings)) if self.folder else None
        )
        self._saved_budget = {name: saved.get(name) for name in ("steps", "minutes")}
        self.init = saved.get("init") if saved else policy.loaded_from
        self.step, self.seconds, self._has_learned = 0, 0.0, False
        self.pace = 1.0  # the share of the scheduled learning rate that is used
        self.metrics: list[Row] = []

    def prepare(self, columns: tuple[str, ...], title: str, sources: Sequence[Source]) -> None:
        """Call once the policy has all its blocks. A resumed run gets its weights and counters back here."""
        self.columns, self.title = ("step", "seconds", "steps_per_second", "lr", *columns), title
        self._origins = [source.origin for source in sources]
        device = device_named(self.settings.device)
        self.policy.to(device)
        # Acting is in float32, and a narrow Gaussian would take bfloat16's rounding for a step that went too far.
        suits_bf16 = has_fast_bf16(device) and not self.policy.features.controls
        self._bf16 = suits_bf16 if self.settings.bf16 is None else self.settings.bf16
        self.threads = (self.settings.threads or usual_threads()) if device.type == "cpu" else 1
        self.optimiser = Optimiser(self.policy, self.settings.optimiser == "muon", self.threads)
        if checkpoint := ranks.from_first(lambda: self.folder and self.folder.read_checkpoint()):
            self._restore(*checkpoint)
        self.rng = np.random.default_rng(
            derive(self.settings.seed, "shuffling", self.step, ranks.count())[ranks.rank()]
        )

    @contextmanager
    def learning(self, steps: int | None, minutes: float | None) -> Iterator[None]:
        """Around a trainer's loop, which goes on while `unfinished`. It saves at the end, and on Ctrl-C."""
        self.seconds = ranks.from_first(lambda: self.seconds)
        first = (self.step, self.seconds) if self._has_learned else (0, 0.0)  # a resumed run's count toward it
        self.budget, self._has_learned = Budget.of(steps, minutes, *first), True
        self.policy.loaded_from = None
        self.policy.trained_on = list(dict.fromkeys([*self.policy.trained_on, *self._origins]))
        keep_freed_memory()
        if set(self.policy.parameters()) != set(self.optimiser.parameters):
            raise UsageError("the policy's blocks have changed since this trainer was made: make the trainer last")
        if ranks.count() > 1:
            weights = {name: tensor.cpu() for name, tensor in self.policy.state_dict().items()}
            self.policy.load_state_dict(ranks.from_first(lambda: weights))
        limits = self.budget.as_settings() if self.share_left else self._saved_budget  # a finished run keeps its own
        record = {"init": self.init, **self.identity, **limits, **asdict(self.settings)}
        self._saved_at = self._ticked_at = time.perf_counter()
        self._logged_seconds = self.seconds
        title = f"{self.title}: from step {self.step:,} to {self.budget}"
        self.bar = ProgressBar(title, 1 - self.share_left, self.shows_progress)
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
        self.lr = self.settings.lr * (self.share_left if self.settings.lr_decay else 1) * self.pace
        return self.share_left > 0

    @property
    def share_left(self) -> float:
        return 1 - self._share_done()

    def gradient(
        self, loss_of: Callable[[Part], tuple[Tensor, Tensor]], parts: Sequence[Part], only: list[Tensor] | None = None
    ) -> tuple[Tensor, list[float]]:
        """`loss_of` gives a part's loss and figures. They are summed over the parts, and averaged over the ranks."""

        def of_part(part: Part) -> Tensor:
            with torch.autocast(self.policy.device.type, torch.bfloat16) if self._bf16 else nullcontext():
                loss, figures = loss_of(part)
            return torch.cat([self.optimiser.gradient(loss, only), figures.detach()])

        total = ranks.averaged(reduce(Tensor.add_, side_by_side(of_part, parts, self.threads)))
        return total[: len(self.optimiser.means)], total[len(self.optimiser.means) :].tolist()

    def descend(self, gradient: Tensor) -> None:
        self.optimiser.descend(gradient, self.lr, self.settings.max_grad_norm)

    def advance(self, steps: int, evaluations: int) -> bool:
        """Count `steps`. Returns whether one of a run's evenly spread `evaluations` has come due."""
        before = self._share_done()
        self.step += steps
        now = time.perf_counter()
        self.seconds, self._ticked_at = self.seconds + now - self._ticked_at, now
        if self.budget.minutes:  # all ranks must keep one schedule, and stop together
            self.seconds = ranks.from_first(lambda: self.seconds)
        return math.floor(self._share_done() * evaluations) > math.floor(before * evaluations)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time spent inside is not training time."""
        began = time.perf_counter()
        yield
        self._ticked_at += time.perf_counter() - began

    def log(self, figures: Row) -> None:
        last = self.metrics[-1] if self.metrics else {}
        speed = (self.step - (last.get("step") or 0)) / (self.seconds - self._logged_seconds)
        self._logged_seconds = self.seconds
        figures = {"step": self.step, "seconds": self.seconds, "steps_per_second": speed, "lr": self.lr, **figures}
        row = {name: figures.get(name) for name in self.columns}
        self.metrics.append(row)
        self.bar.show(row, self._share_done())
        if self.folder:
            self.folder.append(row)
        if time.perf_counter() - self._saved_at >= self.settings.save_seconds:
            self._save()
        with self.paused():
            for listener in self._listeners:
                listener(dict(row))

    def _open(self, out: str | PathLike | None, resume: bool) -> dict[str, Any]:
        self.folder = None if out is None else RunFolder(Path(out), resume)
        return self.folder.saved_settings() if self.folder else {}

    def _share_done(self) -> float:
        return self.budget.share_spent(self.step, self.seconds)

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
        live = self._weights() | self.optimiser.state()
        if {name: tensor.shape for name, tensor in live.items()} != {name: t.shape for name, t in tensors.items()}:
            raise UsageError(f"the run in {self._out} trained another network: use its own, or another out")
        if counters["agents"] != self._agents():
            raise UsageError(f"the run in {self._out} had other agents: use its environment, or another out")
        for name, tensor in live.items():
            tensor.copy_(tensors[name])
        self.step, self.seconds, self.pace = counters["step"], counters["seconds"], counters["pace"]
        self.metrics = ranks.from_first(lambda: read_metrics(self.folder.path, self.step) if self.folder else [])
