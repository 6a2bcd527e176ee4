"""A policy bound to a team's spaces: PettingZoo's dicts in, PettingZoo's dicts out."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .model.actor import Actor
from .model.timat import Network
from .seeds import derive_one
from .settings import DETERMINISTIC
from .wrappers.errors import UsageError, unknown
from .wrappers.spaces import TeamSpaces


class Team:
    """Holds the agents' histories. Call `reset` between episodes.

    With `env`, only the agents in `env.agents` act. Without it, every agent in the observations does.
    """

    def __init__(self, network: Network, spaces: TeamSpaces, env: Any, seed: int, needs_infos: bool) -> None:
        self.spaces, self.env, self.needs_infos = spaces, env, needs_infos
        self.actor = Actor(network, 1, spaces.spec.agents, derive_one(seed, "team"))
        # A checkpoint keeps agent ids as text.
        self._agents = {str(agent): agent for agent in spaces.slots} | {agent: agent for agent in spaces.slots}

    def reset(self) -> None:
        self.actor.forget(np.ones(1, bool))

    def act(
        self, observations: Mapping, infos: Mapping | None = None, *, deterministic: bool = DETERMINISTIC
    ) -> dict[Hashable, int]:
        """An action for each agent. `infos` is needed where the environment keeps its action masks there."""
        if not isinstance(observations, Mapping):
            raise UsageError("act() takes a dict of observations, as in: obs, infos = env.reset(); act(obs, infos)")
        if infos is None and self.needs_infos:
            raise UsageError("this policy was trained with action masks in the infos: call act(observations, infos)")
        known = {agent: self._agents.get(agent, self._agents.get(str(agent))) for agent in observations}
        present = {agent: member for agent, member in known.items() if member is not None}
        if observations and not present:
            raise unknown("agent", str(next(iter(observations))), map(str, self.spaces.slots))
        # An agent's last observation comes after it has left, and training never acts on it.
        playing = getattr(self.env, "agents", None)
        if playing:
            present = {agent: member for agent, member in present.items() if agent in playing}
        view = self.spaces.spec.blank(1)
        seen = {member: observations[agent] for agent, member in present.items()}
        told = {member: (infos or {}).get(agent) for agent, member in present.items()}
        self.spaces.write(view, 0, seen, told)
        self.spaces.check(view)
        actions = self.actor.act(view, deterministic=deterministic).actions[0].cpu().numpy()
        chosen = self.spaces.read(actions, list(seen))
        return {agent: chosen[member] for agent, member in present.items()}
