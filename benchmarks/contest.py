"""Timing several contenders side by side, on a machine whose speed drifts."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

from pettingtimat.train.metrics import read_metrics

Name = TypeVar("Name")
# A process's peak memory starts at its parent's, so a small one stands in between.
_MEASURED = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def alternately(contenders: Mapping[Name, Callable[[], float]], seconds: float) -> dict[Name, float]:
    """Each one's median figure, over rounds in which they take turns, for about `seconds` or one round."""
    figures: dict[Name, list[float]] = {name: [] for name in contenders}
    began = time.perf_counter()
    while True:
        for name, measure in contenders.items():
            figures[name].append(measure())
        if time.perf_counter() - began > seconds:
            return {name: median(each) for name, each in figures.items()}


class Trained(NamedTuple):
    steps_per_second: float  # after the first row of the metrics, in which compiled code is loaded
    gigabytes: float  # the peak resident memory of its largest process


def command(*arguments: object, launcher: Sequence[str] = ()) -> Trained:
    """`pettingtimat train` or `pretrain`, in a process of its own and without evaluations."""
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, *launcher, "-m", "pettingtimat", *arguments, "--evals", 0, "--out", f"{folder}/run"]
        result = subprocess.run([sys.executable, "-c", _MEASURED, *map(str, line)], capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(result.stderr)
        first, *_, last = read_metrics(Path(folder, "run"))
    steps, seconds = ((last[name] or 0) - (first[name] or 0) for name in ("step", "seconds"))
    return Trained(steps / seconds, int(result.stdout.split()[-1]) * (1 if sys.platform == "darwin" else 1024) / 1e9)


def commands(lines: Mapping[Name, Callable[[], Trained]], seconds: float) -> dict[Name, Trained]:
    """As `alternately`, with the largest peak of memory."""
    peaks = dict.fromkeys(lines, 0.0)

    def speed(name: Name) -> Callable[[], float]:
        def measure() -> float:
            result = lines[name]()
            peaks[name] = max(peaks[name], result.gigabytes)
            return result.steps_per_second

        return measure

    speeds = alternately({name: speed(name) for name in lines}, seconds)
    return {name: Trained(speeds[name], peaks[name]) for name in lines}
