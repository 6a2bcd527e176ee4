"""A small CNN, for agents' images and for a state that is one."""

import math

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .layers import Normaliser, linear

_LAST_CELLS = 36  # the grid is halved until it has at most this many cells
_CHUNK_VALUES = 2**22  # pixels x channels whose activations exist at once
_SCALE_SAMPLE = 128


class PictureEncoder(nn.Module):
    def __init__(self, shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        height, across, channels = shape
        self.scale = Normaliser(channels)
        layers: list[nn.Module] = []
        while height * across > _LAST_CELLS or not layers:
            stride, outputs = (4 if height * across > 1024 else 2), (32 if layers else 16)
            layer = nn.Conv2d(channels, outputs, stride + 1, stride, stride // 2)
            nn.init.orthogonal_(layer.weight, 2**0.5)
            layers += [layer, nn.ReLU()]
            height, across, channels = math.ceil(height / stride), math.ceil(across / stride), outputs
        self.layers = nn.Sequential(
            *layers, nn.Flatten(), linear(height * across * channels, width), nn.LayerNorm(width)
        )

    def forward(self, pictures: Tensor) -> Tensor:
        """(K, height, width, channels) -> (K, D). A large batch is computed again for its gradient, not kept."""
        chunks = pictures.split(max(_CHUNK_VALUES // math.prod(pictures.shape[1:]), 1))
        if len(chunks) == 1 or not torch.is_grad_enabled():
            return torch.cat([self._encode(chunk) for chunk in chunks])
        return torch.cat([checkpoint(self._encode, chunk, use_reentrant=False) for chunk in chunks])

    def update_scale(self, pictures: Tensor, present: Tensor) -> None:
        """From an even sample of those (K, height, width, channels) `pictures` that are `present` (K,)."""
        chosen = present.nonzero()[:, 0]
        # An odd stride doesn't fall on the same agent of an even team each time.
        self.scale.update(pictures[chosen[:: len(chosen) // _SCALE_SAMPLE | 1]].flatten(0, -2))

    def _encode(self, pictures: Tensor) -> Tensor:
        return self.layers(self.scale(pictures).permute(0, 3, 1, 2))
