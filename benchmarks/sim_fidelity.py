"""How closely does the simulator follow StarCraft II? Real agents play it, and real orders are replayed in it.

PETTINGTIMAT_SMAC_DATA=path/to/smac python benchmarks/sim_fidelity.py
"""

import argparse
import os
from pathlib import Path

import numpy as np
from real_agents import listed_agents, play
from real_replays import Recording, recordings, replay
from tables import print_table

from pettingtimat.wrappers.smac.maps import find_scenario

_WEAK = 0.2


def report_agents(data: Path, episodes: int, seed: int) -> None:
    entries = listed_agents(data)
    outcomes = [play(data, entry, episodes, seed) for entry in entries]
    pairs = list(zip(entries, outcomes, strict=True))
    print_table(
        ["Agent", "Wins: game", "simulator", "Return: game", "simulator", "Length: game", "simulator"],
        [
            [
                entry["name"],
                *(f"{entry['win_rate']:.2f}", f"{ours.win_rate:.2f}"),
                *(entry.get("mean_return", ""), f"{ours.mean_return:.2f}"),
                *(entry.get("mean_length", ""), f"{ours.mean_length:.1f}"),
            ]
            for entry, ours in pairs
        ],
    )
    errors = np.array([abs(ours.win_rate - entry["win_rate"]) for entry, ours in pairs])
    marines = [[kind.name for kind in find_scenario(e["map"]).allies.kinds] == ["marine"] for e in entries]
    weak = [ours.win_rate for entry, ours in pairs if entry["win_rate"] < _WEAK]
    logged = [(entry, ours) for entry, ours in pairs if "mean_return" in entry]
    returns = [abs(ours.mean_return - entry["mean_return"]) for entry, ours in logged]
    lengths = [abs(ours.mean_length / entry["mean_length"] - 1) for entry, ours in logged]
    print_table(
        ["Figure", "Simulator"],
        [
            [f"Mean absolute error in win rate, {len(errors)} agents", f"{errors.mean():.3f}"],
            [f"The same, {sum(marines)} agents on marine maps", f"{errors[marines].mean():.3f}"],
            [f"Best win rate of the {len(weak)} agents that win under 20% in the game", f"{max(weak):.2f}"],
            [f"Largest error in return, {len(logged)} agents", f"{max(returns):.2f}"],
            [f"Largest error in episode length, {len(logged)} agents", f"{max(lengths):.0%}"],
        ],
    )


def replay_errors(recording: Recording, seed: int) -> list[str]:
    """Mean errors up to the game's first death, after which blind orders aim at the wrong units; and beyond."""
    real, ours = recording.course, replay(recording, seed)
    first_real, first_ours = (np.nan_to_num(course.deaths, nan=np.inf).min(1) for course in (real, ours))
    steps = np.arange(real.life.shape[1])
    early = ((steps > 0) & (steps <= first_real[:, None]))[..., None]
    distances = np.linalg.norm(ours.positions - real.positions, axis=-1)
    both = np.isfinite(first_real) & np.isfinite(first_ours)
    return [
        recording.name,
        str(len(real.deaths)),
        _mean(np.where(early, distances, np.nan)),
        _mean(np.where(early, np.abs(ours.life - real.life), np.nan)),
        _mean(np.abs(first_ours[both] - first_real[both])),
        _mean(np.abs(ours.deaths - real.deaths)),
        f"{(np.isnan(ours.deaths) == np.isnan(real.deaths)).mean():.0%}",
    ]


def _mean(errors: np.ndarray) -> str:
    return "" if np.isnan(errors).all() else f"{np.nanmean(errors):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", default=os.environ.get("PETTINGTIMAT_SMAC_DATA"), help="the folder with real/")
    parser.add_argument("--episodes", type=int, default=512, help="for each agent")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not (options.data and Path(options.data, "real").is_dir()) or options.episodes < 1:
        parser.error("give at least one episode, and --data or PETTINGTIMAT_SMAC_DATA: the folder with real/")
    data = Path(options.data)
    print(f"Agents trained in StarCraft II, {options.episodes} simulator episodes each\n")
    report_agents(data, options.episodes, options.seed)
    print("Recorded orders replayed blindly in the simulator: mean absolute errors\n")
    print_table(
        ["Recording", "Episodes", "Position (cells)", "Life", "First death (steps)", "Any death (steps)", "Same fate"],
        [replay_errors(recording, options.seed) for recording in recordings(data)],
    )


if __name__ == "__main__":
    main()
