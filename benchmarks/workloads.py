"""Acting, updating and offline training, each as a function that does a little and returns its speed."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import h5py
import numpy as np

import pettingtimat as pt
from pettingtimat.policy import Policy
from pettingtimat.settings import ALGORITHMS
from pettingtimat.train.cpu import one_torch_thread, usual_threads
from pettingtimat.train.crew import Crew, Player
from pettingtimat.wrappers.contract import Moment
from pettingtimat.wrappers.smac.maps import find_scenario
from pettingtimat.wrappers.smac.sim.battles import Battles
from pettingtimat.wrappers.spaces.actions import random_choices
from pettingtimat.wrappers.survey import random_play

Speed = Callable[[], float]
UPDATE_BATCH = ALGORITHMS["mat"]["batch"]  # MAT's and MAPPO's published minibatch
_BATTLES, _BATTLE_STEPS = 32, 60
_WARM_UP, _MOMENTS = 60, 4  # steps until the episodes are out of step with each other, and those kept after them


def acting_alone(policy: Policy, name: str, one_thread: bool = False) -> Speed:
    """`bind().act` through an episode of random play, which is the same for every policy."""
    env = policy.fitted(name).new()  # type: ignore[misc]
    team = policy.bind(env)

    def episode() -> float:
        team.reset()
        seconds = []
        for turn, _, _ in random_play(env, 0):
            if not turn.playing:
                break
            began = time.perf_counter()
            team.act(turn.seen, turn.infos)
            seconds.append(time.perf_counter() - began)
        return 1 / fmean(seconds)

    episode()
    return one_torch_thread()(episode) if one_thread else episode


def recorded(player: Player) -> list[Moment]:
    rng, moments = np.random.default_rng(0), []
    for _ in range(_WARM_UP + _MOMENTS):
        moments.append(player.step(random_choices(player.moment.view.action_mask, rng)[..., None]).next)
        del moments[:-_MOMENTS]
    return moments


def acting(policy: Policy, name: str, batch: int, torch_threads: bool = False, one_thread: bool = False) -> Speed:
    """On moments of random play, as `learn` and `evaluate` act; or else on torch's own threads, as the authors do."""
    envs = policy.fitted(name).batch(batch, batch, 0, sum_rewards=False)
    crew = Crew(
        policy, envs, np.arange(batch)[None].repeat(2, 0), 1 if torch_threads or one_thread else usual_threads()
    )
    moments = {player: recorded(player) for player in crew.players}
    envs.close()

    def play(player: Player) -> None:
        for moment in moments[player]:
            player.moment = moment
            player.act(deterministic=False)

    def speed() -> float:
        began = time.perf_counter()
        play(crew.players[0]) if torch_threads else crew.play(play)
        return batch * _MOMENTS / (time.perf_counter() - began)

    speed()
    return speed


def updating(policy: Policy, name: str, device: str) -> Speed:
    """Samples a second in `learn`'s update, with one minibatch of the same size for every policy."""
    pt.HAPPO(policy, name, device=device, evals=0, progress=False, envs=4, batch=8, workers=0).learn(1)  # loads kernels
    settings: dict[str, Any] = {"envs": 64, "batch": UPDATE_BATCH, "minibatches": 1, "epochs": 4, "max_kl": 0}
    trainer = pt.HAPPO(policy, name, device=device, evals=0, progress=False, **settings)

    def speed() -> float:
        row = trainer.learn(UPDATE_BATCH).metrics[-1]
        return UPDATE_BATCH * (row["updates"] or 0) / (row["update_seconds"] or np.inf)

    return speed


def offline(policy: Policy, file: Path, map_name: str, device: str) -> Speed:
    trainer = pt.Offline(policy, file, map=map_name, device=device, evals=0, held_out=0, progress=False).learn(2)
    return lambda: trainer.settings.batch * (trainer.learn(10).metrics[-1]["steps_per_second"] or 0)


def write_episodes(file: Path, map_name: str) -> Path:
    """The first steps of random battles, in pymarl's layout."""
    battles, rng, rows = Battles(find_scenario(map_name), np.arange(_BATTLES)), np.random.default_rng(0), []
    battles.restart(playing := np.ones(_BATTLES, bool))
    filled = playing.copy()
    for _ in range(_BATTLE_STEPS):
        flat = battles.observe()
        actions = random_choices(flat.masks, rng)
        rows.append((flat.observations, flat.masks, actions[..., None], filled[:, None]))
        battles.step(actions)
        filled, playing = playing, playing & ~battles.outcomes["over"]  # the final observation has a row too
        battles.restart(battles.outcomes["over"].copy())
    with h5py.File(file, "w") as arrays:
        for name, series in zip(("obs", "avail_actions", "actions", "filled"), zip(*rows, strict=True), strict=True):
            arrays[name] = np.stack(series, 1)
    return file
