"""A whole team as one Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from ..errors import UsageError
from ..task import EnvLike, Task
from ..teams import ALL
from .uniform import UniformEnv


class TeamEnv(gymnasium.Env):
    """Observations are stacked by agent, actions are joined, and the reward is the agents' mean.

    Opposed rewards are refused, unless `teams="all"` says that the agents do cooperate.
    """

    def __init__(self, env: EnvLike, *, teams: str | None = None) -> None:
        if teams not in (None, ALL):
            raise UsageError(f"a TeamEnv is one team, so teams is None or {ALL!r}, not {teams!r}")
        task = Task(env).split(teams)
        task.refuse_rivals()
        self._task, self._used = task, False
        self.env = UniformEnv(task.new() if task.new else task.sample, task.roster)
        self.metadata = {"render_fps": 10, **self.env.metadata}
        self.render_mode = self.env.render_mode
        self._seats = len(self.env.possible_agents)
        self.observation_space = batch_space(self.env.observation_space(0), self._seats)
        each = self.env.action_space(0)
        if isinstance(each, spaces.Box):
            self.action_space = spaces.Box(-1, 1, (self._seats * each.shape[0],), np.float32)
        else:
            counts = each.nvec if isinstance(each, spaces.MultiDiscrete) else [spaces.flatdim(each)]
            self.action_space = spaces.MultiDiscrete(np.tile(counts, self._seats))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        # Some environments carry a little over from their last episode, and then only a new one repeats a seed.
        if seed is not None and self._used and self._task.new:
            self.env.close()
            self.env = UniformEnv(self._task.new(), self._task.roster)
        if seed is None and not self._used:  # or copies of one instance would play the same episodes
            seed = int(self.np_random.integers(2**31))
        self._used = True
        return self._joined(*self.env.reset(seed, options))

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        seen, _, _, truncations, infos = self.env.step(dict(enumerate(np.reshape(action, (self._seats, -1)))))
        rewards, truncated = self.env.rewards.values(), any(truncations.values())
        observation, info = self._joined(seen, infos)
        return observation, sum(rewards) / max(len(rewards), 1), not (self.env.agents or truncated), truncated, info

    def action_masks(self) -> np.ndarray:
        """For sb3-contrib's MaskablePPO."""
        return self._masks.astype(bool)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if self._task.new:
            self.env.close()

    def _joined(self, seen: dict, infos: dict) -> tuple[np.ndarray, dict]:
        self._masks = np.concatenate([info["action_mask"] for info in infos.values()])
        verdicts = [info["battle_won"] for info in infos.values() if "battle_won" in info]
        verdict = {"battle_won": verdicts[0]} if verdicts else {}
        return np.stack(list(seen.values())), {"action_mask": self._masks, **verdict}
