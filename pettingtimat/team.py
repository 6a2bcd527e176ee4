"""A policy bound to an environment's spaces: PettingZoo's dicts in, PettingZoo's dicts out."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from pettingzoo import AECEnv

from .model.actor import Actor
from .model.network import Network
from .seeds import derive_one
from .settings import DETERMINISTIC
from .wrappers.driver import unfinished
from .wrappers.errors import UsageError
from .wrappers.roster import Roster, spaces_of
from .wrappers.seating import Seating
from .wrappers.spaces.agent import AgentSpaces
from .wrappers.strangers import no_agent_error, recognised


class Team:
    """Holds the agents' histories. Call `reset` between episodes.

    With `env`, only the agents in `env.agents` act. Without it, every agent in the observations does. An agent
    that is left out of a call has left, and its history is forgotten, unless the policy is turn-based.
    """

    def __init__(self, network: Network, roster: Roster, env: Any, seed: int, needs_infos: bool) -> None:
        self.roster, self.env, self.needs_infos = roster, env, needs_infos
        self.seating = Seating(roster, grows=True)
        self.actor = Actor(network, len(roster.spec.teams), roster.spec.agents, derive_one(seed, "team"))
        self._planned: dict[Hashable, Any] = {}
        self._steps = 0  # in this episode

    def reset(self) -> None:
        self._seat({})
        self._planned, self._steps = {}, 0

    def act(
        self, observations: Mapping, infos: Mapping | None = None, *, deterministic: bool = DETERMINISTIC
    ) -> dict[Hashable, Any]:
        """An action for each agent. `infos` is needed where the environment keeps its action masks there.

        In an AEC loop, give the one agent whose turn it is: `act({agent: observation}, {agent: info})[agent]`.
        """
        if not isinstance(observations, Mapping):
            raise UsageError("act() takes a dict of observations, as in: obs, infos = env.reset(); act(obs, infos)")
        if infos is None and self.needs_infos:
            raise UsageError("this policy was trained with action masks in the infos: call act(observations, infos)")
        if isinstance(self.env, AECEnv) and len(observations) == 1:
            (agent,) = observations
            if self.env.terminations.get(agent) or self.env.truncations.get(agent):
                return {agent: None}
            if not self.roster.turn_based:
                return {agent: self._planned_action(agent, deterministic)}
        return self._decide(observations, infos or {}, deterministic)

    def _planned_action(self, agent: Hashable, deterministic: bool) -> Any:
        """Agents that were trained to act together decide together, though an AEC loop asks them one by one."""
        if agent not in self._planned:
            env = self.env
            self._planned = self._decide(
                {each: env.observe(each) for each in unfinished(env)}, env.infos, deterministic
            )
        return self._planned.pop(agent)

    def _decide(self, observations: Mapping, infos: Mapping, deterministic: bool) -> dict[Hashable, Any]:
        # An agent's last observation comes after it has left, and training never acts on it.
        in_play = set(getattr(self.env, "agents", ()))
        found = {
            agent: self._spaces(agent, seen, infos.get(agent) or {}, asks_env=bool(in_play))
            for agent, seen in observations.items()
            if agent in in_play or not in_play
        }
        acting = {agent: spaces for agent, spaces in found.items() if spaces is not None}
        if found and not acting:
            raise no_agent_error(self.roster, next(iter(found)))
        waiting = self.seating.spaces if self.roster.turn_based else {}
        self._seat({agent: waiting[agent] for agent in waiting if agent in in_play or not in_play} | acting)
        if not acting:
            return {}
        view = self.roster.spec.blank(1)
        self.seating.write(view, 0, {agent: observations[agent] for agent in acting}, infos)
        self.seating.check(view, slice(None), self._steps)
        self._steps += 1
        return self.seating.read(self.actor.act(view, deterministic=deterministic).actions, acting)

    def _spaces(self, agent: Hashable, seen: Any, info: Mapping, asks_env: bool) -> AgentSpaces | None:
        """None for a key that names no agent."""
        members = self.roster.members
        known = self.seating.spaces.get(agent)
        if asks_env:
            return known or (members[agent] if self.roster.listed and agent in members else spaces_of(self.env, agent))
        return recognised(self.roster, agent, seen, info, known)

    def _seat(self, present: Mapping[Hashable, AgentSpaces]) -> None:
        seating = self.seating
        changed = [agent for agent in present if seating.spaces.get(agent, present[agent]) is not present[agent]]
        vacated = seating.update([agent for agent in seating.spaces if agent not in changed], present.__getitem__)
        vacated += seating.update(present, present.__getitem__)
        shape = len(self.roster.spec.teams), self.roster.spec.agents
        if shape != self.actor.trail.age.shape:
            self.actor.grow(*shape)
        if vacated:
            left = np.zeros(shape, bool)
            left[[seat.row for seat in vacated], [seat.slot for seat in vacated]] = True
            self.actor.forget(left)
