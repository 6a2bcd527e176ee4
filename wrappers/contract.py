"""What every environment looks like past this package: padded arrays and masks.

Shape letters, here and everywhere: B rows, T time, N agents, E entities, A actions, D width;
F features of an agent, G of an entity. In the model also: L living agents, S stretches of time side by side, P steps
before a stretch, H the width of the layers for entities, Q legal actions that aim, M a recurrent network's memory.
An action is K choices among A, as indices, then C continuous controls, which are unbounded.

A row holds agents that see each other and decide together. An environment is one row; or one for each team;
or, if it is turn-based, one for each agent. A row in which nobody is alive is waiting: no time passes for it.
"""

import math
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from .limits import HEADROOM, MAX_AGENTS, MAX_ENTITIES, MAX_FEATURES, MAX_OPTIONS, MAX_VALUES, refuse_over

Array = TypeVar("Array")
NO_CONTEST = -1.0  # the verdict of an episode that a crash ended


class View(NamedTuple, Generic[Array]):
    """What the agents see. Whatever an environment lacks has size 0."""

    own: Array  # (B, N, F) float32
    pictures: Array  # (B, N, height, width, channels) uint8 or float32
    entities: Array  # (B, N, E, G) float32; row e is the same thing for every teammate
    entity_mask: Array  # (B, N, E) bool
    action_mask: Array  # (B, N, K A) bool
    action_entity: Array  # (B, N, A) int64: the row that an action aims at, or -1
    control_mask: Array  # (B, N, C) bool: the controls that the agent has
    role: Array  # (B, N) int64: its number in the environment, or with entities only that of its row
    alive: Array  # (B, N) bool: it acts now


class State(NamedTuple, Generic[Array]):
    """What only the critic sees. Without `state()`, every size is 0."""

    features: Array  # (B, features) float32
    picture: Array  # (B, height, width, channels) uint8 or float32
    rows: Array  # (B, units, row) float32; a row of zeros is padding


class Moment(NamedTuple):
    """A batch of environments at one instant."""

    view: View[np.ndarray]
    state: State[np.ndarray]

    def select(self, rows: np.ndarray) -> "Moment":
        return Moment(View(*(part[rows] for part in self.view)), State(*(part[rows] for part in self.state)))

    def scattered(self, rows: np.ndarray) -> "Moment":
        """The inverse of selecting the `rows` that are true, with nobody alive in the others."""
        whole = self.select(np.zeros(len(rows), np.int64))
        for new, part in zip((*whole.view, *whole.state), (*self.view, *self.state), strict=True):
            new[rows] = part
        whole.view.alive[~rows] = False
        return whole


class Step(NamedTuple):
    """The outcome of one joint action in each environment."""

    next: Moment  # where an episode ended, the start of the next one
    reward: np.ndarray  # (B,) that of the row's team
    over: np.ndarray  # (B,) bool: the episode ended
    done: np.ndarray  # (B,) bool: the row's part in it ended
    truncated: np.ndarray  # (B,) bool: done, but only cut off and without a verdict, so the value goes on
    won: np.ndarray  # (B,) 1, 0 or NO_CONTEST where an episode ended with a verdict, otherwise NaN
    left: np.ndarray  # (B, N) bool: the slot's history ends here, even if someone is alive in it next
    heir: np.ndarray  # (B,) int: how many rows away is the one whose later reward this row now shares; mostly 0
    final: Moment | None  # the last moment of each truncated row, in order; None if there is none


def _refuse_large(own: int, row: int, picture: tuple[int, ...]) -> None:
    refuse_over(HEADROOM * MAX_FEATURES, own, "features, with room to spare")
    refuse_over(MAX_FEATURES, row, "features in a row")
    refuse_over(MAX_FEATURES, max(picture), "channels or pixels along a picture's side")


@dataclass(frozen=True)
class Features:
    """The sizes that a policy's weights depend on."""

    own: int  # F
    entity: int  # G
    plain_actions: int  # the leading actions, which may aim at no entity
    choices: int = 1  # K
    controls: int = 0  # C
    picture: tuple[int, ...] = (0, 0, 0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "picture", tuple(self.picture))  # JSON gives a list
        _refuse_large(self.own, self.entity, self.picture)
        refuse_over(HEADROOM * MAX_OPTIONS, max(self.plain_actions * self.choices, self.controls), "options")

    @property
    def action_size(self) -> int:
        return self.choices + self.controls


@dataclass(frozen=True)
class StateFeatures:
    """The sizes that a critic's weights depend on."""

    features: int = 0
    row: int = 0
    picture: tuple[int, ...] = (0, 0, 0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "picture", tuple(self.picture))
        _refuse_large(self.features, self.row, self.picture)

    def blank(self, batch: int, rows: int, pixel: type = np.uint8) -> State[np.ndarray]:
        return State(
            features=np.zeros((batch, self.features), np.float32),
            picture=np.zeros((batch, *self.picture), pixel),
            rows=np.zeros((batch, rows, self.row), np.float32),
        )


@dataclass(frozen=True)
class TeamSpec:
    """The sizes of an environment. One policy plays any `agents`, `entities`, `teams` and targeted `actions`."""

    agents: int  # N
    entities: int  # E
    actions: int  # A
    aims: bool  # whether actions can aim at entities
    features: Features
    teams: tuple[int, ...] = (0,)  # the team of each of an environment's rows
    pixel: type = np.uint8

    def __post_init__(self) -> None:
        features = self.features
        refuse_over(MAX_AGENTS, self.agents, "agents")
        refuse_over(MAX_ENTITIES, self.entities, "entities")
        each = features.own + self.entities * features.entity + math.prod(features.picture)
        each += features.choices * self.actions
        refuse_over(MAX_VALUES, len(self.teams) * self.agents * each, "values in one step of one environment")

    def blank(self, envs: int) -> View[np.ndarray]:
        """A view in which nobody is alive."""
        team, features = (envs * len(self.teams), self.agents), self.features
        return View(
            own=np.zeros((*team, features.own), np.float32),
            pictures=np.zeros((*team, *features.picture), self.pixel),
            entities=np.zeros((*team, self.entities, features.entity), np.float32),
            entity_mask=np.zeros((*team, self.entities), bool),
            action_mask=np.zeros((*team, features.choices * self.actions), bool),
            action_entity=np.full((*team, self.actions * self.aims), -1, np.int64),
            control_mask=np.zeros((*team, features.controls), bool),
            role=np.zeros(team, np.int64),
            alive=np.zeros(team, bool),
        )


class EnvBatch(Protocol):
    """`size` environments that step together and restart by themselves. Returned arrays are never reused."""

    size: int
    spec: TeamSpec

    def reset(self, seeds: np.ndarray) -> Moment:
        """Start an episode in each environment, from its own seed."""

    def step(self, actions: np.ndarray) -> Step:
        """Play (B, N, K + C) actions. Those of absent agents are ignored."""

    def groups(self, threads: int) -> list["EnvBatch"]:
        """Consecutive parts, to be reset and stepped in its place, each from a thread of its own.

        At most `threads` of them compute at once. Only the whole batch is closed.
        """

    def close(self) -> None: ...
