"""Training and evaluating one trial, in a process of its own."""

import math
import resource
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

from pettingtimat.atomic import write_atomically
from pettingtimat.policy import Policy
from pettingtimat.seeds import derive_one
from pettingtimat.settings import EvalSettings, HappoSettings
from pettingtimat.train.evaluate import evaluate
from pettingtimat.train.happo import HAPPO
from pettingtimat.wrappers.errors import UsageError
from pettingtimat.wrappers.task import Task

from .methods import COMMON, MASKABLE, new_policy
from .trial import Point, Trial

Report = Callable[[float, Point | None], None]  # is given the share that is done, and the latest evaluation


class Judge:
    """Evaluates at the squares of evenly spread shares of the budget, so that an early success is timed closely."""

    def __init__(self, trial: Trial, task: Task, report: Report) -> None:
        self.trial, self.task, self.report, self.points = trial, task, report, list[Point]()
        self._began, self._earlier_seconds = time.perf_counter(), 0.0
        self._setup: float | None = None
        self._share = self._next_pulse = 0.0

    def resume(self, step: int, seconds: float) -> None:
        """Evaluations after the checkpoint were of weights that are lost."""
        self.points = [point for point in self.trial.points() if point.step <= step]
        self._earlier_seconds = seconds

    def look(self, policy: Policy, step: int, seconds: float) -> None:
        """`seconds` are the trainer's own, to which this adds the time that it took to start."""
        trial = self.trial
        if self._setup is None:
            self._setup = time.perf_counter() - self._began - (seconds - self._earlier_seconds)
        share = trial.budget.share_spent(step, seconds)
        number = min(math.floor(trial.evals * math.sqrt(share)), trial.evals - (share < 1))
        if number > (self.points[-1].number if self.points else 0):
            self.points.append(Point(number, step, seconds + self._setup, *self._play(policy, number), _peak_memory()))
            trial.keep(self.points)
        self._share, self._next_pulse = share, 0.0
        self.pulse()

    def pulse(self) -> None:
        """Report, at most once a second."""
        if time.monotonic() >= self._next_pulse:
            self._next_pulse = time.monotonic() + 1
            self.report(self._share, self.points[-1] if self.points else None)

    def _play(self, policy: Policy, number: int) -> tuple[float, float | None]:
        trial = self.trial
        common = EvalSettings.pick({name: value for name, value in trial.settings.items() if name in COMMON})
        common["seed"] = derive_one(trial.seed, "comparison", number)
        # A battle's start follows the chances drawn in the one before, so each gets an environment of its own.
        envs = min(trial.episodes, 1024) if self.task.simulated else None
        result = evaluate(policy, self.task, trial.episodes, envs=envs, **common)
        return result.mean_return, result.win_rate


def run_trial(trial: Trial, report: Report) -> None:
    write_atomically(trial.folder / "trial.json", trial.description().encode())
    task, settings = Task.from_recipe(trial.recipe), trial.settings
    if trial.method.algo == MASKABLE:
        train_maskable = import_module(".maskable", __package__).train_maskable  # optional, and not timed
        judge = Judge(trial, task.flattened(), report)
        train_maskable(judge.task, settings, trial.budget, judge.look, judge.pulse)
        return
    judge = Judge(trial, task, report)
    policy = new_policy(trial.method, task, settings, trial.init)
    judge.task = policy.task_of(task)

    def look(_: object = None) -> None:
        judge.look(policy, trainer.run.step, trainer.run.seconds)

    chosen = HappoSettings.pick(settings) | {"evals": 0}
    trainer = HAPPO(policy, judge.task, out=trial.folder / "run", resume=True, progress=False, callback=look, **chosen)
    judge.resume(trainer.run.step, trainer.run.seconds)
    trainer.learn(trial.budget.steps, minutes=trial.budget.minutes)
    look()  # in case a run was stopped between its last checkpoint and its last evaluation


def work(trial: Trial, pipe: Connection) -> None:
    """Sends its progress, and the text of any failure. Once nobody listens, it saves and stops."""

    def report(share: float, latest: Point | None) -> None:
        try:
            pipe.send((share, latest))
        except BrokenPipeError:
            raise KeyboardInterrupt from None

    try:
        run_trial(trial, report)
    except KeyboardInterrupt:
        return
    except Exception as error:  # whatever the environment or a library raises
        with suppress(BrokenPipeError):
            pipe.send(str(error) if isinstance(error, UsageError) else traceback.format_exc())


def _peak_memory() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    # On Linux that figure starts at the parent's.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
