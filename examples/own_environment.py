"""Your own PettingZoo environment: no adapter, and any spaces.

It also trains from the command line, in this folder: pettingtimat train own_environment:Meeting
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import pettingtimat as pt


class Meeting(ParallelEnv):
    """Two robots on a line are paid for meeting. One moves in steps, and the other has a throttle."""

    def __init__(self) -> None:
        self.metadata, self.possible_agents = {"name": "meeting"}, ["walker", "driver"]
        self.rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Dict(position=spaces.Box(-20, 20, (1,)))

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(3, start=-1) if agent == "walker" else spaces.Box(-1, 1, (1,))

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.positions = {agent: self.rng.uniform(-5, 5, 1) for agent in self.agents}
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        self.positions = {agent: self.positions[agent] + action for agent, action in actions.items()}
        self.time += 1
        met, late = bool(abs(self.positions["walker"] - self.positions["driver"]) < 0.5), self.time == 8
        rewards, terminations, truncations = (dict.fromkeys(actions, value) for value in (float(met), met, late))
        if met or late:
            self.agents = []
        return self._observations(), rewards, terminations, truncations, {agent: {} for agent in actions}

    def _observations(self) -> dict:
        return {agent: {"position": position} for agent, position in self.positions.items()}


if __name__ == "__main__":
    policy = pt.TIMAT(Meeting)
    print(f"before: {pt.evaluate(policy, Meeting).mean_return:.2f}")
    pt.HAPPO(policy, Meeting, batch=512).learn(10_000)
    print(f"after: {pt.evaluate(policy, Meeting).mean_return:.2f}")
