"""Small environments whose best return is known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Toy(ParallelEnv):
    """A reward of 1 a step whatever the agents do, for `length` steps. Subclasses change a part."""

    def __init__(self, agents=2, length=5, truncates=True, actions=2, features=3, render_mode=None):
        self.metadata = {"name": "toy", "render_modes": ["rgb_array"]}
        self.possible_agents = [f"agent_{slot}" for slot in range(agents)]
        self.length, self.truncates, self.render_mode = length, truncates, render_mode
        self.seen = spaces.Box(-np.inf, np.inf, (features,), np.float32)
        self.choices = spaces.Discrete(actions)
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choices

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.begin()
        return self._each(self.observe), self._each(self.info)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        rewards = dict.fromkeys(self.agents, self.reward(actions))
        self.time += 1
        over = self.time >= self.length
        ends = (
            dict.fromkeys(self.agents, over and not self.truncates),
            dict.fromkeys(self.agents, over and self.truncates),
        )
        result = self._each(self.observe), rewards, *ends, self._each(self.info)
        if over:
            self.agents = []
        return result

    def render(self):
        return np.full((8, 8, 3), 10 * self.time, np.uint8)

    def _each(self, method):
        return {agent: method(agent) for agent in self.agents}

    def begin(self):
        pass

    def observe(self, agent):
        return np.ones(self.seen.shape, np.float32)

    def info(self, agent):
        return {}

    def reward(self, actions):
        return 1.0


class Noisy(Toy):
    """Random observations, rewards and lengths."""

    def begin(self):
        self.length = int(self.rng.integers(2, 9))

    def observe(self, agent):
        return self.rng.normal(3, 5, self.seen.shape).astype(np.float32)

    def reward(self, actions):
        return self.rng.normal() + sum(actions.values())


class Cue(Toy):
    """A cue at the start, to be repeated `delay` steps later. Until then only one action is legal."""

    def __init__(self, delay):
        super().__init__(agents=1, length=delay + 1, truncates=False)

    def begin(self):
        self.cue = int(self.rng.integers(2))

    def observe(self, agent):
        return np.array([self.time == 0 and self.cue == 0, self.time == 0 and self.cue == 1, self.time], np.float32)

    def info(self, agent):
        return {"action_mask": np.array([1, self.time == self.length - 1], np.int8)}

    def reward(self, actions):
        return float(self.time == self.length - 1 and actions["agent_0"] == self.cue)


class Roles(Toy):
    """Identical agents with identical observations, each paid only for the action of its own number."""

    def __init__(self):
        super().__init__(agents=3, length=1, truncates=False, actions=3)

    def reward(self, actions):
        return float(np.mean([action == slot for slot, action in enumerate(actions.values())]))
