"""The tokens that an actor keeps, so that each step is embedded once."""

import numpy as np
import torch
from torch import Tensor

from .attention import Reach
from .kernel import kernel


class History:
    """A ring of `context` tokens for each agent, in which a token's age gives its place. Nothing is ever shifted."""

    def __init__(self, shape: tuple[int, int, int, int], device: torch.device, old: "History | None") -> None:
        self.rings, self.context = torch.zeros(shape, device=device), shape[2]  # (B, N, context, D)
        self.tokens = self.rings.flatten(0, 2)
        if old is not None:
            self.rings[: len(old.rings), : old.rings.shape[1]] = old.rings

    def put(self, tokens: Tensor, spots: np.ndarray, ages: np.ndarray) -> None:
        """Keep the `tokens` of the agents at `spots` among B N."""
        if tokens.device != self.tokens.device:  # the policy has moved since it was bound
            self.rings = self.rings.to(tokens.device)
            self.tokens = self.rings.flatten(0, 2)
        places = spots * self.context + ages % self.context
        self.tokens.index_copy_(0, torch.as_tensor(places, device=tokens.device), tokens)

    def add(self, tokens: Tensor, spots: np.ndarray, ages: np.ndarray) -> Reach:
        """The same, and returns the history of each among `self.tokens`."""
        self.put(tokens, spots, ages)
        members, starts, ends = _rings(spots, ages, self.context)
        return Reach(members, starts, ends, self.context)


@kernel
def _rings(spots: np.ndarray, ages: np.ndarray, context: int) -> tuple[np.ndarray, ...]:
    (starts, ends), members, listed = np.empty((2, len(spots)), np.int64), np.empty(len(spots) * context, np.int64), 0
    for token, spot in enumerate(spots):
        starts[token] = listed
        for age in range(max(ages[token] - context + 1, 0), ages[token] + 1):
            members[listed] = spot * context + age % context
            listed += 1
        ends[token] = listed
    return members[:listed], starts, ends
