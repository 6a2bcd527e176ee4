"""`collect`: a player, an environment, and a file."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from .. import ranks
from ..data.store import describe, open_store
from ..data.writer import Writer, writing
from ..interrupts import stoppable, uninterrupted, winding_up
from ..loading import as_policy
from ..policy import Policy
from ..seeds import derive, derive_one, own_streams
from ..settings import CollectSettings
from ..train.cpu import keep_freed_memory, one_torch_thread
from ..train.progress import ProgressBar
from ..wrappers.contract import EnvBatch
from ..wrappers.errors import UsageError
from ..wrappers.task import EnvLike, Task
from ..wrappers.watchdog import watching
from .players import DictPlayer, Player, PolicyPlayer, Sb3Model, from_callable
from .recorder import Recorder

RANDOM = "random"


@dataclass(frozen=True)
class Collection:
    """The whole dataset, with any episodes that it had before."""

    path: Path
    player: str
    episodes: int
    mean_return: float | None
    win_rate: float | None

    def __fspath__(self) -> str:
        return str(self.path)


def collect(
    player: Any,
    env: EnvLike | Task,
    episodes: int = CollectSettings.episodes,
    *,
    out: str | PathLike,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Collection:
    """Record exactly `episodes` episodes in the file `out`. `settings` are those of `CollectSettings`.

    `player` is a policy or its path, "random", an SB3 model, or a callable from the dicts `(observations, infos)` to
    one of actions. With `resume`, the episodes that `out` has are kept, and count.
    """
    if ranks.count() > 1:
        raise UsageError("collect runs in one process: start it without torchrun, or give each its own out and seed")
    if isinstance(player, str | PathLike) and player != RANDOM:
        player = as_policy(player)
    policy = player if isinstance(player, Policy) else None
    usual = {"team_reward": policy.team_reward} if policy else {}
    chosen, path = CollectSettings.of({"episodes": episodes, **usual, **settings}), Path(out).expanduser()
    with watching(chosen.env_timeout):
        task = policy.fitted(env, chosen.teams) if policy else Task.of(env).split(chosen.teams)
        task.refuse_rivals()
        name = _name(player, chosen)
        description = describe(task.roster, task.origin, task.storable_recipe, name)
        with stoppable(), writing(path, description, resume=resume) as writer:
            if writer.episodes < chosen.episodes:
                bar = ProgressBar(f"{task.recipe or 'collecting'}: {name}", writer.episodes / chosen.episodes, progress)
                _record(player, task, chosen, writer, bar)
    index = open_store(path).index
    return Collection(path, name, len(index.lengths), index.mean_return(), index.win_rate())


def _record(player: Any, task: Task, chosen: CollectSettings, writer: Writer, bar: ProgressBar) -> None:
    keep_freed_memory()
    # Episodes that are added later begin from other seeds.
    seed, left = derive_one(chosen.seed, "collect", writer.episodes), chosen.episodes - writer.episodes
    seated = _seated(player, task, chosen, left, seed)
    with own_streams(seed, "collect"), seated as (envs, playing), one_torch_thread(), bar:
        recorder, view = Recorder(envs, left, writer), envs.reset(derive(seed, "environments", count=envs.size)).view
        try:
            with watching(last_word=recorder.save):
                while (recorder.owed > 0).any():
                    actions = playing.play(view, chosen.noise)
                    step = envs.step(actions)
                    with uninterrupted():
                        recorder.add(view, actions, step)
                    playing.forget(step.left)
                    view = step.next.view
                    if step.over.any():
                        done = chosen.episodes - int(recorder.owed.clip(0).sum())
                        bar.show({"episode": done}, done / chosen.episodes)
        finally:
            with winding_up():
                recorder.save()


@contextmanager
def _seated(
    player: Any, task: Task, chosen: CollectSettings, most: int, seed: int
) -> Iterator[tuple[EnvBatch, Player]]:
    rules: dict[str, Any] = {"sum_rewards": chosen.team_reward == "sum", "max_steps": chosen.max_steps}
    seeds = derive(seed, "players", count=2)
    if isinstance(player, Policy | str):
        with closing(task.batch(chosen.envs, most, chosen.workers, training=False, **rules)) as envs:
            if isinstance(player, Policy):
                yield envs, PolicyPlayer(player, envs, seeds, chosen.deterministic)
            else:
                yield envs, Player(envs.spec, seeds[0])
        return
    if (chosen.envs or 1) > 1 or chosen.workers:
        raise UsageError(
            "a callable or an SB3 model plays one environment, in this process: leave out envs and workers"
        )
    with closing(task.single(**rules)) as single:
        (table,) = single.tables
        decide = Sb3Model(player, table, chosen.deterministic) if hasattr(player, "predict") else from_callable(player)
        yield single, DictPlayer(decide, table, seeds[0])


def _name(player: Any, chosen: CollectSettings) -> str:
    """What the file says of its player, so that a resumed collection can't mix in another's episodes."""
    mode = "greedy" if chosen.deterministic else "sampled"
    if isinstance(player, Policy):
        weights = b"".join(tensor.numpy(force=True).tobytes() for tensor in player.parameters())
        name = f"{player.algo} {hashlib.sha256(weights).hexdigest()[:8]}, {mode}"
    elif isinstance(player, str):
        name = "random play"
    elif hasattr(player, "predict"):
        name = f"{type(player).__name__}, {mode}"
    elif callable(player):
        name = getattr(player, "__name__", type(player).__name__)
    else:
        raise UsageError(
            f"the player is a policy, its path, {RANDOM!r}, an SB3 model or a callable, not a {type(player).__name__}"
        )
    name += f", at most {chosen.max_steps} steps" * (chosen.max_steps != CollectSettings.max_steps)
    return name + f", noise {chosen.noise:g}" * bool(chosen.noise) + ", summed rewards" * (chosen.team_reward == "sum")
