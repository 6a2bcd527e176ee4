"""Independent random streams, all derived from the user's one seed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from .wrappers.global_streams import seeded_globals


def derive(seed: int, purpose: str, step: int = 0, count: int = 1) -> np.ndarray:
    """`count` 32-bit seeds."""
    return np.random.SeedSequence(seed, spawn_key=(step, *purpose.encode())).generate_state(count)


def derive_one(seed: int, purpose: str, step: int = 0) -> int:
    return int(derive(seed, purpose, step)[0])


@contextmanager
def seeded_weights(seed: int, purpose: str) -> Iterator[None]:
    """Build modules from `seed`, and leave torch's global stream as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_one(seed, purpose))
        yield


@contextmanager
def own_streams(seed: int, purpose: str, step: int = 0) -> Iterator[None]:
    """What an environment or dropout draws from a global generator inside repeats, and disturbs nothing outside."""
    own = derive_one(seed, f"streams of {purpose}", step)
    with seeded_weights(own, purpose), seeded_globals(own):
        yield
