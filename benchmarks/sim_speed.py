"""Steps a second of the simulator and of SMAX, on the same cores, one after the other.

Both play random legal actions, restart finished battles, and produce observations, state and masks.
SMAX needs an environment of its own, since it downgrades gymnasium:

    python -m venv /tmp/smax && /tmp/smax/bin/pip install jaxmarl==0.2.0
    python benchmarks/sim_speed.py --smax /tmp/smax/bin/python
"""

import argparse
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numba import njit
from stopwatch import calls_per_second
from tables import print_table

import pettingtimat as pt
from pettingtimat.wrappers.smac import SmacSim
from pettingtimat.wrappers.smac.maps import find_scenario
from pettingtimat.wrappers.smac.sim.battles import Battles
from pettingtimat.wrappers.task import Task

MAPS = ["3m", "5m_vs_6m", "3s5z", "10m_vs_11m", "27m_vs_30m"]
BATCHES = [64, 1024]


@njit
def random_legal(masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    actions = np.zeros(masks.shape[:2], np.int64)
    for battle, agent in np.ndindex(actions.shape):
        skips = int(rng.random() * masks[battle, agent].sum())
        for action in range(masks.shape[2]):
            skips -= masks[battle, agent, action]
            if skips < 0:
                actions[battle, agent] = action
                break
    return actions


def flat_batch(name: str, size: int) -> Callable[[], None]:
    battles, rng = Battles(find_scenario(name), np.arange(size)), np.random.default_rng(0)
    battles.restart(np.ones(size, bool))

    def step() -> None:
        battles.step(random_legal(battles.observe().masks, rng))
        battles.restart(battles.outcomes["over"].copy())

    return step


def entity_batch(name: str, size: int) -> Callable[[], None]:
    """What the trainer steps."""
    envs, rng = Task(f"smacsim/{name}").batch(size, size, 0, sum_rewards=False), np.random.default_rng(0)
    moment = envs.reset(np.arange(size))

    def step() -> None:
        nonlocal moment
        moment = envs.step(random_legal(moment.view.action_mask, rng)[..., None]).next

    return step


def smac_interface(name: str) -> Callable[[], None]:
    game, rng = SmacSim(name, seed=0), np.random.default_rng(0)

    def step() -> None:
        game.get_obs(), game.get_state()
        if game.step(random_legal(np.array([game.get_avail_actions()]), rng)[0])[1]:
            game.reset()

    return step


def pettingzoo_interface(name: str) -> Callable[[], None]:
    env, rng = pt.make(f"smacsim/{name}"), np.random.default_rng(0)
    seen, _ = env.reset(seed=0)

    def step() -> None:
        nonlocal seen
        actions = random_legal(np.array([[seen[agent]["action_mask"] for agent in env.agents]]), rng)[0]
        seen = env.step(dict(zip(env.agents, actions, strict=True)))[0]
        env.state()
        if not env.agents:
            seen, _ = env.reset()

    return step


def smax(python: str, name: str, size: int, seconds: float) -> float:
    command = [python, str(Path(__file__).with_name("smax_speed.py")), name, str(size), str(seconds)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--smax", metavar="PYTHON", help="an interpreter that has jaxmarl")
    parser.add_argument("--maps", nargs="+", default=MAPS)
    parser.add_argument("--seconds", type=float, default=2.0, help="for each measurement")
    options = parser.parse_args()
    rows, seconds = [], options.seconds
    for name in options.maps:
        ours = [size * calls_per_second(flat_batch(name, size), seconds) for size in BATCHES]
        theirs = [smax(options.smax, name, size, seconds) for size in BATCHES] if options.smax else []
        others = [
            128 * calls_per_second(entity_batch(name, 128), seconds),
            calls_per_second(smac_interface(name), seconds),
            calls_per_second(pettingzoo_interface(name), seconds),
        ]
        ratio = [f"{max(ours) / max(theirs):.1f}x"] if theirs else []
        rows.append([name, *(f"{rate:,.0f}" for rate in ours + theirs), *ratio, *(f"{r:,.0f}" for r in others)])
    peer = [*(f"SMAX, {size}" for size in BATCHES), "Best to best"] if options.smax else []
    interfaces = ["Entity rows, 128", "SmacSim", "ParallelEnv"]
    print_table(["Map", *(f"Simulator, {size}" for size in BATCHES), *peer, *interfaces], rows)


if __name__ == "__main__":
    main()
