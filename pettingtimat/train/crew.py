"""A batch of environments in groups, each played by an actor and a thread of its own."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ranks
from ..model.actor import Actor, Decision
from ..model.network import Network
from ..wrappers.contract import EnvBatch, Moment, Step
from ..wrappers.tally import Tally
from .cpu import side_by_side


class Stopped(Exception):
    """Another group's thread has failed, or the user has interrupted."""


class Player:
    """One group, which has the environments `span` and the `rows` of the whole batch."""

    moment: Moment

    def __init__(self, network: Network, envs: EnvBatch, first: int, seed: int, crew: "Crew") -> None:
        each = len(envs.spec.teams)
        self.span, self.rows = slice(first, first + envs.size), slice(first * each, (first + envs.size) * each)
        self.envs, self.tally, self.turn, self._stopped = envs, Tally(envs), crew.turn, crew.stopped
        self.actor = Actor(network, envs.size * each, envs.spec.agents, seed)

    def act(self, **how: Any) -> Decision:
        if self._stopped.is_set():
            raise Stopped
        with self.turn:
            return self.actor.act(self.moment.view, **how)

    def step(self, actions: np.ndarray) -> Step:
        """Call `actor.forget` before the next `act`."""
        step = self.envs.step(actions)
        self.moment = step.next
        return step


class Crew:
    """While one group's environments step in their workers, the policy acts on the other's."""

    def __init__(self, network: Network, envs: EnvBatch, seeds: np.ndarray, threads: int) -> None:
        """`seeds` (2, envs.size) are for the environments, and for the sampling in a group that begins with each."""
        threads = threads if network.device.type == "cpu" else 1
        groups, self.turn, self.stopped = envs.groups(threads), threading.Semaphore(threads), threading.Event()
        firsts = np.cumsum([0, *(group.size for group in groups[:-1])])
        self.players = [
            Player(network, group, first, int(seeds[1, first]), self)
            for group, first in zip(groups, firsts, strict=True)
        ]
        self.tally = Tally(envs)

        def reset(player: Player) -> None:
            player.moment = player.envs.reset(seeds[0, player.span])

        self.play(reset)

    def play(self, work: Callable[[Player], None]) -> None:
        def guarded(player: Player) -> None:
            try:
                work(player)
            except Stopped:
                return  # the cause is raised in its place
            except BaseException:
                self.stopped.set()
                raise

        try:
            side_by_side(guarded, self.players, len(self.players))
        except BaseException:
            self.stopped.set()
            raise

    def count_episodes(self, in_all_ranks: bool) -> None:
        """Move the groups' finished episodes into `tally`."""
        mine = np.concatenate([player.tally.hand_over() for player in self.players])
        self.tally.finished += ranks.gathered(mine) if in_all_ranks else [mine]
