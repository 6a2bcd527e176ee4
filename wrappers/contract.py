"""What every environment looks like past this package: padded arrays and masks.

Shape letters, here and everywhere: B environments, T time, N agents, E entities, A actions, D width;
F features of an agent, G of an entity; S, R and H are the state's features, rows and row features.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

Array = TypeVar("Array")
NO_CONTEST = -1.0  # the verdict of an episode that a crash ended


class View(NamedTuple, Generic[Array]):
    """What the agents see. An environment without entities has E = 0."""

    own: Array  # (B, N, F) float32
    entities: Array  # (B, N, E, G) float32; row e is the same thing for every teammate
    entity_mask: Array  # (B, N, E) bool
    action_mask: Array  # (B, N, A) bool
    action_entity: Array  # (B, N, A) int64: the row that an action aims at, or -1
    alive: Array  # (B, N) bool


class State(NamedTuple, Generic[Array]):
    """What only the critic sees. An environment without `state()` has S = R = 0."""

    features: Array  # (B, S) float32
    rows: Array  # (B, R, H) float32; a row of zeros is padding


class Moment(NamedTuple):
    """A batch of environments at one instant."""

    view: View[np.ndarray]
    state: State[np.ndarray]

    def select(self, rows: np.ndarray) -> "Moment":
        return Moment(View(*(part[rows] for part in self.view)), State(*(part[rows] for part in self.state)))


class Step(NamedTuple):
    """The outcome of one joint action in each environment."""

    next: Moment  # where an episode ended, the start of the next one
    reward: np.ndarray  # (B,) the team's
    done: np.ndarray  # (B,) bool
    truncated: np.ndarray  # (B,) bool: done, but only cut off, so the value goes on
    won: np.ndarray  # (B,) 1, 0 or NO_CONTEST where an episode ended with a verdict, otherwise NaN
    final: Moment | None  # the last moment of each truncated environment, in order; None if there is none


@dataclass(frozen=True)
class Features:
    """The sizes that a policy's weights depend on."""

    own: int  # F
    entity: int  # G
    plain_actions: int  # the leading actions, which may aim at no entity


@dataclass(frozen=True)
class StateFeatures:
    """The sizes that a critic's weights depend on."""

    features: int = 0  # S
    row: int = 0  # H


@dataclass(frozen=True)
class TeamSpec:
    """The sizes of an environment. One policy plays any `agents`, `entities` and targeted `actions`."""

    agents: int  # N
    entities: int  # E
    actions: int  # A
    aims: bool  # whether actions can aim at entities
    features: Features

    def blank(self, batch: int) -> View[np.ndarray]:
        """A view in which nobody is alive."""
        team = (batch, self.agents)
        return View(
            own=np.zeros((*team, self.features.own), np.float32),
            entities=np.zeros((*team, self.entities, self.features.entity), np.float32),
            entity_mask=np.zeros((*team, self.entities), bool),
            action_mask=np.zeros((*team, self.actions), bool),
            action_entity=np.full((*team, self.actions), -1, np.int64),
            alive=np.zeros(team, bool),
        )


class EnvBatch(Protocol):
    """B environments that step together and restart by themselves. Returned arrays are never reused."""

    size: int

    def reset(self, seeds: np.ndarray) -> Moment:
        """Start an episode in each environment, from its own seed."""

    def step(self, actions: np.ndarray) -> Step:
        """Play (B, N) action indices. Those of absent agents are ignored."""

    def close(self) -> None: ...
