"""Recurrent MAPPO, of Yu et al. (NeurIPS 2022): an actor on local observations, and a critic that sees the state."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..model.distribution import Noise
from ..model.frame import Frame, Stretch, merged
from ..model.layers import linear
from ..model.network import Network, Percept, Scores
from ..settings import NetworkSettings
from ..wrappers.contract import State, StateFeatures, TeamSpec
from .flat import ActionHead, flat_inputs, input_size, living


class _Tower(nn.Module):
    """Two layers and a GRU, shared by all agents."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.LayerNorm(inputs), linear(inputs, width, 2**0.5))
        layers = nn.ReLU(), nn.LayerNorm(width), linear(width, width, 2**0.5), nn.ReLU(), nn.LayerNorm(width)
        self.rest, self.gru, self.norm = nn.Sequential(*layers), nn.GRUCell(width, width), nn.LayerNorm(width)
        for name, weights in self.gru.named_parameters():
            (nn.init.zeros_ if "bias" in name else nn.init.orthogonal_)(weights)

    def forward(self, first: Tensor, memory: Tensor, continues: Tensor) -> tuple[Tensor, Tensor]:
        """The `first` layer's (T S, N, D), where memory `continues` (T, S N, 1) -> (T S N, D), and the last memory."""
        outputs = []
        for hidden, kept in zip(self.rest(first).view(len(continues), len(memory), -1), continues, strict=True):
            outputs.append(memory := self.gru(hidden, memory * kept))
        return self.norm(torch.cat(outputs)), memory


class _Critic(nn.Module):
    """It reads the paper's agent-specific state: the agent's input, with the state or else the whole team's inputs."""

    def __init__(self, spec: TeamSpec, state: StateFeatures, width: int) -> None:
        super().__init__()
        shared = state.features or spec.agents * input_size(spec)
        self.tower, self.value = _Tower(input_size(spec), width), linear(width, 1)
        self.shared = nn.Sequential(nn.LayerNorm(shared), linear(shared, width, 2**0.5, bias=False))

    def forward(
        self, inputs: Tensor, state: Tensor, alive: Tensor, memory: Tensor, continues: Tensor
    ) -> tuple[Tensor, Tensor]:
        shared = self.shared(state if state.shape[1] else inputs.flatten(1))[:, None]
        hidden, memory = self.tower(self.tower.first(inputs) + shared * alive[..., None], memory, continues)
        return self.value(hidden).view(alive.shape), memory


class MappoNetwork(Network):
    """A stretch starts from the memory that its first frame had in the rollout."""

    settings_class, stretch, values_agents = NetworkSettings, 10, True

    def __init__(self, spec: TeamSpec, settings: NetworkSettings) -> None:
        super().__init__(spec, settings)
        self.actor, self.head = _Tower(input_size(spec), settings.width), ActionHead(spec, settings.width, 0.0)
        self.memory = 2 * settings.width  # the actor's, then the critic's

    def add_critic(self, state: StateFeatures) -> None:
        if self.critic is None or self.state_features != state:
            self.critic = _Critic(self.spec, state, self.settings.width).to(self.device)
        self.state_features = state

    def forward(self, stretch: Stretch, order: np.ndarray) -> Scores:
        places = stretch.present.ravel()
        hidden, values, _ = self._run(stretch.frames, places, len(stretch.present), stretch.state)
        spots, *masks = living(stretch.frames, places)
        hidden = hidden.index_select(0, torch.as_tensor(spots, device=hidden.device))
        return Scores(self.head(hidden, *masks), spots, values)

    def perceive(self, frame: Frame, state: State[np.ndarray] | None, order: np.ndarray, cache: Any) -> Percept:
        hidden, values, memories = self._run(frame, slice(None), 1, state)
        return Percept((frame, hidden), values, torch.cat(memories, 1).numpy(force=True).reshape(frame.memory.shape))

    def choose(self, detail: tuple[Frame, Tensor], noise: Noise, scored: bool) -> tuple[np.ndarray, np.ndarray | None]:
        frame, hidden = detail
        options = self.head(hidden, merged(frame.action_mask), merged(frame.control_mask))
        actions = options.sample(noise)
        log_probs = options.log_prob(actions).numpy(force=True).reshape(frame.alive.shape) if scored else None
        return actions.numpy(force=True).reshape(frame.last_action.shape), log_probs

    def _run(
        self, frames: Frame, places: np.ndarray | slice, steps: int, state: State[np.ndarray] | None
    ) -> tuple[Tensor, Tensor | None, list[Tensor]]:
        device = self.device
        inputs = flat_inputs(frames, places, self.spec, device)
        first = places if isinstance(places, slice) else places[: len(places) // steps]
        memories = list(torch.as_tensor(merged(frames.memory[first]), device=device).chunk(2, 1))
        continues = torch.as_tensor(frames.age[places].reshape(steps, -1, 1) > 0, device=device)
        hidden, memories[0] = self.actor(self.actor.first(inputs), memories[0], continues)
        values = None
        if state is not None and self.critic is not None:
            seen = (torch.as_tensor(part, device=device) for part in (state.features, frames.alive[places]))
            values, memories[1] = self.critic(inputs, *seen, memories[1], continues)
        return hidden, values, memories
