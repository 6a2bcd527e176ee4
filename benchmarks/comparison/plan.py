"""From a request to its trials."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pettingtimat.loading import load
from pettingtimat.train.budget import Budget
from pettingtimat.train.devices import device_named
from pettingtimat.wrappers.cores import usable_cores
from pettingtimat.wrappers.errors import UsageError
from pettingtimat.wrappers.recipe import Recipe
from pettingtimat.wrappers.task import Task

from .methods import COMMON, Method, reason_against, starting_policy
from .options import Request
from .trial import Trial, sources_of


class Contest(NamedTuple):
    """The comparison on one environment."""

    recipe: Recipe
    trials: list[Trial]
    left_out: dict[str, str]  # the reasons, by the methods' titles
    has_rivals: bool


def plan(request: Request) -> list[Contest]:
    """Raises for whatever can be found wrong before anything is trained."""
    options = request.options
    device_named(options.device)
    if options.jobs and options.jobs > usable_cores():
        raise UsageError(f"{options.jobs} jobs would take time from each other on {usable_cores()} cores: give fewer")
    if options.init and (algo := load(options.init).algo) != "timat":
        raise UsageError(f"{options.init} holds a {algo} policy: --init takes one of TIMAT's")
    if (out := Path(options.out).expanduser()).is_file():
        raise UsageError(f"{out} is a file: --out names a folder")
    tasks = [Task.from_recipe(recipe) for recipe in request.recipes]
    # A game is a process of its own, and needs the other cores.
    jobs = options.jobs or (1 if any(task.launches_game for task in tasks) else usable_cores())
    contests = [_contest(request, task, jobs, out) for task in tasks]
    if not any(contest.trials for contest in contests):
        reasons = (f"{title}: {why}" for contest in contests for title, why in contest.left_out.items())
        raise UsageError(f"no method applies. {'. '.join(reasons)}")
    return contests


def in_order(contests: Iterable[Contest]) -> list[Trial]:
    """Seed by seed, so that a drift of the machine's speed falls on all methods alike."""
    return [trial for contest in contests for trial in sorted(contest.trials, key=lambda trial: trial.seed)]


def _contest(request: Request, task: Task, jobs: int, out: Path) -> Contest:
    options, recipe = request.options, task.recipe
    assert recipe is not None
    budget, split = Budget.of(options.steps, options.minutes, 0, 0.0), task.split(options.teams)
    split.refuse_rivals()
    if task.simulated:
        _compile_simulator(task)
    common = {name: getattr(options, name) for name in COMMON if name in options.names() and name != "evals"}
    contest = Contest(recipe, [], {}, any(split.roster.spec.teams))

    def settings(method: Method, seed: int) -> dict[str, Any]:
        return method.settings(recipe) | common | {"seed": seed}

    for method in request.methods:
        if reason := reason_against(method, task, settings(method, 0), options.init):
            contest.left_out[method.title] = reason
            continue
        init = starting_policy(method, recipe, options.init)
        rest = budget, options.episodes, options.evals, usable_cores() // jobs, jobs, init, sources_of(task, init), out
        contest.trials.extend(Trial(recipe, method, settings(method, seed), *rest) for seed in request.seeds)
    return contest


def _compile_simulator(task: Task) -> None:
    """It is every method's environment, so the one that happens to run first shouldn't pay for it."""
    with task.one() as env:
        env.reset(seed=0)
        env.state()
        env.step(dict.fromkeys(env.agents, 1))
