"""How soon do the default settings learn? Each row is one run, through the command line.

Every evaluation plays 256 fresh episodes, and a threshold counts once it has held for two in a row.
Results on smacsim/ maps are the simulator's, not StarCraft II's.

    PETTINGTIMAT_SMAC_DATA=path/to/smac python benchmarks/learning.py
"""

import argparse
import csv
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from tables import print_table

import pettingtimat as pt

EPISODES = 256
THREE_MARINES = "smacsim/3m"


def run(out: Path, *arguments: object) -> list[dict[str, str]]:
    """The run's metrics. A finished run is reused, and an interrupted one goes on."""
    command = [sys.executable, "-m", "pettingtimat", *map(str, arguments), "--out", str(out), "--resume"]
    subprocess.run(command, check=True, stdout=sys.stderr)
    with (out / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def in_both_modes(policy: Path, env: str) -> list[str]:
    results = (pt.evaluate(policy, env, EPISODES, deterministic=greedy) for greedy in (False, True))
    return [f"{each.mean_return:.1f}" if each.win_rate is None else f"{each.win_rate:.0%}" for each in results]


def online(out: Path, env: str, steps: int, threshold: float, seed: int, *extra: object) -> list[object]:
    rows = run(out, "train", env, "--steps", steps, "--seed", seed, "--eval-episodes", EPISODES, *extra)
    figure = "eval_win_rate" if env.startswith("smac") else "eval_mean_return"
    evaluations = pairwise(row for row in rows if row[figure])
    reached = next(
        (now for now, then in evaluations if min(float(now[figure]), float(then[figure])) >= threshold), None
    )
    speed = int(rows[-1]["step"]) / float(rows[-1]["seconds"])
    when = [f"{int(reached['step']):,}", f"{float(reached['seconds']):.0f}"] if reached else ["not reached", ""]
    return [f"{env}{', pre-trained' * bool(extra)}", seed, threshold, *when, f"{speed:,.0f}", *in_both_modes(out, env)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", default=os.environ.get("PETTINGTIMAT_SMAC_DATA"), help="the folder with real/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    trained, pretrained, moved = [], [], []
    for seed in options.seeds:
        out = options.out / f"seed-{seed}"
        trained.append(online(out / "3m", THREE_MARINES, 150_000, 0.95, seed))
        trained.append(online(out / "5m_vs_6m", "smacsim/5m_vs_6m", 500_000, 0.8, seed))
        for name in ("8m_vs_9m", "MMM2"):
            moved.append([f"smacsim/{name}", seed, *in_both_modes(out / "5m_vs_6m", f"smacsim/{name}")])
        if options.data:
            rows = run(out / "base", "pretrain", Path(options.data, "real/3m_medium.h5"), "--map", "3m", "--seed", seed)
            accuracy, seconds = float(rows[-1]["held_out_accuracy"]), float(rows[-1]["seconds"])
            pretrained.append([seed, f"{seconds:.0f}", f"{accuracy:.1%}", *in_both_modes(out / "base", THREE_MARINES)])
            trained.append(online(out / "tuned", THREE_MARINES, 150_000, 0.95, seed, "--init", out / "base"))
        trained.append(online(out / "spread", "mpe/simple_spread-v4", 200_000, -20, seed))
    modes = ["Sampled", "Greedy"]
    header = ["Task", "Seed", "Threshold", "Steps to it", "Seconds to it", "Steps/s", *modes]
    print_table(header, sorted(trained, key=lambda row: str(row[0])))
    print_table(["The 5m_vs_6m policy on", "Seed", *modes], sorted(moved, key=lambda row: str(row[0])))
    if pretrained:
        print_table(["Pre-training seed", "Seconds", "Held-out accuracy", *modes], pretrained)


if __name__ == "__main__":
    main()
