"""One token for each living agent and step, from its own features, the entities it sees and its last action."""

import torch
from torch import Tensor, nn

from ..settings import ModelSettings
from ..wrappers.contract import Features
from .layers import RowPool, linear
from .packing import Sights, own_size

_FLAT_WIDENING = 4


class EntityEmbedding(nn.Module):
    def __init__(self, features: Features, settings: ModelSettings) -> None:
        super().__init__()
        inputs, width = own_size(features), settings.width
        self.token: nn.Module = linear(inputs, width, 2**0.5)
        # A flat observation doesn't say which features belong together, so a wide layer has to find out.
        self.widened = not (features.entity or any(features.picture))
        if self.widened:
            wide = _FLAT_WIDENING * width
            self.token = nn.Sequential(linear(inputs, wide, 2.0), nn.GELU(), linear(wide, width, bias=False))
        self.norm = nn.LayerNorm(width)
        self.pool = RowPool(features.entity, settings.entity_width) if features.entity else None
        self.surroundings = linear(settings.entity_width, settings.width, 2**0.5, bias=False) if self.pool else None

    @torch.no_grad()
    def ignore(self, own: Tensor, entity: Tensor) -> None:
        """Zero the weights of the features that are true in `own` (F,) and `entity` (G,)."""
        weight = next(self.token.parameters())
        weight[:, : len(own)] *= ~own
        if self.pool:
            self.pool.layer.weight *= ~entity
            weight[:, -1 - len(entity) : -1] *= ~entity  # the last action's target

    def forward(self, sights: Sights, pictured: Tensor | None) -> Tensor:
        """(tokens, D), given what the picture encoder made of each one's picture."""
        pool, surroundings, norm = self.pool, self.surroundings, self.norm
        hidden = self.token(torch.as_tensor(sights.own, device=norm.weight.device))
        if pool and surroundings:
            hidden += surroundings(pool(sights.rows, sights.groups))
        if pictured is not None:
            hidden += pictured
        return norm(hidden if self.widened else hidden.relu_())
