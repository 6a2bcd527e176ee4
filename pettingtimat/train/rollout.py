"""Playing a batch of environments, and serving what happened in stretches of time."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import ranks
from ..model.frame import Frame, Stretch, merged
from ..model.network import Network
from ..seeds import derive
from ..wrappers.contract import EnvBatch, State
from .advantages import Outcomes, gae
from .crew import Crew, Player


class Minibatch(NamedTuple):
    """V is 1 where the critic values a team, and N where it values each agent."""

    stretch: Stretch
    acted: np.ndarray  # (T S,)
    log_probs: np.ndarray  # (T S, N)
    values: np.ndarray  # (T S, V) the critic's own output
    advantages: np.ndarray  # (T S, V)
    returns: np.ndarray  # (T S, V)


class Rollout:
    """At least `batch` steps of `envs`, with the frames before them that the network reads.

    Each array is made once, and has one step more than is played: a blank one, which pads a short stretch.
    """

    def __init__(self, network: Network, envs: EnvBatch, batch: int, seed: int, start: int, threads: int) -> None:
        mine = slice(ranks.rank() * envs.size, (ranks.rank() + 1) * envs.size)
        seeds = [derive(seed, purpose, start, mine.stop)[mine] for purpose in ("train", "actions")]
        self.network, self.crew = network, Crew(network, envs, np.stack(seeds), threads)
        self.rows, self.agents = envs.size * len(envs.spec.teams), envs.spec.agents
        self.length, self.earlier = math.ceil(batch / envs.size), network.earlier
        self.stretch = math.ceil(self.length / math.ceil(self.length / network.stretch))
        self.steps = self.length * envs.size * ranks.count()

        def series(like: np.ndarray, extra: int = 0) -> np.ndarray:
            return np.zeros((self.length + 1 + extra, self.rows, *like.shape[1:]), like.dtype)

        player = self.crew.players[0]
        self.frames = Frame.of(player.moment.view, player.actor.trail).map(partial(series, extra=self.earlier))
        self.flat_frames = self.frames.map(merged)
        self.states = State(*map(series, player.moment.state))
        self.actions, self.log_probs = series(player.actor.trail.last_action), series(np.empty((0, self.agents), "f"))
        self.values = series(np.empty((0, self.agents if network.values_agents else 1), "f"))
        self.advantages, self.returns = np.zeros_like(self.values), np.zeros_like(self.values)
        self.acted = np.zeros(self.values.shape[:2], bool)
        rewards, done, heirs = (np.zeros((self.length, self.rows), kind) for kind in (np.float32, bool, np.int64))
        self._outcomes = Outcomes(rewards, done, np.zeros_like(self.values[1:]), heirs)
        self._latest = np.arange(self.earlier * self.rows).reshape(self.earlier, self.rows)

    def collect(self, order: np.ndarray, gamma: float, lam: float) -> None:
        """Play on from where the last rollout stopped, with the agents deciding in `order`."""
        for series, flat in zip(self.frames, self.flat_frames, strict=True):
            series[: self.earlier] = flat[self._latest]
        self._outcomes.final_values[:] = 0
        self.crew.play(partial(self._play, order))
        self.crew.count_episodes(in_all_ranks=True)
        values = self.network.return_scale.restore(self.values)
        self.advantages[:-1] = gae(self._outcomes, values, self.acted, gamma, lam)
        self.returns[:-1] = self.advantages[:-1] + values[:-1]
        self.acted[-1] = False
        self._line_up()

    def _play(self, order: np.ndarray, player: Player) -> None:
        actor, rows, outcomes = player.actor, player.rows, self._outcomes
        with player.turn:
            actor.refresh(self.flat_frames, np.arange(self._latest.size).reshape(self._latest.shape)[:, rows])
        for now in range(self.length):
            state = player.moment.state
            decision = player.act(deterministic=False, order=order, state=state)
            for series, part in zip(self.frames, decision.frame, strict=True):
                series[self.earlier + now, rows] = part
            kept = (*self.states, self.actions, self.log_probs, self.values)
            for series, value in zip(kept, (*state, *decision[1:]), strict=True):
                series[now, rows] = value
            self.acted[now, rows] = decision.frame.alive.any(1)

            step = player.step(decision.actions)
            outcomes.rewards[now, rows], outcomes.done[now, rows] = step.reward, step.done
            outcomes.heirs[now, rows] = step.heir
            if step.final is not None:
                with player.turn:
                    final = self.network.return_scale.restore(actor.values(step.final, step.truncated))
                outcomes.final_values[now, rows][step.truncated] = final
            actor.forget(step.left)
            player.tally.add(step)
        with player.turn:
            self.values[-1, rows] = actor.values(player.moment)
        self.acted[-1, rows] = player.moment.view.alive.any(1)

    def _line_up(self) -> None:
        """Close the gaps in which rows waited, so that a stretch holds consecutive steps of its own row."""
        counts, rows = self.acted.sum(0), np.arange(self.rows)
        earlier, blank = np.arange(self.earlier)[:, None], np.full((self.stretch, self.rows), self.length)
        played = np.concatenate([(~self.acted).argsort(0, kind="stable"), blank])
        times = np.concatenate([earlier.repeat(self.rows, 1), self.earlier + played])
        self._timeline = times * self.rows + rows  # places in the flat frames
        self._latest = np.take_along_axis(self._timeline, counts + earlier, 0)
        firsts = np.arange(0, self.length, self.stretch)[:, None]
        self._firsts = (firsts * self.rows + rows)[firsts < counts]
        self.stretches = len(self._firsts)

    def standardise(self) -> None:
        """Give all ranks' advantages a mean of 0 and a spread of 1, and show the returns to their normaliser."""
        self.network.return_scale.update(self.returns[self.acted].reshape(-1, 1))
        counted = self.frames.alive[self.earlier :] if self.network.values_agents else self.acted
        _, mean, variance = ranks.moments(self.advantages[counted].reshape(-1, 1))
        self.advantages[:-1] = (self.advantages[:-1] - mean) / (variance**0.5 + 1e-8)

    def places(self, stretches: np.ndarray) -> np.ndarray:
        """(P + T, S) among the flat frames, for the stretches with these numbers, from 0 to `self.stretches`."""
        later = self.rows * np.arange(self.earlier + self.stretch)[:, None]
        return self._timeline.take(self._firsts[stretches] + later)

    def minibatch(self, stretches: np.ndarray) -> Minibatch:
        earlier, present = np.split(self.places(stretches), [self.earlier])
        steps = present.ravel() - self.earlier * self.rows

        def take(series: np.ndarray) -> np.ndarray:
            return merged(series).take(steps, 0)

        stretch = Stretch(self.flat_frames, earlier, present, take(self.actions), State(*map(take, self.states)))
        return Minibatch(stretch, *map(take, (self.acted, self.log_probs, self.values, self.advantages, self.returns)))

    def update_scales(self) -> None:
        """Show this rollout to the network's normalisers. Only after its update: they are frozen until then."""
        frames = self.frames.map(lambda part: merged(part[self.earlier : -1]))
        self.network.update_scales(frames, State(*(merged(part[:-1]) for part in self.states)))
