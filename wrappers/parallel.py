"""Any PettingZoo parallel environments, stepped one after another as a batch."""

from collections.abc import Mapping, Sequence

import numpy as np
from pettingzoo import ParallelEnv

from .contract import Moment, Step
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
        seen, infos = self.envs[row].reset(seed=seed)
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
        for agent in self.team.slots:
            if "battle_won" in (infos.get(agent) or {}):
                return float(infos[agent]["battle_won"])
        return np.nan

    def _checked(self, moment: Moment) -> Moment:
        view = moment.view
        finite = np.isfinite(view.own).all(2) & np.isfinite(view.entities).all((2, 3))
        if not finite.all():
            agent = list(self.team.slots)[np.nonzero(~finite)[1][0]]
            raise UsageError(f"the environment gave {agent!r} an observation with NaN or infinity")
        if not all(np.isfinite(part).all() for part in moment.state):
            raise UsageError("the environment's state() has NaN or infinity")
        if ((view.action_entity < -1) | (view.action_entity >= view.entities.shape[2])).any():
            raise UsageError(f"'action_entity' must be -1 or a row below {view.entities.shape[2]}")
        return moment
