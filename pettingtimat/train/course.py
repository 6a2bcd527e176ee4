"""The environments of an online run, and whose turn it is to be played."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from statistics import fmean

import numpy as np

from .. import ranks
from ..model.network import Network
from ..seeds import derive_one
from ..settings import TASKS_AT_ONCE, HappoSettings
from ..wrappers.task import Task
from .advantages import usual_gamma, usual_lambda
from .mastery import Mastery
from .metrics import Row
from .rollout import Rollout

_LEAST_NEED, _FORGETTING = 0.2, 0.01  # the weight of a course that is always won; that of one more episode


class Course:
    """One environment. Between its turns, its episodes wait where they are."""

    rollout: Rollout
    mastery: Mastery
    order: np.ndarray  # in which its agents decide, in the latest rollout

    def __init__(self, task: Task, settings: HappoSettings, number: int) -> None:
        self.task, self.settings, self.number = task, settings, number
        self.seed = derive_one(settings.seed, "course", number) if number else settings.seed
        limit = task.findings().time_limit
        self.gamma = usual_gamma(limit) if settings.gamma is None else settings.gamma
        self.gae_lambda = usual_lambda(limit) if settings.gae_lambda is None else settings.gae_lambda
        self.has_rivals = any(task.roster.spec.teams)
        self.win_rate, self.wait = 0.0, 0.0
        self.lengths: list[float] = []

    @property
    def columns(self) -> tuple[str, str]:
        """Its own figures among several courses'."""
        return f"env_{self.number + 1}_return", f"env_{self.number + 1}_win_rate"

    @contextmanager
    def open(self, network: Network, step: int, threads: int) -> Iterator[None]:
        settings, task = self.settings, self.task
        batch = ranks.share(settings.batch, "batch")
        usual = ranks.from_first(lambda: task.usual_envs(settings.workers, settings.batch, ranks.count()))
        size = ranks.share(settings.envs, "envs") if settings.envs else -(-usual // ranks.count())
        with closing(task.batch(size, batch, settings.workers, sum_rewards=settings.team_reward == "sum")) as envs:
            self.rollout = Rollout(network, envs, batch, self.seed, step, threads)
            self.mastery = Mastery(envs.size * ranks.count())
            try:
                yield
            finally:
                del self.rollout

    def play(self, rng: np.random.Generator) -> bool:
        """One rollout. Returns whether nothing is left to learn."""
        rollout = self.rollout
        self.order = ranks.from_first(lambda: rng.permutation(rollout.agents))
        rollout.collect(self.order, self.gamma, self.gae_lambda)
        # One team's perfect record would be another's reason to learn.
        return not self.has_rivals and self.mastery.reached(rollout.crew.tally.returns())

    def report(self) -> Row:
        """The episodes that ended in the latest rollout."""
        row = self.rollout.crew.tally.take()
        if row["win_rate"] is not None and row["episodes"]:
            self.win_rate += (row["win_rate"] - self.win_rate) * (1 - (1 - _FORGETTING) ** row["episodes"])
        if row["mean_length"]:
            self.lengths = [*self.lengths[-9:], row["mean_length"]]
        return row | dict(zip(self.columns, (row["mean_return"], row["win_rate"]), strict=True))


def next_up(courses: Sequence[Course]) -> list[Course]:
    """They take turns, and one that is still lost has up to six times as many as one that is won."""
    chosen = sorted(courses, key=lambda course: course.wait)[:TASKS_AT_ONCE]
    for course in chosen:
        course.wait += 1 / (1 + _LEAST_NEED - course.win_rate)
    return chosen


def combined(rows: Sequence[Row]) -> Row:
    """Counts of episodes add up, and any other figure is the mean over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name in row)
    known = {name: [value for row in rows if (value := row.get(name)) is not None] for name in names}
    return {
        name: (sum if name.endswith("episodes") else fmean)(values) if values else None
        for name, values in known.items()
    }
