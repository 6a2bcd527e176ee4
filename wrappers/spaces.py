"""A team's Gymnasium spaces, and the translation between PettingZoo's dicts and padded arrays."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from .contract import Features, State, StateFeatures, TeamSpec, View
from .errors import UsageError

MAX_FEATURES = 20_000
_STRUCTURE_KEYS = ("action_mask", "entities", "entity_mask", "action_entity")


class AgentSpaces:
    """One agent's observation and action space, read once so that each step is only copying."""

    def __init__(self, observation: spaces.Space, action: spaces.Space) -> None:
        if not isinstance(action, spaces.Discrete):
            raise UsageError(f"action space {action} is not supported: actions must be Discrete")
        if not observation.is_np_flattenable:
            raise UsageError(f"observation space {observation} has no fixed size: pad it into a Box")
        self.observation, self.action = observation, action
        self.keys = dict(observation.spaces) if isinstance(observation, spaces.Dict) else {}
        self.ordinary = {key: space for key, space in self.keys.items() if key not in _STRUCTURE_KEYS}
        inputs = list(self.ordinary.values()) if self.keys else [observation]
        self.own = sum(map(spaces.flatdim, inputs))
        if self.own > MAX_FEATURES:
            raise UsageError(
                f"an observation has {self.own:,} values and the limit is {MAX_FEATURES:,}: scale images down"
            )
        self.entities, self.entity = self._entity_shape()
        self.plain_actions = self._plain_actions()

    def _entity_shape(self) -> tuple[int, ...]:
        shape = self.keys["entities"].shape if "entities" in self.keys else (0, 0)
        if shape is None or len(shape) != 2:
            raise UsageError(f"'entities' must be a Box of shape (rows, features), not {self.keys['entities']}")
        actions = int(self.action.n)
        for key, size in [("entity_mask", shape[0]), ("action_mask", actions), ("action_entity", actions)]:
            if key in self.keys and self.keys[key].shape != (size,):
                raise UsageError(f"{key!r} must have shape ({size},), not {self.keys[key].shape}")
        return shape

    def _plain_actions(self) -> int:
        """The leading actions that the space bounds at -1, or all actions if it singles out none."""
        targets = self.keys.get("action_entity")
        declared = int(np.cumprod(targets.high < 0).sum()) if isinstance(targets, spaces.Box) else 0
        return declared or int(self.action.n)

    def write(self, view: View[np.ndarray], slot: tuple[int, int], seen: Any, info: Mapping[str, Any]) -> None:
        """Copy one agent's observation into its slot of a blank view."""
        actions, rows = int(self.action.n), self.entities
        view.alive[slot] = True
        if not self.keys:
            view.own[slot][: self.own] = np.asarray(spaces.flatten(self.observation, seen)).reshape(self.own)
        elif self.ordinary:
            parts: list[Any] = [spaces.flatten(space, seen[key]) for key, space in self.ordinary.items()]
            view.own[slot][: self.own] = np.concatenate(parts).reshape(self.own)
        mask = seen["action_mask"] if "action_mask" in self.keys else info.get("action_mask")
        # An agent with no legal action must still send one, and it has to lie in its own space.
        view.action_mask[slot][:actions] = True if mask is None or not np.any(mask) else np.reshape(mask, actions)
        if rows:
            visible = np.asarray(seen["entity_mask"], bool) if "entity_mask" in self.keys else slice(rows)
            view.entity_mask[slot][:rows][visible] = True
            # Padding may hold anything, NaN included, so it is never copied.
            view.entities[slot][:rows, : self.entity][visible] = np.asarray(seen["entities"])[visible]
            if "action_entity" in self.keys:
                view.action_entity[slot][:actions] = seen["action_entity"]


class TeamSpaces:
    """Gives each agent a fixed slot, and pads all agents to the largest."""

    def __init__(self, members: Mapping[Hashable, AgentSpaces]) -> None:
        self.members = dict(members)
        self.slots = {agent: slot for slot, agent in enumerate(members)}
        every = members.values()
        self.spec = TeamSpec(
            agents=len(members),
            entities=max(member.entities for member in every),
            actions=max(int(member.action.n) for member in every),
            aims=any("action_entity" in member.keys for member in every),
            features=Features(
                own=max(member.own for member in every),
                entity=max(member.entity for member in every),
                plain_actions=max(member.plain_actions for member in every),
            ),
        )

    @classmethod
    def of(cls, env: ParallelEnv) -> "TeamSpaces":
        agents = getattr(env, "possible_agents", None)
        if not agents:
            raise UsageError("the environment has no possible_agents: list there every agent that can appear")
        return cls({agent: AgentSpaces(env.observation_space(agent), env.action_space(agent)) for agent in agents})

    def write(self, view: View[np.ndarray], row: int, observations: Mapping, infos: Mapping) -> None:
        """Fill one row of a blank view. The agents in `observations` are the living ones."""
        for agent, seen in observations.items():
            try:
                self.members[agent].write(view, (row, self.slots[agent]), seen, infos.get(agent) or {})
            except (KeyError, ValueError, IndexError, TypeError) as error:
                raise UsageError(f"the observation of {agent!r} does not fit its declared space: {error!r}") from error

    def check(self, view: View[np.ndarray]) -> None:
        finite = np.isfinite(view.own).all(2) & np.isfinite(view.entities).all((2, 3))
        if not finite.all():
            agent = list(self.slots)[np.nonzero(~finite)[1][0]]
            raise UsageError(f"the environment gave {agent!r} an observation with NaN or infinity")
        if ((view.action_entity < -1) | (view.action_entity >= view.entities.shape[2])).any():
            raise UsageError(f"'action_entity' must be -1 or a row below {view.entities.shape[2]}")

    def read(self, actions: np.ndarray, agents: list[Hashable]) -> dict[Hashable, int]:
        """One row of (N,) action indices, as the dict that `step` takes."""
        return {agent: int(actions[self.slots[agent]] + self.members[agent].action.start) for agent in agents}


class StateSpace:
    """The global state. Beside entity observations, a two-dimensional one is read as entity rows."""

    def __init__(self, env: ParallelEnv, team: TeamSpec) -> None:
        self.space: spaces.Space | None = getattr(env, "state_space", None)
        self.rows, self.sizes = 0, StateFeatures()
        if self.space is None or not self.space.is_np_flattenable:
            self.space = None
        elif team.entities and isinstance(self.space, spaces.Box) and len(self.space.shape) == 2:
            self.rows = self.space.shape[0]
            self.sizes = StateFeatures(row=self.space.shape[1])
        elif spaces.flatdim(self.space) > MAX_FEATURES:
            self.space = None  # an image: the critic does without
        else:
            self.sizes = StateFeatures(features=spaces.flatdim(self.space))

    def blank(self, batch: int) -> State[np.ndarray]:
        return State(
            features=np.zeros((batch, self.sizes.features), np.float32),
            rows=np.zeros((batch, self.rows, self.sizes.row), np.float32),
        )

    def write(self, state: State[np.ndarray], row: int, env: ParallelEnv) -> None:
        if self.rows:
            state.rows[row] = env.state()
        elif self.space is not None:
            state.features[row] = spaces.flatten(self.space, env.state())
