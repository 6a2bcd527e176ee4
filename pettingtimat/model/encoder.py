"""The Obs Encoder: attention across the living agents of a team."""

from torch import Tensor, nn

from ..settings import ModelSettings
from .layers import Attention, linear
from .lineup import Lineup


class ObsEncoder(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.attention = Attention(width, settings.heads)
        self.hidden, self.back, self.norm = (
            linear(width, width, 2**0.5, False),
            linear(width, width, 0.5, False),
            nn.LayerNorm(width),
        )

    def forward(self, tokens: Tensor, lineup: Lineup) -> Tensor:
        """(L, D) -> (L, D)"""
        mixed = self.attention(tokens, tokens, lineup.mates)
        return self.norm(self.back(self.hidden(mixed).relu_()).add_(mixed))
