"""Offline TIMAT: cross-entropy on recorded actions."""

import math
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..data.episodes import Episodes
from ..data.pymarl import read_pymarl, recorded_env
from ..model.frame import Frame, Trail
from ..policy import TIMAT, as_policy
from ..seeds import derive_one
from ..settings import OfflineSettings
from ..wrappers.contract import View
from ..wrappers.errors import UsageError
from .folder import Row
from .rollout import STRETCH
from .run import Run

_COLUMNS = ("loss", "accuracy", "held_out_loss", "held_out_accuracy")
_STEPS_A_ROW, _SCALE_SAMPLE = 20, 4096


class Offline:
    """Trains `policy` on the episodes in `files`, in place. `settings` are those of `OfflineSettings`.

    With `out`, the run is kept in that folder, and with `resume` it goes on from the checkpoint there.
    `callback` is given each row of the metrics.
    """

    def __init__(
        self,
        policy: TIMAT | str | PathLike,
        files: str | PathLike | Iterable[str | PathLike],
        *,
        out: str | PathLike | None = None,
        resume: bool = False,
        progress: bool = True,
        callback: Callable[[Row], object] | None = None,
        **settings: Any,
    ) -> None:
        self.policy = as_policy(policy)
        paths = [Path(file).expanduser() for file in ([files] if isinstance(files, str | PathLike) else files)]
        if not paths:
            raise UsageError("offline training needs at least one file of episodes")
        subject = {"files": [str(path.resolve()) for path in paths]}
        self.run = Run(self.policy, OfflineSettings, settings, subject, out, resume, progress, callback)
        self.settings = self.run.settings
        rng = np.random.default_rng(derive_one(self.settings.seed, "held out"))
        splits = [read_pymarl(path, self.settings.map).split(self.settings.held_out, rng) for path in paths]
        self.training, self.held_out = zip(*splits, strict=True)
        self.policy.adopt(self.policy.fitted(recorded_env(paths[0], self.settings.map)))
        self.run.prepare(_COLUMNS, ", ".join(path.name for path in paths))

    @property
    def metrics(self) -> list[Row]:
        """The rows of `metrics.csv`."""
        return self.run.metrics

    def learn(self, steps: int) -> Self:
        """Take `steps` gradient steps, on each file in turn. Those of a resumed run count toward them."""
        run, recent = self.run, []
        if self.policy.own_scale.count == 0:  # a policy that has learned anything keeps its own scales
            self._measure_scales()
        with run.learning(steps):
            while run.unfinished():
                recent.append(self._descend(self.training[run.step % len(self.training)]))
                due = run.advance(1, self.settings.evals)
                if due or len(recent) == _STEPS_A_ROW or run.step == run.goal:
                    losses, accuracies = zip(*recent, strict=True)
                    with run.paused():
                        held_out = self.measure() if due else {}
                    run.log({"loss": fmean(losses), "accuracy": fmean(accuracies), **held_out})
                    recent.clear()
        return self

    @torch.no_grad()
    def measure(self) -> Row:
        """Loss and accuracy over every held-out action of a living agent, given its predecessors' real ones."""
        self.policy.eval()
        totals = torch.zeros(3, dtype=torch.float64)
        for episodes in filter(len, self.held_out):
            order = torch.arange(episodes.actions.shape[1])
            for firsts in torch.arange(0, len(episodes), STRETCH).split(64):
                totals += self._score(episodes, firsts.numpy(), STRETCH, order).cpu()
        loss, correct, count = totals.tolist()
        return {"held_out_loss": loss / count, "held_out_accuracy": correct / count} if count else {}

    def _measure_scales(self) -> None:
        for episodes in self.training:
            steps = np.linspace(0, len(episodes) - 1, min(len(episodes), _SCALE_SAMPLE), dtype=np.int64)
            view = episodes.view(steps)
            trail = Trail.fresh(view.alive.shape, self.policy.features, self.policy.device)
            self.policy.update_scales(Frame.of(view, trail))

    def _descend(self, episodes: Episodes) -> tuple[float, float]:
        self.policy.train()
        length, generator = min(STRETCH, self.settings.batch), self.run.generator
        stretches = math.ceil(self.settings.batch / length)
        # Stretches may hang over either end, so that every step is as likely to be drawn.
        firsts = torch.randint(1 - length, len(episodes), (stretches,), generator=generator).numpy()
        order = torch.randperm(episodes.actions.shape[1], generator=generator)
        loss, correct, count = self._score(episodes, firsts, length, order)
        loss, accuracy = loss / count.clamp(min=1), correct / count.clamp(min=1)
        self.run.descend(loss)
        return loss.item(), accuracy.item()

    def _score(self, episodes: Episodes, firsts: np.ndarray, length: int, order: Tensor) -> Tensor:
        """Summed cross-entropy, right guesses and number of actions, in the stretches that begin at `firsts`."""
        stretch, actions = recorded_stretch(episodes, firsts, length, self.policy.settings.context, self.policy.device)
        guess, _ = self.policy(stretch, actions, order.to(actions.device))
        alive, actions = stretch.alive[-length:].flatten(0, 1), actions.flatten(0, 1)
        losses = torch.where(alive, -guess.log_prob(actions), 0)
        return torch.stack([losses.sum(), ((guess.likeliest() == actions).all(-1) & alive).sum(), alive.sum()])


def recorded_stretch(
    episodes: Episodes, firsts: np.ndarray, length: int, context: int, device: torch.device
) -> tuple[Frame, Tensor]:
    """The frames that an actor would have seen, from `context - 1` steps before `firsts`; and the actions."""
    wanted = firsts + np.arange(-context, length)[:, None]  # one step more, for the first frame's last action
    steps = wanted.clip(0, len(episodes) - 1)
    views = episodes.view(steps)
    views.alive[wanted != steps] = False
    actions = torch.as_tensor(episodes.actions[steps], device=device)[..., None].float()
    continues = torch.as_tensor(~episodes.starts(steps), device=device)[..., None]
    trail, frames = Trail.fresh(actions.shape[1:3], episodes.form.spec.features, device), []
    for now in range(len(steps)):
        frames.append(Frame.of(View(*(part[now] for part in views)), trail.where(continues[now])))
        trail = frames[-1].after(actions[now])
    return Frame(*map(torch.stack, zip(*frames[1:], strict=True))), actions[context:]
