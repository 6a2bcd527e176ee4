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
from ..wrappers.task import EnvLike, Task
from .cpu import acting_threads
from .tally import Tally


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    mean_return: float
    std_return: float
    mean_length: float
    win_rate: float | None  # None where the environment reports no `battle_won`
    deterministic: bool
    env: str | None  # its name, if it has one
    simulated: bool  # the result is the built-in simulator's, not StarCraft II's


def evaluate(
    policy: TIMAT | str | PathLike, env: EnvLike | Task, episodes: int = EvalSettings.episodes, **settings: Any
) -> Evaluation:
    """Play exactly `episodes` episodes. `settings` are those of `EvalSettings`."""
    policy, task = as_policy(policy), Task.of(env)
    chosen = EvalSettings.of({"episodes": episodes, "team_reward": policy.team_reward, **settings})
    policy.check_fit(task.team.spec)
    summed = chosen.team_reward == "sum"
    envs = task.batch(chosen.envs, chosen.episodes, chosen.workers, sum_rewards=summed, max_steps=chosen.max_steps)
    with closing(envs), acting_threads(envs.size * task.team.spec.agents):
        # Each environment owes a fixed number of episodes. Taking the first to finish would favour short ones.
        owed = np.bincount(np.arange(chosen.episodes) % envs.size)
        actor = Actor(policy, envs.size, task.team.spec.agents, derive_one(chosen.seed, "evaluation actions"))
        moment, tally = envs.reset(derive(chosen.seed, "evaluate", count=envs.size)), Tally(envs.size)
        while (owed > 0).any():
            step = envs.step(actor.act(moment.view, deterministic=chosen.deterministic).actions.cpu().numpy())
            tally.add(step, owed > 0)
            actor.forget(step.done)
            owed -= step.done
            moment = step.next
    summary: dict[str, Any] = tally.take()
    name = task.recipe.name if task.recipe else None
    return Evaluation(**summary, deterministic=chosen.deterministic, env=name, simulated=task.simulated)
