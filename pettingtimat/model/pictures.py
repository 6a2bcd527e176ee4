"""A small CNN, for agents' images and for a state that is one."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .layers import linear
from .normaliser import Normaliser, even_sample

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

    def forward(self, pictures: np.ndarray) -> Tensor:
        """(L, height, width, channels) -> (L, D). A large batch is computed again for its gradient, not kept."""
        size = max(_CHUNK_VALUES // math.prod(pictures.shape[1:]), 1)
        chunks = np.split(pictures, range(size, len(pictures), size))
        if len(chunks) == 1 or not torch.is_grad_enabled():
            return torch.cat([self._encode(chunk) for chunk in chunks])
        return torch.cat([checkpoint(self._encode, chunk, use_reentrant=False) for chunk in chunks])

    def update_scale(self, pictures: np.ndarray, present: np.ndarray) -> None:
        """From an even sample of those (L, height, width, channels) `pictures` that are `present` (L,)."""
        self.scale.update(pictures[even_sample(present, _SCALE_SAMPLE)].reshape(-1, pictures.shape[-1]))

    def _encode(self, pictures: np.ndarray) -> Tensor:
        standard = self.scale.standardise(pictures.astype(np.float32))
        return self.layers(torch.as_tensor(standard, device=self.scale.mean.device).permute(0, 3, 1, 2))
