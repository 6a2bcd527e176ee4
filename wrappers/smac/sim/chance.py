"""Each battle has its own random stream, so that its course doesn't depend on the rest of the batch."""

import numpy as np

from ...jit import helper
from .records import Record


@helper
def uniform(battle: Record) -> float:
    """A number in [0, 1), by SplitMix64."""
    battle.random += np.uint64(0x9E3779B97F4A7C15)
    bits = battle.random
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
