"""Measuring a policy on fresh episodes."""

from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from ..model.actor import Actor
from ..policy import TIMAT, as_policy
from ..seeds import derive, derive_one
from ..settings import EvalSettings
from ..wrappers.tally import Tally, return_columns
from ..wrappers.task import EnvLike, Task
from .cpu import acting_threads


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    mean_return: float  # with several teams, the first one's, as are the spread and the win rate
    std_return: float
    mean_length: float
    win_rate: float | None  # None where the environment reports no `battle_won`
    team_returns: dict[str, float]
    cut_off: int  # episodes that reached `max_steps`
    deterministic: bool
    env: str | None  # its name, if it has one
    simulated: bool  # the result is the built-in simulator's, not StarCraft II's


def evaluate(
    policy: TIMAT | str | PathLike, env: EnvLike | Task, episodes: int = EvalSettings.episodes, **settings: Any
) -> Evaluation:
    """Play exactly `episodes` episodes. `settings` are those of `EvalSettings`."""
    policy = as_policy(policy)
    chosen = EvalSettings.of({"episodes": episodes, "team_reward": policy.team_reward, **settings})
    task = policy.fitted(env, chosen.teams)
    summed, spec = chosen.team_reward == "sum", task.roster.spec
    envs = task.batch(
        chosen.envs, chosen.episodes, chosen.workers, sum_rewards=summed, max_steps=chosen.max_steps, training=False
    )
    rows = envs.size * len(spec.teams)
    with closing(envs), acting_threads(rows * spec.agents):
        # Each environment owes a fixed number of episodes. Taking the first to finish would favour short ones.
        owed = np.bincount(np.arange(chosen.episodes) % envs.size)
        actor = Actor(policy, rows, spec.agents, derive_one(chosen.seed, "evaluation actions"))
        moment, tally = envs.reset(derive(chosen.seed, "evaluate", count=envs.size)), Tally(envs)
        while (owed > 0).any():
            step = envs.step(actor.act(moment.view, deterministic=chosen.deterministic).actions.cpu().numpy())
            owed -= tally.add(step, owed > 0)
            actor.forget(step.left)
            moment = step.next
    summary: dict[str, Any] = tally.take(chosen.max_steps)
    names = task.roster.team_names()
    returns = [summary.pop(column) for column in return_columns(len(names))]
    return Evaluation(
        **summary,
        mean_return=returns[0],
        team_returns=dict(zip(names, returns, strict=True)),
        deterministic=chosen.deterministic,
        env=task.recipe.name if task.recipe else None,
        simulated=task.simulated,
    )
