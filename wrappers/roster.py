"""An environment's agents, with the row and slot that each has in the padded arrays."""

import copy
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .contract import Features, TeamSpec
from .driver import Env, is_turn_based, listed_agents
from .errors import UsageError, unknown
from .limits import MAX_AGENTS, refuse_over
from .spaces.agent import AgentSpaces
from .teams import EACH, Teams, names, team_of, written


class Seat(NamedTuple):
    row: int
    slot: int
    team: int


class Roster:
    """Each of `members` has a seat of its own, and all are padded to the largest.

    Without `possible_agents` the members are only a sample, and `room` is the number of seats of each team.
    """

    def __init__(
        self,
        members: Mapping[Hashable, AgentSpaces],
        teams: Teams | None = None,
        *,
        turn_based: bool = False,
        room: Sequence[int] | None = None,
    ) -> None:
        refuse_over(MAX_AGENTS, max(len(members), sum(room or ())), "agents")
        self.members, self.teams, self.turn_based, self.listed = dict(members), teams, turn_based, room is None
        self.words = teams if isinstance(teams, list) else []
        self.seats: list[Seat] = []
        self.spec = _spec_of(list(members.values()))
        for word in (word for words in self.words for word in words if self.listed):
            if not any(names(word, agent) for agent in members):
                raise unknown("agent in teams", word, map(str, members))
        self.room = Counter(map(self.team_of, members) if room is None else dict(enumerate(room)))
        for team, words in enumerate(self.words):
            if not self.room[team]:
                raise UsageError(f"no agent is left for the team {written([words])} of {written(self.words)}")
        self.homes: dict[Hashable, int] = {}
        vacant = self.room.copy()
        for agent in members:
            if vacant[team := self.team_of(agent)]:
                vacant[team] -= 1
                self.homes[agent] = self.add_seat(team)
        for team in vacant.elements():
            self.add_seat(team)

    @classmethod
    def of(cls, env: Env, teams: Teams | None = None) -> "Roster":
        """From `env.possible_agents`."""
        members = {agent: spaces_of(env, agent) for agent in listed_agents(env)}
        return cls(members, teams, turn_based=is_turn_based(env))

    def team_of(self, agent: Hashable) -> int:
        """The team whose seats `agent` may take. With `EACH` it may take any, and this is 0."""
        return team_of(agent, self.words)

    def add_seat(self, team: int) -> int:
        """Returns its number. The other seats stay where they are."""
        number, agents = len(self.seats), self.spec.agents
        if self.turn_based or self.teams == EACH:
            seat = Seat(number, 0, number if self.teams == EACH else team)
            rows = (*self.spec.teams[:number], seat.team)
        else:
            slot = next((other.slot + 1 for other in reversed(self.seats) if other.team == team), 0)
            seat, rows = Seat(team, slot, team), tuple(range(max(len(self.words), 1)))
        self.seats.append(seat)
        self.spec = replace(self.spec, agents=max(agents, seat.slot + 1), teams=rows)
        return number

    def padded(self, features: Features, entities: int = 0, actions: int = 0) -> "Roster":
        """This roster, with room for agents of these sizes, which a sample may not have shown."""
        roster, spec = copy.copy(self), self.spec
        roster.seats = list(self.seats)
        roster.spec = replace(
            spec,
            features=features,
            entities=max(spec.entities, entities),
            actions=max(spec.actions, actions, features.plain_actions),
        )
        return roster

    def in_copy(self, env: Env) -> "Roster":
        """For a copy of the environment, whose ids may be objects of its own."""
        if not self.listed:
            return self
        agents = listed_agents(env)
        if len(agents) != len(self.members):
            raise UsageError(
                f"two copies of the environment have {len(self.members)} and {len(agents)} possible_agents: "
                "list every agent that can appear, in each"
            )
        if set(agents) == set(self.members):
            return self
        roster = copy.copy(self)
        roster.members = dict(zip(agents, self.members.values(), strict=True))
        roster.homes = dict(zip(agents, self.homes.values(), strict=True))
        return roster

    def spaces_in(self, env: Env, agent: Hashable) -> AgentSpaces:
        if not self.listed:
            return spaces_of(env, agent)
        if agent not in self.members:
            raise UsageError(f"{agent!r} is in env.agents but not in env.possible_agents: list it there too")
        return self.members[agent]

    def team_names(self) -> list[str]:
        if self.teams == EACH:
            named = {number: str(agent) for agent, number in self.homes.items() if self.listed}
            return [named.get(number, f"seat {number}") for number in range(len(self.seats))]
        return [written([words]) for words in self.words] or ["all"]


def is_listed(env: Env) -> bool:
    """Whether the agents and their spaces can be read without playing. Some environments make them in `reset`."""
    try:
        return bool([(env.observation_space(agent), env.action_space(agent)) for agent in listed_agents(env)])
    except (AttributeError, KeyError, TypeError):
        return False


def spaces_of(env: Env, agent: Hashable) -> AgentSpaces:
    try:
        observation, action = env.observation_space(agent), env.action_space(agent)
    except (AttributeError, KeyError, TypeError) as error:
        raise UsageError(
            f"the environment has no spaces for {agent!r} ({error!r}): "
            "define the methods observation_space(agent) and action_space(agent)"
        ) from error
    return AgentSpaces(observation, action)


def largest(every: Iterable[Features]) -> Features:
    *sizes, pictures = zip(*(vars(features).values() for features in every), strict=True)
    return Features(*map(max, sizes), picture=tuple(map(max, zip(*pictures, strict=True))))  # type: ignore[misc]


def _spec_of(members: list[AgentSpaces]) -> TeamSpec:
    features, aims = largest(member.features for member in members), any(member.aims for member in members)
    if aims and features.choices > 1:
        raise UsageError("'action_entity' can't be used beside agents that make several choices at once")
    return TeamSpec(
        agents=1,
        entities=max(member.entities for member in members),
        actions=max(member.actions.widest for member in members),
        aims=aims,
        features=features,
        pixel=np.uint8 if all(member.inputs.in_bytes for member in members) else np.float32,
    )
