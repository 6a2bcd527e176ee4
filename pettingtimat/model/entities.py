"""One token for each agent and step, from its own features, the entities it sees and its last action."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import ModelSettings
from ..wrappers.contract import Features
from .frame import Frame
from .layers import RowPool, linear, marked

_ROLE_CODE = 16


def code_size(features: Features) -> int:
    return features.choices * (features.plain_actions + 1) + features.controls + features.entity


def action_code(frame: Frame, actions: Tensor, targets: Tensor, features: Features) -> Tensor:
    """(..., N, code_size): a plain choice by its index, a targeted one by its target's row, and the controls."""
    kinds = torch.where(targets[..., None] >= 0, features.plain_actions, actions[..., : features.choices])
    one_hots = kinds[..., None] == torch.arange(features.plain_actions + 1, device=kinds.device)
    return torch.cat([one_hots.flatten(-2), actions[..., features.choices :].tanh(), frame.row(targets)], -1)


def _role_codes() -> Tensor:
    """Waves of doubling length: they let identical agents hold roles, in a team of any size. Role 0 is zeros."""
    angles = torch.arange(1024)[:, None] * 2 / 2 ** torch.arange(_ROLE_CODE // 2)
    return torch.cat([angles.sin(), angles.cos() - 1], -1) / 2


class EntityEmbedding(nn.Module):
    role_codes: Tensor

    def __init__(self, features: Features, settings: ModelSettings) -> None:
        super().__init__()
        self.features = features
        self.pool = RowPool(features.entity, settings.entity_width) if features.entity else None
        surroundings = self.pool.outputs if self.pool else _ROLE_CODE
        inputs = features.own + settings.width * any(features.picture) + surroundings + code_size(features)
        self.token, self.norm = linear(inputs, settings.width, 2**0.5), nn.LayerNorm(settings.width)
        codes = F.pad(4 * _role_codes(), (0, settings.width - _ROLE_CODE)) if self.pool else _role_codes()
        self.register_buffer("role_codes", codes, persistent=False)

    def forward(self, frame: Frame) -> Tensor:
        """(..., N, D)"""
        surroundings = role = F.embedding(frame.role % len(self.role_codes), self.role_codes)
        if self.pool:
            seen = frame.entity_mask & frame.alive[..., None]
            surroundings = self.pool(marked(frame.entities, seen), seen)
        last = action_code(frame, frame.last_action, frame.last_target, self.features) * (frame.age > 0)[..., None]
        hidden = self.token(torch.where(frame.alive[..., None], torch.cat([frame.own, surroundings, last], -1), 0))
        # With entities, agents are alike but for their team, whose code then needs no weights of its own.
        return self.norm((hidden + role if self.pool else hidden).relu())
