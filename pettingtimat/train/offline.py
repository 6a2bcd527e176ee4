"""Offline TIMAT: cross-entropy on recorded actions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .. import ranks
from ..data.opening import Paths, listed, open_datasets
from ..data.pool import Pool, Window, by_task
from ..loading import as_policy
from ..model.frame import merged
from ..policy import Policy
from ..seeds import derive_one
from ..settings import TASKS_AT_ONCE, OfflineSettings
from .cpu import one_torch_thread, side_by_side
from .metrics import Row
from .parts import in_parts
from .recorded import recorded_stretch
from .run import Run

_COLUMNS = ("loss", "accuracy", "held_out_loss", "held_out_accuracy")
_STEPS_A_ROW, _SCALE_DRAWS, _SCALE_STRETCHES = 20, 8, 16
_STRETCH = 16  # shorter than online: a batch is small, and consecutive steps are much alike
_MEGABYTE = 2**20
_HELD_OUT_BYTES = 128 * _MEGABYTE


class Offline:
    """Trains `policy` on the episodes in `files` and folders, in place. `settings` are those of `OfflineSettings`.

    With `out`, the run is kept in that folder, and with `resume` it goes on from the checkpoint there.
    `callback` is given each row of the metrics.
    """

    def __init__(
        self,
        policy: Policy | str | PathLike,
        files: Paths,
        *,
        out: str | PathLike | None = None,
        resume: bool = False,
        progress: bool = True,
        callback: Callable[[Row], object] | None = None,
        **settings: Any,
    ) -> None:
        self.policy = policy = as_policy(policy)
        paths = listed(files)
        subject = {"files": [str(path.resolve()) for path in paths]}
        self.run = Run(policy, OfflineSettings, {}, settings, subject, out, resume, progress, callback)
        self.settings = chosen = self.run.settings
        tasks = by_task(open_datasets(paths, chosen.map, policy.smac_form()))
        sources = [datasets[0] for datasets in tasks]
        self.pools = [Pool(datasets, chosen.memory * _MEGABYTE / len(tasks)) for datasets in tasks]
        rng = np.random.default_rng(derive_one(chosen.seed, "held out"))
        for pool in self.pools:
            if chosen.best < 1:
                pool.keep_best(chosen.best)
            pool.check_and_hold_out(chosen.held_out, _HELD_OUT_BYTES / len(tasks), rng)
        policy.take_up(sources, chosen.seed)  # only now, so that a fault in the data leaves the policy as it was
        policy.adopt(sources[0])
        for pool in self.pools:
            pool.pad_to(policy.features)
        title = ", ".join(path.name for path in paths) if len(paths) < 5 else f"{len(paths)} datasets"
        sizes = [[[len(each.index.lengths), int(each.index.lengths.sum())] for each in task] for task in tasks]
        self.run.prepare(_COLUMNS, title, sources, {"episodes": sizes})  # others would change which are held out

    @property
    def metrics(self) -> list[Row]:
        """The rows of `metrics.csv`."""
        return list(self.run.metrics)

    def learn(self, steps: int | None = None, *, minutes: float | None = None) -> Self:
        """Train until `steps` gradient steps or `minutes` have run out, with a resumed run's."""
        run, recent = self.run, []
        if run.step == 0:
            self._measure_scales()
        self.policy.return_scale.forget()  # a critic goes stale as the actor moves, and must be warmed up again
        with run.within(steps, minutes), run.learning():
            while run.unfinished():
                with one_torch_thread():
                    recent.append(self._descend())
                due = run.advance(1, self.settings.evals)
                if due or len(recent) == _STEPS_A_ROW or not run.share_left:
                    run.log(self._figures("", recent), self.measure if due else None)
                    recent.clear()
        return self

    def measure(self) -> Row:
        """Each task's loss and accuracy on held-out actions, given their predecessors' real ones, averaged."""
        self.policy.eval()
        totals, length = [], self.policy.stretch
        for pool in self.pools:
            score = partial(torch.no_grad()(self._score), length, np.arange(pool.spec.agents))
            if pool.held_out:
                parts = self._parts(pool, list(pool.held_out_windows(length)), length)
                totals.append(torch.stack(side_by_side(score, parts, self.run.threads)).cpu().double().sum(0).tolist())
        return self._figures("held_out_", totals)

    def _figures(self, prefix: str, totals: Sequence[Sequence[float]]) -> Row:
        if not (means := [(loss / count, right / count) for loss, right, count in totals if count]):
            return {}
        loss, accuracy = map(fmean, zip(*means, strict=True))
        # No continuous action is ever guessed exactly.
        return {f"{prefix}loss": loss, f"{prefix}accuracy": None if self.policy.features.controls else accuracy}

    def _measure_scales(self) -> None:
        length = self.policy.stretch
        for pool in self.pools * _SCALE_DRAWS:
            windows = pool.draw(_SCALE_STRETCHES, length, self.run.rng)
            self.policy.update_scales(recorded_stretch(windows, length, self.policy).frames)

    def _descend(self) -> list[float]:
        self.policy.train()
        batch, rng, at_once = (
            ranks.share(self.settings.batch, "batch"),
            self.run.rng,
            min(len(self.pools), TASKS_AT_ONCE),
        )
        length, parts = min(self.policy.stretch, max(_STRETCH, 4 * self.policy.earlier), batch), []
        for turn in range(self.run.step * at_once, (self.run.step + 1) * at_once):
            pool = self.pools[turn % len(self.pools)]
            windows, order = pool.draw(math.ceil(batch / length), length, rng), rng.permutation(pool.spec.agents)
            parts += [(order, some) for some in self._parts(pool, windows, length)]

        def loss_of(part: tuple[np.ndarray, list[Window]]) -> tuple[Tensor, Tensor]:
            totals = self._score(length, *part) / len(part[0])  # so that a large team weighs no more than a small one
            return totals[0], totals

        gradient, totals = self.run.gradient(loss_of, parts)
        self.run.descend(gradient / (totals[-1] or 1))
        return totals

    def _parts(self, pool: Pool, windows: list[Window], length: int) -> list[list[Window]]:
        parts = in_parts(np.arange(len(windows)), length, pool.spec, self.policy, self.run.threads)
        return [[windows[number] for number in part] for part in parts]

    def _score(self, length: int, order: np.ndarray, windows: list[Window]) -> Tensor:
        """Summed cross-entropy, right guesses and number of actions."""
        stretch = recorded_stretch(windows, length, self.policy)
        guess, spots, _ = self.policy(stretch, order)
        actions = torch.as_tensor(merged(stretch.actions)[spots], device=self.policy.device)
        right = (guess.likeliest() == actions).all(-1)
        return torch.stack(
            [-guess.log_prob(actions).sum(), right.sum(), right.new_tensor(len(right), dtype=torch.long)]
        )
