"""A Gymnasium environment as a PettingZoo one."""

import inspect
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ..errors import UsageError


class GymAgents(ParallelEnv):
    """One agent; or, if both spaces are Tuples of one length, as in lbforaging and rware, one for each part."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self.metadata, self.render_mode = env, dict(env.metadata), env.render_mode
        seen, actions = env.observation_space, env.action_space
        lengths = {len(space) if isinstance(space, spaces.Tuple) else None for space in (seen, actions)}
        self._several = len(lengths) == 1 and None not in lengths
        self.possible_agents = [f"agent_{number}" for number in range(len(self._parts(actions)))]
        self.observation_spaces, self.action_spaces = self._by_agent(seen), self._by_agent(actions)
        self.agents: list[str] = []

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        first = self.env.reset(seed=seed, options=options)
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
            raise UsageError("reset() must return (observation, info), as it does since Gym 0.26")
        seen, info = first
        self.agents = list(self.possible_agents)
        return self._by_agent(seen), self._infos(info)

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        joint = tuple(actions[agent] for agent in self.possible_agents)
        result = self.env.step(joint if self._several else joint[0])
        if len(result) != 5:
            raise UsageError("step() must return (observation, reward, terminated, truncated, info), as since Gym 0.26")
        seen, reward, terminated, truncated, info = result
        # The tuple holds an action for everyone, so nobody leaves before the end.
        ends = self._shared(terminated), self._shared(truncated)
        if all(ends[0][agent] or ends[1][agent] for agent in self.agents):
            self.agents = []
        else:
            ends = self._shared(False), self._shared(False)
        return self._by_agent(seen), self._shared(reward), *ends, self._infos(info)

    def render(self) -> Any:
        render = self.env.unwrapped.render
        if "mode" in inspect.signature(render).parameters:  # lbforaging and rware ignore `render_mode`
            return render(mode=self.render_mode)  # type: ignore[call-arg]
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _parts(self, value: Any) -> list[Any]:
        return list(value) if self._several else [value]

    def _by_agent(self, value: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, self._parts(value), strict=True))

    def _shared(self, value: Any) -> dict[str, Any]:
        """From one number for all, or one for each."""
        if np.isscalar(value):
            return dict.fromkeys(self.possible_agents, value)
        each = np.broadcast_to(np.ravel(value), len(self.possible_agents))
        return dict(zip(self.possible_agents, each.tolist(), strict=True))

    def _infos(self, info: dict) -> dict[str, dict]:
        if "action_mask" not in info:
            return {agent: dict(info) for agent in self.possible_agents}
        return {agent: {**info, "action_mask": mask} for agent, mask in self._by_agent(info["action_mask"]).items()}
