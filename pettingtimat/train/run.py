"""What both trainers need around their loss: the optimiser, the schedule and the log."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import reduce
from os import PathLike
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from .. import ranks
from ..interrupts import stoppable, uninterrupted
from ..policy import Policy
from ..seeds import derive, own_streams
from ..settings import TrainerSettings
from ..sources import Source
from ..wrappers.errors import UsageError
from .board import board, check_tensorboard
from .budget import Budget
from .cpu import keep_freed_memory, side_by_side, usual_threads
from .devices import device_named, has_fast_bf16
from .keeper import Keeper, Standing
from .metrics import Metrics, Row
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
    _ticked_at: float
    _logged: tuple[int, float]  # the step and seconds of the last row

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
        first = ranks.rank() == 0  # it alone reports
        self.policy, self.shows_progress, self.callback = policy, progress and first, callback if first else None
        self._keeper = Keeper(policy, out, resume)
        self.settings = kind.of(dict(usual) | kind.pick(self._keeper.saved_settings) | dict(given))
        if self.settings.tensorboard:
            check_tensorboard(out)
        self._keeper.identify({**subject, "algo": policy.algo, **asdict(policy.settings)}, asdict(self.settings))
        self.step, self.seconds = 0, 0.0
        self._budget_start: tuple[int, float] | None = 0, 0.0  # None once a resumed run has caught up with its calls
        self.pace = 1.0  # the share of the scheduled learning rate that is used

    def prepare(
        self, columns: tuple[str, ...], title: str, sources: Sequence[Source], contents: Mapping[str, Any]
    ) -> None:
        """Call once the policy has all its blocks. A resumed run gets its weights and counters back here.

        `contents` tell what the subject's files hold, which a resumed run's must too.
        """
        self.metrics, self.title = Metrics(("step", "seconds", "steps_per_second", "lr", *columns)), title
        self._origins = [source.origin for source in sources]
        device = device_named(self.settings.device)
        self.policy.to(device)
        # Acting is in float32, and a narrow Gaussian would take bfloat16's rounding for a step that went too far.
        suits_bf16 = has_fast_bf16(device) and not self.policy.features.controls
        self._bf16 = suits_bf16 if self.settings.bf16 is None else self.settings.bf16
        self.threads = (self.settings.threads or usual_threads()) if device.type == "cpu" else 1
        self.optimiser = Optimiser(self.policy, self.settings.optimiser == "muon", self.threads)
        self.step, self.seconds, self.pace = self._keeper.take_charge(self.optimiser, self.metrics, title, contents)
        self.rng = np.random.default_rng(
            derive(self.settings.seed, "shuffling", self.step, ranks.count())[ranks.rank()]
        )

    @contextmanager
    def within(self, steps: int | None, minutes: float | None) -> Iterator[None]:
        """Around all of a call of `learn`, which has this budget."""
        self.seconds = ranks.from_first(lambda: self.seconds)
        self.budget = Budget.of(steps, minutes, *self._budget_start or (self.step, self.seconds))
        if len(set(ranks.gathered(self.budget))) > 1:
            raise UsageError("the ranks were given different steps or minutes: start them all with one command")
        with stoppable(), own_streams(self.settings.seed, f"rank {ranks.rank()}", self.step):
            yield

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Around a trainer's loop, which goes on while `unfinished`. It saves however that ends."""
        if set(self.policy.parameters()) != set(self.optimiser.parameters):
            raise UsageError("the policy's blocks have changed since this trainer was made: make the trainer last")
        self.policy.loaded_from, self._budget_start = None, None if self.share_left else self._budget_end()
        self.policy.trained_on = list(dict.fromkeys([*self.policy.trained_on, *self._origins]))
        keep_freed_memory()
        if ranks.count() > 1:
            weights = {name: tensor.cpu() for name, tensor in self.policy.state_dict().items()}
            self.policy.load_state_dict(ranks.from_first(lambda: weights))
        self._ticked_at, self._logged = time.perf_counter(), (self.step, self.seconds)
        course = f"from step {self.step:,} to {self.budget}" if self.share_left else "finished already"
        self.bar = ProgressBar(f"{self.title}: {course}", 1 - self.share_left, self.shows_progress)
        limits = self.budget.as_settings() if self.share_left else None
        with self._keeper.writing(limits), self.bar, self._listening(), self._keeper.saving(lambda: self._standing):
            yield

    @contextmanager
    def _listening(self) -> Iterator[None]:
        folder = self._keeper.folder if self.settings.tensorboard else None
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
        figures = total[len(self.optimiser.means) :].tolist()
        if not all(map(math.isfinite, figures)):
            raise FloatingPointError("the loss is not finite, so training has stopped before the weights took it")
        return total[: len(self.optimiser.means)], figures

    def descend(self, gradient: Tensor) -> None:
        with uninterrupted():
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

    def log(self, figures: Row, evaluation: Callable[[], Row] | None) -> None:
        """Add a row, even if its `evaluation` fails. Neither that nor the listeners take training time."""
        (step, seconds), self._logged = self._logged, (self.step, self.seconds)
        speed = (self.step - step) / (self.seconds - seconds)
        figures = {"step": self.step, "seconds": self.seconds, "steps_per_second": speed, "lr": self.lr, **figures}
        try:
            with self._paused():
                figures |= evaluation() if evaluation else {}
        finally:
            row = self._keeper.add(figures)
        self.bar.show(row, self._share_done())
        with self._paused():
            self._keeper.keep_if_best(row, self.step)
        self._keeper.save_every(self.settings.save_seconds, self._standing)
        with self._paused():
            for listener in self._listeners:
                listener(dict(row))

    @contextmanager
    def _paused(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._ticked_at += time.perf_counter() - began

    @property
    def _standing(self) -> Standing:
        return Standing(self.step, self.seconds, self.pace)

    def _budget_end(self) -> tuple[int, float] | None:
        """Where this call ended when it was first made, so that a requeued script's next call counts from there."""
        marks = ((int(row["step"] or 0), row["seconds"] or 0.0) for row in self.metrics)
        return next((mark for mark in marks if self.budget.share_spent(*mark) == 1), None)

    def _share_done(self) -> float:
        return self.budget.share_spent(self.step, self.seconds)
