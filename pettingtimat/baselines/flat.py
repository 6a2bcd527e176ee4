"""What both baselines share: one flat vector for each agent of a fixed team, and a plain head for its action."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ..model.distribution import FORBIDDEN, Distribution
from ..model.frame import Frame, merged
from ..model.layers import linear
from ..wrappers.contract import TeamSpec
from ..wrappers.errors import UsageError


def code_size(spec: TeamSpec) -> int:
    return spec.features.choices * spec.actions + spec.features.controls


def input_size(spec: TeamSpec) -> int:
    if any(spec.features.picture):
        raise UsageError("MAT and MAPPO take flat observations, and this environment has images: use TIMAT")
    return spec.features.own + spec.entities * spec.features.entity + code_size(spec) + spec.agents


def action_codes(actions: Tensor, spec: TeamSpec) -> Tensor:
    """(..., K + C) -> (..., code_size): a one-hot for each choice, then the controls."""
    choices = spec.features.choices
    one_hots = actions[..., :choices, None] == torch.arange(spec.actions, device=actions.device)
    return torch.cat([one_hots.flatten(-2), actions[..., choices:]], -1)


def flat_inputs(frames: Frame, places: np.ndarray | slice, spec: TeamSpec, device: torch.device) -> Tensor:
    """(B, N, input_size): the observation, the last action and the agent's number. The dead have only their number."""
    if frames.entities.shape[1:3] != (spec.agents, spec.entities):
        raise UsageError(f"MAT and MAPPO play only the {spec.agents} agents that they were built for: use TIMAT")
    on_device = partial(torch.as_tensor, device=device)
    own, acted = on_device(frames.own[places]), on_device((frames.age[places] > 0) & frames.alive[places])
    last = action_codes(on_device(frames.last_action[places]), spec) * acted[..., None]
    rows = [on_device(frames.entities[places]).flatten(2)] if spec.entities else []
    return torch.cat([own, *rows, last, torch.eye(spec.agents, device=device).expand(len(own), -1, -1)], -1)


def living(frames: Frame, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The spots of the living agents among the frames at `places`, and their action and control masks."""
    spots = np.flatnonzero(frames.alive[places])
    return spots, merged(frames.action_mask[places])[spots], merged(frames.control_mask[places])[spots]


class ActionHead(nn.Module):
    """The controls' spread is learned, and the same in every state."""

    def __init__(self, spec: TeamSpec, width: int, log_spread: float) -> None:
        super().__init__()
        self.choices, self.out = spec.features.choices, linear(width, code_size(spec), 0.01)
        self.log_spread = nn.Parameter(torch.full((spec.features.controls,), log_spread))

    def forward(self, hidden: Tensor, action_mask: np.ndarray, control_mask: np.ndarray) -> Distribution:
        """For (L, D)"""
        legal, controls = (torch.as_tensor(part, device=hidden.device) for part in (action_mask, control_mask))
        logits, mean = self.out(hidden).float().split([legal.shape[1], controls.shape[1]], 1)
        log_probs = torch.where(legal, logits, FORBIDDEN).view(len(legal), self.choices, -1).log_softmax(-1)
        return Distribution(log_probs, mean, self.log_spread, controls)
