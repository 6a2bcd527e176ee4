"""Acting step by step: one new token a step, with the earlier ones kept."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..wrappers.contract import View
from .distribution import Distribution
from .frame import Frame, Trail
from .timat import Network


class Decision(NamedTuple):
    frame: Frame  # the input, unscaled
    actions: Tensor  # (B, N, K + C)
    log_probs: Tensor  # (B, N)
    encoded: Tensor  # (B, N, D)


class Actor:
    """Plays `batch` rows with `network`, and holds their histories."""

    def __init__(self, network: Network, batch: int, agents: int, seed: int) -> None:
        self.network = network.eval()  # for good, in online training: dropout would corrupt the probability ratios
        self.generator = torch.Generator(network.device).manual_seed(seed)
        self._clear(batch, agents)

    def _clear(self, batch: int, agents: int) -> None:
        network, device = self.network, self.network.device
        self.trail = Trail.fresh((batch, agents), network.features, device)
        self.tokens = torch.zeros(network.settings.context - 1, batch, agents, network.settings.width, device=device)
        self.slot_order = torch.arange(agents, device=device)

    @torch.no_grad()
    def act(self, view: View[np.ndarray], *, deterministic: bool, order: Tensor | None = None) -> Decision:
        frame = Frame.of(view, self.trail)
        scaled = self.network.scaled(frame)
        encoded, tokens = self._encode(scaled, self.tokens)
        choose = Distribution.likeliest if deterministic else partial(Distribution.sample, generator=self.generator)
        order = self.slot_order if order is None else order
        actions, log_probs = self.network.decoder.generate(encoded, scaled, order, choose)
        trail, tokens = frame.after(actions), tokens[1:]
        if (waiting := ~view.alive.any(1)).any():
            rows = torch.as_tensor(waiting, device=tokens.device)
            trail, tokens = Trail(*(part.clone() for part in trail)), tokens.clone()
            for new, old in zip((*trail, tokens.movedim(1, 0)), (*self.trail, self.tokens.movedim(1, 0)), strict=True):
                new[rows] = old[rows]
        self.trail, self.tokens = trail, tokens
        return Decision(frame, actions, log_probs, encoded)

    @torch.no_grad()
    def peek(self, view: View[np.ndarray], rows: Tensor | slice) -> Tensor:
        """The encoder's output if `view` came next in these `rows`. Nothing is remembered."""
        frame = Frame.of(view, Trail(*(part[rows] for part in self.trail)))
        return self._encode(self.network.scaled(frame), self.tokens[:, rows])[0]

    def forget(self, left: np.ndarray) -> None:
        """Start new histories in the slots that their agents have `left` (B, N)."""
        self.trail = self.trail.where(~torch.as_tensor(left, device=self.tokens.device))

    def grow(self, batch: int, agents: int) -> None:
        """Add empty rows and slots."""
        before, old = tuple(map(slice, self.trail.age.shape)), (*self.trail, self.tokens.movedim(0, 2))
        self._clear(batch, agents)
        for new, part in zip((*self.trail, self.tokens.movedim(0, 2)), old, strict=True):
            new[before] = part

    @torch.no_grad()
    def refresh(self, recent: Frame) -> None:
        """Embed the last `context - 1` frames again, after the weights have changed."""
        if len(self.tokens):
            self.tokens = self.network.entities(self.network.scaled(recent))

    def _encode(self, frame: Frame, earlier: Tensor) -> tuple[Tensor, Tensor]:
        tokens = torch.cat([earlier, self.network.entities(frame)[None]])
        return self.network.encode(tokens, frame.age[None], frame.alive[None]), tokens
