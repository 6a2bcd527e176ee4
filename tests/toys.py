"""Small environments whose best return is known."""

import contextlib
import ctypes
import itertools
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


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
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action) and self.is_legal(agent, action), (agent, action)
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

    def is_legal(self, agent, action):
        return True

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


class Shown(Toy):
    """Each agent is shown one of two values of `space`, with noise, and is paid for saying which. The best is 1."""

    def __init__(self, space, agents=2, length=1):
        super().__init__(agents=agents, length=length, truncates=False)
        self.seen = space

    def observe(self, agent):
        self.cues[agent] = cue = int(self.rng.integers(2))
        return self.show(self.observation_space(agent), cue)

    def begin(self):
        self.cues = {}

    def show(self, space, cue):
        """Only the very last number tells, or in an image its last corner."""
        if isinstance(space, spaces.Dict):
            return dict(zip(space, self.show(spaces.Tuple(space.values()), cue), strict=True))
        if isinstance(space, spaces.Tuple):
            return (*(self.show(part, self.rng.integers(2)) for part in space[:-1]), self.show(space[-1], cue))
        if isinstance(space, spaces.Discrete):
            return space.start + cue * (space.n - 1)
        if isinstance(space, spaces.MultiDiscrete):
            low, high = space.start, space.start + space.nvec - 1
        else:
            low, high = (space.low, space.high) if isinstance(space, spaces.Box) else np.indices((2, *space.shape))[0]
        value = np.array(low, space.dtype)
        corner = tuple(slice(-max(side // 4, 1), None) for side in space.shape)
        value[corner] = np.asarray(high if cue else low)[corner]
        return value

    def reward(self, actions):
        return np.mean([actions[agent] == self.cues[agent] for agent in actions]) / self.length


class Mixed(Toy):
    """An agent for each of `kinds` of action. A shared cue says which end of its space is wanted. The best is 1."""

    def __init__(self, *kinds):
        self.kinds = kinds or (
            spaces.Discrete(3, start=-1),
            spaces.MultiDiscrete([2, 4]),
            spaces.MultiBinary(3),
            spaces.Box(-2, 6, (2,)),
        )
        super().__init__(agents=len(self.kinds), length=2, truncates=False, features=1)

    def action_space(self, agent):
        return self.kinds[self.possible_agents.index(agent)]

    def begin(self):
        self.cue = int(self.rng.integers(2))

    def observe(self, agent):
        return np.float32([self.cue])

    def score(self, space, action):
        if isinstance(space, spaces.Dict):
            return np.mean([self.score(space[key], action[key]) for key in space])
        if isinstance(space, spaces.Box):
            wanted = np.clip(3 if self.cue else -1, space.low, space.high)
            return np.maximum(1 - np.abs(action - wanted) / 4, -1).mean()
        last = 1 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", getattr(space, "n", 0)) - 1
        return np.mean(action == getattr(space, "start", 0) + self.cue * last)

    def reward(self, actions):
        return np.mean([self.score(self.action_space(agent), action) for agent, action in actions.items()]) / 2


class Churn(Toy):
    """Agents come, go and come back, in any order. Each is paid for repeating its cue, so the best is 1."""

    def __init__(self, ids=("a", 7, (1, 2), frozenset("z")), listed=True):
        super().__init__(length=6, features=1)
        self.ids, self.possible_agents = list(ids), list(ids)
        if not listed:
            del self.possible_agents

    def _draw(self):
        count = self.rng.integers(1, min(len(self.ids), 4) + 1)
        self.agents = [self.ids[index] for index in self.rng.permutation(len(self.ids))[:count]]
        self.cues = {agent: int(self.rng.integers(2)) for agent in self.agents}

    def observe(self, agent):
        return np.float32([self.cues.get(agent, 0)])

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.time = 0
        self._draw()
        return self._each(self.observe), self._each(self.info)

    def step(self, actions):
        assert set(actions) == set(self.agents) and all(map(self.choices.contains, actions.values()))
        reward = np.mean([actions[agent] == self.cues[agent] for agent in self.agents]) / self.length
        before, self.time = self.agents, self.time + 1
        self._draw()
        if self.time == self.length:
            self.agents = []
        everyone = list(dict.fromkeys(before + self.agents))
        seen, gone = ({agent: f(agent) for agent in everyone} for f in (self.observe, lambda a: a not in self.agents))
        return seen, dict.fromkeys(everyone, reward), gone, dict.fromkeys(everyone, False), {a: {} for a in everyone}


class Pennies(Toy):
    """`even` wins if the coins match. Only `even` is shown the coin that `odd` is forced to play half of the time."""

    def __init__(self, loss=-1.0):
        super().__init__(length=1, truncates=False, features=2)
        self.possible_agents, self.loss = ["even", "odd"], loss

    def begin(self):
        self.forced = int(self.rng.integers(2))

    def observe(self, agent):
        return np.float32([agent == "even", self.forced * (agent == "even")])

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        match = actions["even"] == (self.forced if self.rng.random() < 0.5 else actions["odd"])
        return seen, {"even": 1.0 if match else self.loss, "odd": self.loss if match else 1.0}, *rest


class Relay(AECEnv):
    """In turns: the sender sees a cue and speaks; then the receiver hears, and both are paid if it names the cue."""

    def __init__(self, truncates=False):
        self.metadata, self.possible_agents, self.truncates = {"name": "relay"}, ["sender", "receiver"], truncates
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.cue if agent == "sender" else self.word

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.agent_selection = list(self.possible_agents), "sender"
        self.cue, self.word = int(self.rng.integers(2)), 2
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        assert action in (0, 1)
        if self.agent_selection == "sender":
            self.word, self.agent_selection = action, "receiver"
        else:
            self.rewards = dict.fromkeys(self.agents, float(action == self.cue))
            (self.truncations if self.truncates else self.terminations).update(dict.fromkeys(self.agents, True))
            self._accumulate_rewards()


class Faulty(Toy):
    """It goes wrong in the way that `fault` names, once a run in the folder `run` has logged two rows."""

    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        Path(f"{os.getpid()}.pid").touch()

    def reward(self, actions):
        rows = Path("run/metrics.csv")
        if self.time == 2 and not Path("mended").exists() and rows.exists() and rows.read_text().count("\n") > 2:
            getattr(self, self.fault)()
        return 1.0

    def raises(self):
        raise ConnectionResetError("the game has gone")

    def exits(self):
        sys.exit(0)

    def crashes(self):
        ctypes.string_at(0)

    def sleeps(self):
        time.sleep(1000)

    def spins(self):
        while True:
            pass

    def retries(self):
        while True:
            with contextlib.suppress(BaseException):
                time.sleep(1000)

    def spins_natively(self):
        sum(itertools.repeat(0))

    def deadlocks(self):
        ctypes.PyDLL(None).sleep(1000)  # with the GIL

    def freezes(self):
        os.kill(os.getpid(), signal.SIGSTOP)
