"""Entity observations: train with two agents and three fires, then play with four and nine."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import pettingtimat as pt


class Fires(ParallelEnv):
    """Each agent puts out one fire. The best team takes the largest fires, one each, and earns 1."""

    def __init__(self, agents: int, fires: int) -> None:
        self.metadata, self.possible_agents = {"name": "fires"}, [f"crew_{number}" for number in range(agents)]
        self.fires, self.rng = fires, np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Dict(
            entities=spaces.Box(0, 1, (self.fires, 1)),  # a row for each fire: its size
            action_entity=spaces.Box(-1, self.fires - 1, (self.fires,), np.int64),  # the row that each action aims at
        )

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(self.fires)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.sizes = list(self.possible_agents), self.rng.random(self.fires) ** 4
        seen = {"entities": self.sizes[:, None], "action_entity": np.arange(self.fires)}
        self.observations = dict.fromkeys(self.agents, seen)
        return self.observations, {agent: {} for agent in self.agents}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        reward = self.sizes[list(set(actions.values()))].sum() / np.sort(self.sizes)[-len(actions) :].sum()
        self.agents = []
        rewards, terminations, truncations = (dict.fromkeys(actions, value) for value in (reward, True, False))
        return self.observations, rewards, terminations, truncations, {agent: {} for agent in actions}


if __name__ == "__main__":
    small, large = Fires(agents=2, fires=3), Fires(agents=4, fires=9)
    policy = pt.TIMAT(small)
    print(f"on the large task, before: {pt.evaluate(policy, large).mean_return:.2f}")
    pt.HAPPO(policy, small, batch=512).learn(10_000)
    print(f"after training on the small one: {pt.evaluate(policy, large).mean_return:.2f}")
