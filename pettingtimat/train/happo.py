"""Online TIMAT: HAPPO on one shared network."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from os import PathLike
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .. import ranks
from ..interrupts import uninterrupted
from ..loading import as_policy
from ..policy import Policy
from ..seeds import derive_one, seeded_weights
from ..settings import (
    AIMING,
    ALGORITHMS,
    EVAL_EPISODES,
    FINE_TUNING,
    SEVERAL_ENVS,
    WARMUP_STEPS,
    EnvSettings,
    HappoSettings,
)
from ..wrappers.tally import return_columns
from ..wrappers.task import Envs, Task, with_one_state
from ..wrappers.watchdog import timeout_here, watching
from .course import Course, combined, next_up
from .cpu import one_torch_thread, side_by_side
from .evaluate import evaluate
from .metrics import Row
from .objective import FIGURES, Terms, happo_factor, happo_loss, log_ratios
from .parts import in_parts
from .run import Run

_COLUMNS = (
    "episodes", "mean_return", "win_rate", "mean_length", "eval_episodes", "eval_mean_return", "eval_win_rate",
    *FIGURES, "updates", "update_seconds",
)  # fmt: skip
_SLOWER, _FASTER, _SLOWEST = 0.7, 1.1, 0.01
_EXPLORING_STEPS = 100_000  # after these, kind_entropy has halved, however long the run
_EVAL_SHARE = 0.2


class _Turn(NamedTuple):
    """The agents of one course that learn together."""

    course: Course
    agents: np.ndarray
    factors: np.ndarray | None  # (T, stretches, N), if they are fixed for the turn


class HAPPO:
    """Trains `policy` on `env`, or on a list of environments, in place. `settings` are those of `HappoSettings`.

    A baseline has its authors' settings unless you give others, and those make this plain PPO.

    With `out`, the run is kept in that folder, and with `resume` it goes on from the checkpoint there.
    `callback` is given each row of the metrics.
    """

    def __init__(
        self,
        policy: Policy | str | PathLike,
        env: Envs,
        *,
        out: str | PathLike | None = None,
        resume: bool = False,
        progress: bool = True,
        callback: Callable[[Row], object] | None = None,
        **settings: Any,
    ) -> None:
        self.policy = policy = as_policy(policy)
        with watching(EnvSettings(env_timeout=settings.get("env_timeout", timeout_here())).env_timeout):
            tasks = with_one_state(policy.tasks_of(env))
            for task in tasks:
                task.findings()  # the survey
        teams = settings.pop("teams", None)
        if teams is not None or policy.teams:  # otherwise, a resumed run's own
            settings["teams"] = policy.teams if teams is None else teams
        usual = self._usual_settings(tasks)
        self.run = Run(policy, HappoSettings, usual, settings, _subject(tasks), out, resume, progress, callback)
        self.settings = self.run.settings
        for task in tasks:
            task.split(self.settings.teams).refuse_rivals()
        policy.take_up([task.split(self.settings.teams) for task in tasks], self.settings.seed)
        tasks = [policy.fitted(task, self.settings.teams) for task in tasks]
        self.courses = [Course(task, self.settings, number) for number, task in enumerate(tasks)]
        policy.adopt(tasks[0])
        policy.team_reward, policy.masks_in_infos = self.settings.team_reward, tasks[0].findings().masks_in_infos
        with seeded_weights(self.settings.seed, "critic"):
            policy.add_critic(tasks[0].state.sizes)
        other_teams = return_columns(max(len(task.roster.team_names()) for task in tasks))[1:]
        own_figures = [name for course in self.courses for name in course.columns] * (len(tasks) > 1)
        scenarios = [task.recipe.scenario_digest() for task in tasks if task.recipe and task.recipe.scenario_file]
        self.run.prepare((*_COLUMNS, *other_teams, *own_figures), _title(tasks), tasks, {"scenarios": scenarios})

    @property
    def metrics(self) -> list[Row]:
        """The rows of `metrics.csv`."""
        return list(self.run.metrics)

    def learn(self, steps: int | None = None, *, minutes: float | None = None) -> Self:
        """Train in whole rollouts, until `steps` environment steps or `minutes` have run out, with a resumed run's."""
        run = self.run
        with run.within(steps, minutes), watching(self.settings.env_timeout), ExitStack() as stack:
            for course in self.courses if run.share_left else ():
                stack.enter_context(course.open(self.policy, run.step, run.threads))
            with run.learning():
                while run.unfinished():
                    self._iterate(next_up(self.courses))
        return self

    def _usual_settings(self, tasks: Sequence[Task]) -> dict[str, Any]:
        policy, first = self.policy, tasks[0]
        usual: dict[str, Any] = dict(AIMING) if first.roster.spec.aims else {}
        if policy.has_learned and all(policy.reads(task.roster.spec) for task in tasks):
            usual |= FINE_TUNING if policy.algo == "timat" else {}
            has_critic = policy.critic is not None and policy.state_features == first.state.sizes
            usual["warmup"] = 0 if has_critic and policy.return_scale.count else WARMUP_STEPS * len(tasks)
        if len(tasks) > 1:  # half of the steps, in rollouts as long as usual
            usual |= SEVERAL_ENVS | ({"envs": first.usual_envs(0, 1) // 2} if all(t.simulated for t in tasks) else {})
        usual |= ALGORITHMS[policy.algo]
        if first.new is None or first.launches_game:  # their authors' number is out of reach
            usual.pop("envs", None)
        return usual

    def _iterate(self, courses: Sequence[Course]) -> None:
        settings, run = self.settings, self.run
        with one_torch_thread():
            mastered = [course.play(run.rng) for course in courses]
            resting = settings.rest and all(mastered)
            began = time.perf_counter()
            row = self._update(courses, only_critic=resting or run.step < settings.warmup)
            row |= {"update_seconds": time.perf_counter() - began} | combined([course.report() for course in courses])
        # An instance that can't be copied is in the middle of an episode, so it can't be evaluated on.
        judged = [course for course in self.courses if course.task.new]

        def evaluation() -> Row:
            return ranks.from_first(lambda: combined([self._evaluate(course) for course in judged]))

        with one_torch_thread(), uninterrupted():
            for course in () if resting else courses:
                course.rollout.update_scales()
        due = run.advance(sum(course.rollout.steps for course in courses), settings.evals)
        run.log(row, evaluation if due and judged else None)

    def _update(self, courses: Sequence[Course], only_critic: bool) -> Row:
        settings, run = self.settings, self.run
        assert self.policy.critic is not None
        for course in courses:
            course.rollout.standardise()
        only: list[Tensor] | None = list(self.policy.critic.parameters()) if only_critic else None
        logged, overshot = [], False
        for turns in self._turns(courses):
            for minibatch in self._shuffled(turns):
                parts = []
                for turn, stretches in zip(turns, minibatch, strict=True):
                    terms = self._terms(turn, stretches, 1 / len(turns))
                    parts += [(turn, terms, some) for some in self._parts(turn.course, stretches)]
                gradient, figures = run.gradient(lambda part: self._loss(*part), parts, only)
                if figures[FIGURES.index("kl")] > settings.max_kl > 0:
                    overshot = True
                    break
                run.descend(gradient)
                logged.append(figures)
        # The step that went too far has been taken, so only shorter steps can prevent the next.
        run.pace = max(run.pace * _SLOWER, _SLOWEST) if overshot else min(run.pace * _FASTER, 1)
        return {"updates": len(logged), **dict(zip(FIGURES, map(fmean, zip(*logged, strict=True)), strict=False))}

    def _turns(self, courses: Sequence[Course]) -> Iterator[list[_Turn]]:
        """A single turn for all agents at once, or one for each."""
        if not self.settings.sequential:
            yield [_Turn(course, course.order, None) for course in courses]
            return
        for place in range(max(len(course.order) for course in courses)):
            learning = [course for course in courses if place < len(course.order)]
            yield [_Turn(course, course.order[place, None], self._factors(course)) for course in learning]

    def _terms(self, turn: _Turn, stretches: np.ndarray, share: float) -> Terms:
        course, rollout = turn.course, turn.course.rollout
        alive = rollout.flat_frames.alive.take(rollout.places(stretches)[rollout.earlier :].ravel(), 0)
        weights = np.zeros(rollout.agents, np.float32)
        weights[turn.agents] = share / max(int(alive[:, turn.agents].sum()), 1)
        settings, left = self.settings, self.run.share_left
        bonus = settings.entropy + settings.rival_entropy * left * course.has_rivals
        kind_bonus = settings.kind_entropy * left / (1 + self.run.step / len(self.courses) / _EXPLORING_STEPS)
        return Terms(course.order, weights, share / int(alive.any(1).sum()), bonus, kind_bonus)

    def _loss(self, turn: _Turn, terms: Terms, stretches: np.ndarray) -> tuple[Tensor, Tensor]:
        rollout = turn.course.rollout
        factor = None if turn.factors is None else turn.factors[:, stretches].reshape(-1, rollout.agents)
        return happo_loss(self.policy, rollout.minibatch(stretches), factor, terms, self.settings)

    def _factors(self, course: Course) -> np.ndarray:
        """(T, stretches, N) factors under the present weights: shared weights move every agent's ratio."""
        rollout, order = course.rollout, course.order

        @torch.no_grad()
        def of_part(stretches: np.ndarray) -> np.ndarray:
            batch = rollout.minibatch(stretches)
            scores = self.policy(batch.stretch, order)
            log_ratio, steps = log_ratios(scores, batch), len(batch.acted)
            factor = happo_factor(log_ratio, scores.spots, steps, order, self.settings.max_factor)
            return factor.reshape(rollout.stretch, len(stretches), -1)

        parts = self._parts(course, np.arange(rollout.stretches))
        return np.concatenate(side_by_side(of_part, parts, self.run.threads), 1)

    def _shuffled(self, turns: Sequence[_Turn]) -> Iterator[tuple[np.ndarray, ...]]:
        """Minibatches, each with some stretches of every course."""
        sizes = [turn.course.rollout.stretches for turn in turns]
        count = min(self.settings.minibatches, *ranks.gathered(min(sizes)))
        for _ in range(self.settings.epochs):
            yield from zip(*(np.array_split(self.run.rng.permutation(size), count) for size in sizes), strict=True)

    def _parts(self, course: Course, stretches: np.ndarray) -> list[np.ndarray]:
        return in_parts(stretches, course.rollout.stretch, course.task.roster.spec, self.policy, self.run.threads)

    def _evaluate(self, course: Course) -> Row:
        settings, run = self.settings, self.run
        length = min(fmean(course.lengths or [settings.max_steps]), settings.max_steps)
        all_steps = (run.step - run.budget.first_step) / (1 - run.share_left)
        affordable = round(_EVAL_SHARE * all_steps / settings.evals / length / len(self.courses))
        episodes = settings.eval_episodes or min(max(affordable, 1), EVAL_EPISODES)
        shared = {name: getattr(settings, name) for name in (*EnvSettings.names(), "threads")}
        seed = derive_one(course.seed, "evaluation", run.step)
        result = evaluate(self.policy, course.task, episodes, seed=seed, **shared)
        return {"eval_episodes": episodes, "eval_mean_return": result.mean_return, "eval_win_rate": result.win_rate}


def _subject(tasks: Sequence[Task]) -> dict[str, Any]:
    """Nothing, unless the command line could name them."""
    recipes = [recipe for task in tasks if (recipe := task.storable_recipe)]
    if len(recipes) < len(tasks) or any(recipe.args != recipes[0].args for recipe in recipes):
        return {}
    names = [recipe.name for recipe in recipes]
    return {"env": names if len(names) > 1 else names[0], "env_arg": recipes[0].written_args()}


def _title(tasks: Sequence[Task]) -> str:
    if len(tasks) == 1 and tasks[0].recipe:
        return str(tasks[0].recipe)
    name = f"{len(tasks)} environments" if len(tasks) > 1 else "training"
    return name + " (simulator)" * any(task.simulated for task in tasks)
