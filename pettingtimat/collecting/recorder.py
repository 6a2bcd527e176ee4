"""The steps of a batch of environments, sorted into whole episodes."""

import time
from dataclasses import replace

import numpy as np

from ..data.episodes import BLOCK_BYTES, Episodes, starts_of
from ..data.writer import Writer
from ..wrappers.contract import EnvBatch, Step, View
from ..wrappers.tally import episodes_owed

_SAVE_SECONDS = 5


class Recorder:
    def __init__(self, envs: EnvBatch, episodes: int, writer: Writer) -> None:
        self.writer, self.rows = writer, len(envs.spec.teams)
        self.owed = episodes_owed(episodes, envs.size)
        # A track is one row's part in an episode. The steps in `_pending` carry its number as their episode's.
        self._tracks = np.arange(envs.size * self.rows)
        self._fresh = np.ones((len(self._tracks), envs.spec.agents), bool)
        self._returns, self._lengths = np.zeros(envs.size), np.zeros(envs.size)
        self._pending: list[Episodes] = []
        self._finished: dict[int, tuple[float, float]] = {}  # returns and verdicts, by the number of the episode
        self._finished_bytes, self._drafted, self._saved_at = 0.0, 0, time.monotonic()

    def add(self, view: View[np.ndarray], actions: np.ndarray, step: Step) -> None:
        steps, firsts = Episodes.of(view, actions, self._tracks, self._fresh, step.reward), slice(0, None, self.rows)
        self._pending.append(steps.only(np.repeat(self.owed > 0, self.rows)))
        self._fresh = (self._fresh & ~view.alive) | step.left | step.over[:, None]
        self._returns, self._lengths = self._returns + step.reward[firsts], self._lengths + 1
        over = step.over[firsts]
        for env in np.flatnonzero(over & (self.owed > 0)):
            self._finished[self._tracks[env * self.rows] // self.rows] = self._returns[env], step.won[firsts][env]
            self._finished_bytes += self._lengths[env] * steps.bytes / len(over)
        self._returns[over] = self._lengths[over] = 0
        self.owed, self._tracks = self.owed - over, self._tracks + len(self._tracks) * step.over
        if self._finished_bytes >= 4 * BLOCK_BYTES:
            self.save()
        elif len(self._finished) > self._drafted and time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            self.save(draft=True)

    def save(self, draft: bool = False) -> None:
        """Hand the finished episodes to the writer. The clock only calls for drafts, so it never shapes the file."""
        if not self._finished:
            return
        steps, finished = Episodes.joined(self._pending), dict(sorted(self._finished.items()))
        done = np.isin(steps.episode // self.rows, list(finished))
        places = np.flatnonzero(done)[steps.episode[done].argsort(kind="stable")]
        # A reward that comes while a row waits belongs to its last action.
        acted = np.count_nonzero(steps.seen.alive[places], 1) > 0
        heads = np.flatnonzero(acted | starts_of(steps.episode[places]))
        rewards = np.add.reduceat(steps.rewards[places], heads)[acted[heads]]
        played = steps.take(places[acted])
        returns, won = np.array(list(finished.values())).T
        self.writer.add(
            replace(played, rewards=rewards, episode=played.episode // self.rows), returns, won, draft=draft
        )
        if not draft:
            self._pending, self._finished, self._finished_bytes = [steps.only(~done)], {}, 0.0
        self._drafted, self._saved_at = len(self._finished), time.monotonic()
