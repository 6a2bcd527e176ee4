"""A gradient step's stretches are cut into parts, which bounds its memory and gives each thread work of its own."""

import math

import numpy as np

from ..model.network import Network
from ..wrappers.contract import TeamSpec

# Sizes count an agent's inputs, and 16 times the width for its way through the layers.
_LAYERS = 16
_LEAST = 1_200_000  # a smaller part is mostly Python, which runs on one thread at a time
_MOST_ON_A_CPU, _MOST_ON_A_GPU = 16_000_000, 500_000_000


def in_parts(stretches: np.ndarray, length: int, spec: TeamSpec, network: Network, threads: int) -> list[np.ndarray]:
    """`stretches` of `length` steps each. The parts' gradients add up to that of the whole."""
    features = spec.features
    inputs = features.own + spec.entities * features.entity + math.prod(features.picture) + spec.actions
    on_cpu, width = network.device.type == "cpu", network.settings.width
    copied_keys = 0 if on_cpu else 3 * width * (spec.agents + network.earlier)  # see `attend_by_torch`
    size = len(stretches) * length * spec.agents * (inputs + _LAYERS * width + copied_keys)
    most = _MOST_ON_A_CPU if on_cpu else _MOST_ON_A_GPU
    busy = max(min(threads, size // _LEAST), 1)
    return np.array_split(stretches, min(busy * math.ceil(size / most / busy), len(stretches)))
