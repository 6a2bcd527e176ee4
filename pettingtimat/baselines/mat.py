"""The Multi-Agent Transformer of Wen et al. (NeurIPS 2022), with one block in its encoder and one in its decoder."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..model.distribution import Noise
from ..model.frame import Frame, Stretch
from ..model.layers import linear
from ..model.network import Network, Percept, Scores
from ..settings import AttentionSettings
from ..wrappers.contract import State, StateFeatures, TeamSpec
from ..wrappers.errors import UsageError
from .flat import ActionHead, action_codes, code_size, flat_inputs, input_size, living

_SMALL = 0.01  # the gain of every layer that no activation follows
_FIRST_LOG_SPREAD = -1.0


def _activated(inputs: int, width: int, bias: bool = True) -> list[nn.Module]:
    return [linear(inputs, width, 2**0.5, bias), nn.GELU()]


class _Attention(nn.Module):
    """With its residual and norm."""

    future: Tensor | None

    def __init__(self, settings: AttentionSettings, agents: int, causal: bool) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (linear(settings.width, settings.width, _SMALL) for _ in range(4))
        self.heads, self.norm = settings.heads, nn.LayerNorm(settings.width)
        future = torch.full((agents, agents), -torch.inf).triu(1) if causal else None
        self.register_buffer("future", future, persistent=False)

    def forward(self, asking: Tensor, tokens: Tensor) -> Tensor:
        shape = *asking.shape[:2], self.heads, -1
        query, key, value = (
            part.view(shape).transpose(1, 2) for part in (self.query(asking), self.key(tokens), self.value(tokens))
        )
        scores, scale = query @ key.mT, query.shape[-1] ** -0.5
        scores = scores * scale if self.future is None else torch.add(self.future, scores, alpha=scale)
        return self.norm(asking + self.out((scores.softmax(-1) @ value).transpose(1, 2).flatten(2)))


class _FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*_activated(width, width), linear(width, width, _SMALL))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(tokens + self.layers(tokens))


class MatNetwork(Network):
    """It has no memory, decodes in slot order, and runs its whole decoder again for each agent."""

    settings_class, stretch, values_agents = AttentionSettings, 1, True

    def __init__(self, spec: TeamSpec, settings: AttentionSettings) -> None:
        super().__init__(spec, settings)
        width, inputs = settings.width, input_size(spec)
        if width % settings.heads:
            raise UsageError(f"MAT splits its width among its heads, and {width} is no multiple of {settings.heads}")
        self.observation = nn.Sequential(nn.LayerNorm(inputs), *_activated(inputs, width), nn.LayerNorm(width))
        self.across_agents, self.encoder_mlp = _Attention(settings, spec.agents, causal=False), _FeedForward(width)
        self.action = nn.Sequential(*_activated(1 + code_size(spec), width, bias=False), nn.LayerNorm(width))
        self.across_actions, self.to_actions = (_Attention(settings, spec.agents, causal=True) for _ in range(2))
        self.decoder_mlp = nn.Sequential(_FeedForward(width), *_activated(width, width), nn.LayerNorm(width))
        self.head = ActionHead(spec, width, _FIRST_LOG_SPREAD)

    def add_critic(self, state: StateFeatures) -> None:
        """A value for each agent, from the encoder alone."""
        if self.critic is None:
            width = self.settings.width
            layers = *_activated(width, width), nn.LayerNorm(width), linear(width, 1, _SMALL), nn.Flatten()
            self.critic = nn.Sequential(*layers).to(self.device)
        self.state_features = state

    def forward(self, stretch: Stretch, order: np.ndarray) -> Scores:
        places, device = stretch.present.ravel(), self.device
        encoded, codes = self._encode(stretch.frames, places), self._first_codes(len(places))
        codes[:, 1:, 1:] = action_codes(torch.as_tensor(stretch.actions[:, :-1], device=device), self.spec)
        spots, *masks = living(stretch.frames, places)
        hidden = self._decode(encoded, codes).flatten(0, 1).index_select(0, torch.as_tensor(spots, device=device))
        return Scores(self.head(hidden, *masks), spots, self._values(encoded, stretch.state))

    def perceive(self, frame: Frame, state: State[np.ndarray] | None, order: np.ndarray, cache: Any) -> Percept:
        encoded = self._encode(frame, slice(None))
        return Percept((frame, encoded), self._values(encoded, state))

    def choose(self, detail: tuple[Frame, Tensor], noise: Noise, scored: bool) -> tuple[np.ndarray, np.ndarray | None]:
        frame, encoded = detail
        codes, actions, log_probs = self._first_codes(len(encoded)), [], []
        legal = frame.action_mask.copy()
        legal[~frame.alive, :: self.spec.actions] = True  # the dead take option 0, and their successors see that
        for agent in range(self.spec.agents):
            hidden = self._decode(encoded, codes)[:, agent]
            options = self.head(hidden, legal[:, agent], frame.control_mask[:, agent])
            actions.append(options.sample(noise))
            if scored:
                log_probs.append(options.log_prob(actions[-1]))
            if agent + 1 < self.spec.agents:
                codes[:, agent + 1, 1:] = action_codes(actions[-1], self.spec)
        chosen = torch.stack(actions, 1).numpy(force=True)
        return chosen, torch.stack(log_probs, 1).numpy(force=True) if scored else None

    def _first_codes(self, rows: int) -> Tensor:
        """The decoder's input before anyone has chosen: a start token, and room for all actions but the last."""
        start = torch.ones(rows, 1, 1, device=self.device)
        return F.pad(start, (0, code_size(self.spec), 0, self.spec.agents - 1))

    def _encode(self, frames: Frame, places: np.ndarray | slice) -> Tensor:
        tokens = self.observation(flat_inputs(frames, places, self.spec, self.device))
        return self.encoder_mlp(self.across_agents(tokens, tokens))

    def _decode(self, encoded: Tensor, codes: Tensor) -> Tensor:
        tokens = self.action(codes)
        return self.decoder_mlp(self.to_actions(encoded, self.across_actions(tokens, tokens)))

    def _values(self, encoded: Tensor, state: State[np.ndarray] | None) -> Tensor | None:
        return None if state is None or self.critic is None else self.critic(encoded)
