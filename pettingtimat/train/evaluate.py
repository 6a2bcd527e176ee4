"""Measuring a policy on fresh episodes."""

from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from ..loading import as_policy
from ..policy import Policy
from ..seeds import derive, own_streams
from ..settings import EvalSettings
from ..wrappers.tally import episodes_owed, return_columns
from ..wrappers.task import EnvLike, Task
from ..wrappers.watchdog import watching
from .cpu import usual_threads
from .crew import Crew, Player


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
    policy: Policy | str | PathLike, env: EnvLike | Task, episodes: int = EvalSettings.episodes, **settings: Any
) -> Evaluation:
    """Play exactly `episodes` episodes. `settings` are those of `EvalSettings`."""
    policy = as_policy(policy)
    chosen = EvalSettings.of({"episodes": episodes, "team_reward": policy.team_reward, **settings})
    rules: dict[str, Any] = {"sum_rewards": chosen.team_reward == "sum", "max_steps": chosen.max_steps}

    def play(player: Player) -> None:
        owed = episodes_owed(chosen.episodes, envs.size)[player.span]
        while (owed > 0).any():
            step = player.step(player.act(deterministic=chosen.deterministic).actions)
            owed -= player.tally.add(step, owed > 0)
            player.actor.forget(step.left)

    with watching(chosen.env_timeout):
        task = policy.fitted(env, chosen.teams)
        with (
            own_streams(chosen.seed, "evaluate"),
            closing(task.batch(chosen.envs, chosen.episodes, chosen.workers, training=False, **rules)) as envs,
        ):
            seeds = [derive(chosen.seed, purpose, count=envs.size) for purpose in ("evaluate", "evaluation actions")]
            crew = Crew(policy, envs, np.stack(seeds), chosen.threads or usual_threads())
            crew.play(play)
    crew.count_episodes(in_all_ranks=False)
    summary: dict[str, Any] = crew.tally.take(chosen.max_steps)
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
