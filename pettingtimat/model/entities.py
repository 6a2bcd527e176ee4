"""One token for each living agent and step, from its own features, the entities it sees and its last action."""

import torch
from torch import Tensor, nn

from ..settings import ModelSettings
from ..wrappers.contract import Features
from .layers import RowPool, linear
from .packing import Sights, own_size


class EntityEmbedding(nn.Module):
    def __init__(self, features: Features, settings: ModelSettings) -> None:
        super().__init__()
        self.token, self.norm = linear(own_size(features), settings.width, 2**0.5), nn.LayerNorm(settings.width)
        self.pool = RowPool(features.entity, settings.entity_width) if features.entity else None
        self.surroundings = linear(settings.entity_width, settings.width, 2**0.5, bias=False) if self.pool else None

    def forward(self, sights: Sights, pictured: Tensor | None) -> Tensor:
        """(tokens, D), given what the picture encoder made of each one's picture."""
        token, pool, surroundings = self.token, self.pool, self.surroundings
        hidden = token(torch.as_tensor(sights.own, device=token.weight.device))
        if pool and surroundings:
            hidden += surroundings(pool(sights.rows, sights.groups))
        if pictured is not None:
            hidden += pictured
        return self.norm(hidden.relu_())
