"""The network's input: what the agents see, and what each did just before."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..wrappers.contract import Features, View


class Trail(NamedTuple):
    """What each of (B, N) agents carries into the next step."""

    age: Tensor  # steps since it appeared in this episode, which bounds its history
    last_action: Tensor  # (B, N, K + C); it means nothing at age 0
    last_target: Tensor  # the entity row that its last action aimed at, or -1

    @classmethod
    def fresh(cls, team: tuple[int, ...], features: Features, device: torch.device) -> "Trail":
        nothing = torch.full(team, -1, device=device)
        actions = torch.zeros(*team, features.choices + features.controls, device=device)
        return cls(torch.zeros_like(nothing), actions, nothing)

    def where(self, continues: Tensor) -> "Trail":
        """Fresh wherever `continues` is false."""
        return Trail(self.age * continues, self.last_action, torch.where(continues, self.last_target, -1))


class Frame(NamedTuple):
    """A `View` and a `Trail`, with any leading axes before N."""

    own: Tensor
    pictures: Tensor
    entities: Tensor
    entity_mask: Tensor
    action_mask: Tensor
    action_entity: Tensor
    control_mask: Tensor
    role: Tensor
    alive: Tensor
    age: Tensor
    last_action: Tensor
    last_target: Tensor

    @classmethod
    def of(cls, view: View[np.ndarray], trail: Trail) -> "Frame":
        return cls._make([*(torch.as_tensor(part, device=trail.age.device) for part in view), *trail])

    def map(self, change: Callable[[Tensor], Tensor]) -> "Frame":
        return Frame(*map(change, self))

    def target_of(self, actions: Tensor) -> Tensor:
        """The entity row that each agent's action aims at, or -1."""
        if self.action_entity.shape[-1] == 0:
            return torch.full_like(self.age, -1)
        return self.action_entity.gather(-1, actions[..., :1].long())[..., 0]

    def after(self, actions: Tensor) -> Trail:
        return Trail(self.age + 1, actions, self.target_of(actions)).where(self.alive)

    def row(self, target: Tensor) -> Tensor:
        """(..., N, G): each agent's view of one entity; zeros where there is none or it is out of sight."""
        if self.entities.shape[-2] == 0:
            return self.entities.sum(-2)
        index = target.clamp(min=0)[..., None]
        seen = self.entity_mask.gather(-1, index) & (target >= 0)[..., None]
        rows = self.entities.take_along_dim(index[..., None], -2)[..., 0, :]
        return torch.where(seen, rows, 0)
