"""Any PettingZoo parallel environments, stepped one after another as a batch."""

import random
from collections.abc import Mapping, Sequence

import numpy as np
from pettingzoo import ParallelEnv

from .contract import NO_CONTEST, Moment, Step
from .errors import UsageError
from .spaces import StateSpace, TeamSpaces


class ParallelBatch:
    """An `EnvBatch` over `envs`. It cuts episodes off at `max_steps`, and closes `envs` only if `owned`."""

    def __init__(self, envs: Sequence[ParallelEnv], *, sum_rewards: bool, max_steps: int | None, owned: bool) -> None:
        self.envs, self.size = envs, len(envs)
        self.sum_rewards, self.max_steps, self.owned = sum_rewards, max_steps, owned
        self.team = TeamSpaces.of(envs[0])
        self.state = StateSpace(envs[0], self.team.spec)
        self.lengths = np.zeros(self.size, np.int64)

    def reset(self, seeds: np.ndarray) -> Moment:
        moment = self._blank()
        for row, seed in enumerate(seeds):
            if self.owned:
                _reseed(self.envs[row], int(seed))
            self._restart(moment, row, int(seed))
        return self._checked(moment)

    def step(self, actions: np.ndarray) -> Step:
        moment, final = self._blank(), self._blank()
        reward, won = np.zeros(self.size), np.full(self.size, np.nan)
        done, truncated = np.zeros(self.size, bool), np.zeros(self.size, bool)
        self.lengths += 1
        for row, env in enumerate(self.envs):
            seen, rewards, terminations, truncations, infos = env.step(self.team.read(actions[row], env.agents))
            reward[row] = self._team_reward(rewards)
            playing = [agent for agent in env.agents if not (terminations.get(agent) or truncations.get(agent))]
            if playing and self.lengths[row] != self.max_steps:
                self._write(moment, row, playing, seen, infos)
                continue
            cut_off = playing or [
                agent for agent in self.team.slots if truncations.get(agent) and not terminations.get(agent)
            ]
            done[row], truncated[row], won[row] = True, bool(cut_off), self._verdict(infos)
            if cut_off:
                self._write(final, row, [agent for agent in cut_off if agent in seen], seen, infos)
            self._restart(moment, row, None)
        last = self._checked(final.select(truncated)) if truncated.any() else None
        return Step(self._checked(moment), reward, done, truncated, won, last)

    def close(self) -> None:
        if self.owned:
            for env in self.envs:
                env.close()

    def _blank(self) -> Moment:
        return Moment(self.team.spec.blank(self.size), self.state.blank(self.size))

    def _restart(self, moment: Moment, row: int, seed: int | None) -> None:
        first = self.envs[row].reset(seed=seed)
        if not (isinstance(first, tuple) and len(first) == 2):
            raise UsageError(f"reset() must return (observations, infos), not a {type(first).__name__}")
        seen, infos = first
        self.lengths[row] = 0
        self._write(moment, row, self.envs[row].agents, seen, infos)

    def _write(self, moment: Moment, row: int, agents: list, seen: Mapping, infos: Mapping) -> None:
        self.team.write(moment.view, row, {agent: seen[agent] for agent in agents}, infos)
        self.state.write(moment.state, row, self.envs[row])

    def _team_reward(self, rewards: Mapping) -> float:
        each = [np.asarray(rewards[agent]).item() for agent in self.team.slots if agent in rewards]
        if not np.isfinite(total := sum(each)):
            raise UsageError(f"the environment gave rewards that are not finite: {dict(rewards)}")
        return total if self.sum_rewards else total / max(len(each), 1)

    def _verdict(self, infos: Mapping) -> float:
        for info in (infos.get(agent) or {} for agent in self.team.slots):
            if info.get("game_crashed"):
                return NO_CONTEST
            if "battle_won" in info:
                return float(info["battle_won"])
        return np.nan

    def _checked(self, moment: Moment) -> Moment:
        self.team.check(moment.view)
        if not all(np.isfinite(part).all() for part in moment.state):
            raise UsageError("the environment's state() has NaN or infinity")
        return moment


def _reseed(env: ParallelEnv, seed: int) -> None:
    """Copies of an environment whose `reset` ignores its seed would otherwise all play the same episodes."""
    for number, value in enumerate(vars(env.unwrapped).values()):
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = type(value.bit_generator)([seed, number]).state
        elif isinstance(value, np.random.RandomState | random.Random):
            value.seed((seed + number) % 2**32)
