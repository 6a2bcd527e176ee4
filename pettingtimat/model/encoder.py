"""The Obs Encoder: attention across the living agents of a team."""

from torch import Tensor, nn

from ..settings import ModelSettings
from .layers import Attention
from .lineup import Lineup


class ObsEncoder(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = Attention(settings.width, settings.heads)

    def forward(self, tokens: Tensor, lineup: Lineup) -> Tensor:
        """(L, D) -> (L, D)"""
        return self.attention(tokens, tokens, lineup.mates)
