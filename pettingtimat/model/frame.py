"""The network's input: what the agents see, and what each did just before."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..wrappers.contract import View


class Trail(NamedTuple):
    """What each of (B, N) agents carries into the next step."""

    age: Tensor  # steps since it appeared in this episode, which bounds its history
    last_action: Tensor  # -1 at age 0
    last_target: Tensor  # the entity row that its last action aimed at, or -1

    @classmethod
    def fresh(cls, team: tuple[int, ...], device: torch.device) -> "Trail":
        nothing = torch.full(team, -1, device=device)
        return cls(torch.zeros_like(nothing), nothing, nothing)

    def where(self, continues: Tensor) -> "Trail":
        """Fresh wherever `continues` is false."""
        return Trail(self.age * continues, *(torch.where(continues, part, -1) for part in self[1:]))


class Frame(NamedTuple):
    """A `View` and a `Trail`, with any leading axes before N."""

    own: Tensor
    entities: Tensor
    entity_mask: Tensor
    action_mask: Tensor
    action_entity: Tensor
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
        return self.action_entity.gather(-1, actions[..., None])[..., 0]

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
