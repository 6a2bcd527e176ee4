"""One token for each agent and step, from its own features, the entities it sees and its last action."""

import torch
from torch import Tensor, nn

from ..settings import ModelSettings
from ..wrappers.contract import Features
from .frame import Frame
from .layers import RowPool, linear, marked

_SLOT_CODE = 16


def action_code(frame: Frame, actions: Tensor, targets: Tensor, plain_actions: int) -> Tensor:
    """(..., N, plain_actions + 1 + G): a plain action by its index, and a targeted one by its target's row."""
    kind = torch.where(targets >= 0, plain_actions, actions)
    one_hot = kind[..., None] == torch.arange(plain_actions + 1, device=kind.device)
    return torch.cat([one_hot, frame.row(targets)], -1)


def _slot_code(agents: int, device: torch.device) -> Tensor:
    """(N, _SLOT_CODE) waves of doubling length: it lets identical agents hold roles, in a team of any size."""
    angles = torch.arange(agents, device=device)[:, None] * 2 / 2 ** torch.arange(_SLOT_CODE // 2, device=device)
    return torch.cat([angles.sin(), angles.cos() - 1], -1) / 2


class EntityEmbedding(nn.Module):
    def __init__(self, features: Features, settings: ModelSettings) -> None:
        super().__init__()
        self.plain_actions = features.plain_actions
        self.pool = RowPool(features.entity, settings.entity_width) if features.entity else None
        surroundings = self.pool.outputs if self.pool else _SLOT_CODE
        inputs = features.own + surroundings + features.plain_actions + 1 + features.entity
        self.token, self.norm = linear(inputs, settings.width, 2**0.5), nn.LayerNorm(settings.width)

    def forward(self, frame: Frame) -> Tensor:
        """(..., N, D)"""
        if self.pool:
            seen = frame.entity_mask & frame.alive[..., None]
            surroundings = self.pool(marked(frame.entities, seen), seen)
        else:
            surroundings = _slot_code(frame.alive.shape[-1], frame.own.device).expand(*frame.alive.shape, -1)
        last = action_code(frame, frame.last_action, frame.last_target, self.plain_actions)
        inputs = torch.where(frame.alive[..., None], torch.cat([frame.own, surroundings, last], -1), 0)
        return self.norm(self.token(inputs).relu())
