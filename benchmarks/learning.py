"""How soon do the default settings learn SMAC? Each row is one run, through the command line.

Every evaluation plays 256 fresh episodes, and a threshold counts once it has held for two in a row.
Results on smacsim/ maps are the simulator's, not StarCraft II's. An interrupted benchmark goes on.

    PETTINGTIMAT_SMAC_DATA=path/to/smac python benchmarks/learning.py
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tables import print_table

from pettingtimat.train.metrics import last_row, read_metrics
from pettingtimat.wrappers.cores import usable_cores

EPISODES = 256
THREE = "smacsim/3m"
MODES = ["Sampled", "Greedy"]


class Goal(NamedTuple):
    env: str
    steps: int
    threshold: float
    flags: tuple[object, ...] = ()
    timed: bool = False  # then it has the machine to itself; the others run side by side, a core each


def command(*arguments: object, timed: bool = False) -> str:
    variables = os.environ if timed else {**os.environ, "OMP_NUM_THREADS": "1"}
    line = [sys.executable, "-m", "pettingtimat", *map(str, arguments)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True, env=variables).stdout


def in_both_modes(policy: Path, env: str) -> list[str]:
    flags = ["--no-deterministic", "--deterministic"]
    results = [json.loads(command("eval", policy, env, "--episodes", EPISODES, "--json", flag)) for flag in flags]
    return [f"{each['win_rate']:.0%}" for each in results]


def train(goal: Goal, seed: int, out: Path) -> list[object]:
    settings = "--steps", goal.steps, "--seed", seed, "--eval-episodes", EPISODES, *goal.flags
    command("train", goal.env, *settings, "--out", out, "--resume", timed=goal.timed)
    figure = "eval_win_rate"
    pairs = pairwise(row for row in read_metrics(out) if row[figure] is not None)
    reached = next((pair[0] for pair in pairs if all((row[figure] or 0) >= goal.threshold for row in pair)), None)
    steps = f"{reached['step']:,.0f}" if reached else "not reached"
    seconds = f"{reached['seconds']:.0f}" if reached and goal.timed else ""
    label = " ".join([goal.env, *map(str, goal.flags[:1])])
    return [label, f"{goal.steps:,}", seed, goal.threshold, steps, seconds, *in_both_modes(out, goal.env)]


def pretrain_and_tune(file: Path, seed: int, out: Path) -> tuple[list[object], list[object]]:
    command("pretrain", file, "--map", "3m", "--seed", seed, "--out", out / "base", "--resume")
    accuracy = last_row(out / "base")["held_out_accuracy"]
    tuned = train(Goal(THREE, 150_000, 0.95, ("--init", out / "base")), seed, out / "tuned")
    return [seed, f"{accuracy:.1%}", *in_both_modes(out / "base", THREE)], tuned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", default=os.environ.get("PETTINGTIMAT_SMAC_DATA"), help="the folder with real/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[20, 21, 22])
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    folders = {seed: options.out / f"seed-{seed}" for seed in options.seeds}
    hard = Goal("smacsim/5m_vs_6m", 1_000_000, 0.8)
    with ThreadPoolExecutor(usable_cores()) as pool:
        online = [pool.submit(train, hard, seed, folders[seed] / "5m") for seed in folders]
        file = Path(options.data or "", "real/3m_medium.h5")
        offline = [pool.submit(pretrain_and_tune, file, seed, folders[seed]) for seed in folders if options.data]
    rows = [train(Goal(THREE, 150_000, 0.95, timed=True), seed, out / "3m") for seed, out in folders.items()]
    first = options.seeds[0]
    rows.append(train(Goal(THREE, 150_000, 0.95, ("--sequential",), True), first, folders[first] / "sequential"))
    rows += [job.result()[1] for job in offline] + [job.result() for job in online]
    print_table(["Task", "Steps", "Seed", "Threshold", "Steps to it", "Seconds to it", *MODES], rows)
    others = ["smacsim/8m_vs_9m", "smacsim/MMM2"]
    moved = [[env, seed, *in_both_modes(out / "5m", env)] for env in others for seed, out in folders.items()]
    print_table(["The 5m_vs_6m policy on", "Seed", *MODES], moved)
    if offline:
        print_table(["Pre-training seed", "Held-out accuracy", *MODES], [job.result()[0] for job in offline])


if __name__ == "__main__":
    main()
