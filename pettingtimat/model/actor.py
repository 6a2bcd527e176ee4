"""Acting step by step: one new token a step, with the earlier ones kept."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..wrappers.contract import View
from .frame import Frame, Trail
from .timat import Network


class Decision(NamedTuple):
    frame: Frame  # the input, unscaled
    actions: Tensor  # (B, N)
    log_probs: Tensor  # (B, N)
    encoded: Tensor  # (B, N, D)


class Actor:
    """Plays `batch` environments with `network`, and holds their histories."""

    def __init__(self, network: Network, batch: int, agents: int, seed: int) -> None:
        self.network, device, settings = network, network.device, network.settings
        network.eval()  # for good, in online training: dropout would corrupt the probability ratios
        self.trail = Trail.fresh((batch, agents), device)
        self.tokens = torch.zeros(settings.context - 1, batch, agents, settings.width, device=device)
        self.slot_order = torch.arange(agents, device=device)
        self.generator = torch.Generator(device).manual_seed(seed)

    @torch.no_grad()
    def act(self, view: View[np.ndarray], *, deterministic: bool, order: Tensor | None = None) -> Decision:
        frame = Frame.of(view, self.trail)
        scaled = self.network.scaled(frame)
        encoded, tokens = self._encode(scaled, self.tokens)
        choose = _likeliest if deterministic else self._sample
        order = self.slot_order if order is None else order
        actions, log_probs = self.network.decoder.generate(encoded, scaled, order, choose)
        self.trail, self.tokens = frame.after(actions), tokens[1:]
        return Decision(frame, actions, log_probs, encoded)

    @torch.no_grad()
    def peek(self, view: View[np.ndarray], rows: Tensor | slice) -> Tensor:
        """The encoder's output if `view` came next in the environments `rows`. Nothing is remembered."""
        frame = Frame.of(view, Trail(*(part[rows] for part in self.trail)))
        return self._encode(self.network.scaled(frame), self.tokens[:, rows])[0]

    def forget(self, done: np.ndarray) -> None:
        """Start new histories in the environments that are `done` (B,)."""
        self.trail = self.trail.where(~torch.as_tensor(done, device=self.tokens.device)[:, None])

    @torch.no_grad()
    def refresh(self, recent: Frame) -> None:
        """Embed the last `context - 1` frames again, after the weights have changed."""
        if len(self.tokens):
            self.tokens = self.network.entities(self.network.scaled(recent))

    def _encode(self, frame: Frame, earlier: Tensor) -> tuple[Tensor, Tensor]:
        tokens = torch.cat([earlier, self.network.entities(frame)[None]])
        return self.network.encode(tokens, frame.age[None], frame.alive[None]), tokens

    def _sample(self, log_probs: Tensor) -> Tensor:
        """Gumbel-max. The noise is bounded, so that it can never lift a forbidden action."""
        uniform = torch.rand(log_probs.shape, generator=self.generator, device=log_probs.device)
        return _likeliest(log_probs - (-uniform.clamp_(min=1e-20).log_()).log_())


def _likeliest(log_probs: Tensor) -> Tensor:
    return log_probs.argmax(-1)
