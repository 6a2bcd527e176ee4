"""A network's input: what the agents see, and what each did just before. It stays in NumPy until it is packed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..wrappers.contract import Features, State, View


class Trail(NamedTuple):
    """What each of (B, N) agents carries into the next step. At age 0, the rest means nothing."""

    age: np.ndarray  # steps since it appeared in this episode, which bounds its history
    last_action: np.ndarray  # (B, N, K + C)
    last_target: np.ndarray  # the entity row that its last action aimed at, or -1
    memory: np.ndarray  # (B, N, M): a recurrent network's state

    @classmethod
    def fresh(cls, team: tuple[int, ...], features: Features, memory: int = 0) -> "Trail":
        actions = np.zeros((*team, features.action_size), np.float32)
        return cls(np.zeros(team, np.int64), actions, np.full(team, -1), np.zeros((*team, memory), np.float32))


class Frame(NamedTuple):
    """A `View` and a `Trail`, with any leading axes before N."""

    own: np.ndarray
    pictures: np.ndarray
    entities: np.ndarray
    entity_mask: np.ndarray
    action_mask: np.ndarray
    action_entity: np.ndarray
    control_mask: np.ndarray
    role: np.ndarray
    alive: np.ndarray
    age: np.ndarray
    last_action: np.ndarray
    last_target: np.ndarray
    memory: np.ndarray

    @classmethod
    def of(cls, view: View[np.ndarray], trail: Trail) -> "Frame":
        return cls(*view, *trail)

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Frame":
        return Frame(*map(change, self))


class Stretch(NamedTuple):
    """S runs of consecutive steps, side by side. It points into `frames`, so that they need not be copied."""

    frames: Frame  # (any number, N)
    earlier: np.ndarray  # (P, S) the frames before, which are only history
    present: np.ndarray  # (T, S) the frames whose actions are scored
    actions: np.ndarray  # (T S, N, K + C)
    state: State[np.ndarray] | None  # (T S,), where values are wanted


def targets_of(action_entity: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The entity row that each of (..., N) agents' actions aims at, or -1."""
    team, options = actions.shape[:-1], action_entity.shape[-1]
    if not options:
        return np.full(team, -1)
    chosen = actions[..., 0].astype(np.int64).ravel()
    return action_entity.take(np.arange(0, action_entity.size, options) + chosen).reshape(team)


def merged(array: np.ndarray) -> np.ndarray:
    """With its first two axes as one, even if a later one has size 0."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
