"""The stages from teachers to a pre-trained policy. Each keeps its result, and goes on from where it was stopped.

A result's name ends in a digest of its settings and inputs, so none is taken for another's. The package's own
code is not in it: after changing that, use another folder.
"""

import hashlib
import json
import multiprocessing
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pettingtimat as pt
from pettingtimat.atomic import write_atomically
from pettingtimat.loading import policy_file
from pettingtimat.settings import HappoSettings, ModelSettings, OfflineSettings
from pettingtimat.train.metrics import last_row
from pettingtimat.wrappers.cores import usable_cores
from pettingtimat.wrappers.origin import LAYOUT_VERSION, SIMULATOR_VERSION
from pettingtimat.wrappers.recipe import Recipe

Chosen = Mapping[str, Any]  # settings, with `steps` or `episodes`
Each = Callable[[Sequence[partial]], list[Any]]


def trained(out: Path, envs: Sequence[str], chosen: Chosen) -> Path:
    """Online, on all of `envs` at once."""
    folder = _place(out, envs[0], list(map(_identity, envs)), chosen)
    policy = pt.TIMAT(list(envs), seed=chosen.get("seed", 0), **ModelSettings.pick(chosen))
    settings: dict[str, Any] = {"evals": 0} | HappoSettings.pick(chosen)
    return _learned(pt.HAPPO(policy, list(envs), out=folder, resume=True, progress=False, **settings), chosen, folder)


def collected(out: Path, teacher: Path, env: str, chosen: Chosen) -> Path:
    file = Path(f"{_place(out, env, _identity(env), chosen, teacher.name)}.h5")
    result = pt.collect(teacher, env, out=file, resume=True, progress=False, **chosen)
    _say(f"{file.name}: {result.episodes:,} episodes, of which {result.win_rate or 0:.0%} are won")
    return file


def pretrained(out: Path, files: Sequence[Path], chosen: Chosen) -> Path:
    folder = _place(out, "pretrained", [file.name for file in files], chosen)
    policy = pt.TIMAT.for_datasets(files, seed=chosen.get("seed", 0), **ModelSettings.pick(chosen))
    trainer = pt.Offline(policy, files, out=folder, resume=True, progress=False, **OfflineSettings.pick(chosen))
    return _learned(trainer, chosen, folder)


def evaluated(out: Path, policy: Path | str, env: str, chosen: Chosen) -> dict[str, Any]:
    """The fields of an `Evaluation`."""
    weights = hashlib.sha256(policy_file(policy).read_bytes()).hexdigest()
    file = Path(f"{_place(out / 'evaluations', env, _identity(env), chosen, weights)}.json")
    if not file.exists():
        write_atomically(file, json.dumps(asdict(pt.evaluate(policy, env, **chosen))).encode())
    return dict(json.loads(file.read_bytes()))


def cost(folders: Sequence[Path]) -> tuple[float, float]:
    """The steps and seconds of these runs together."""
    ends = [last_row(folder) for folder in folders]
    return sum(row["step"] or 0 for row in ends), sum(row["seconds"] or 0 for row in ends)


@contextmanager
def side_by_side(jobs: int | None) -> Iterator[Each]:
    """Gives a function that makes calls in `jobs` processes, by default one a core, and returns their results."""
    jobs = jobs or usable_cores()
    cores = str(max(usable_cores() // jobs, 1))
    os.environ.update(OMP_NUM_THREADS=cores, LOKY_MAX_CPU_COUNT=cores)
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:

        def each(calls: Sequence[partial]) -> list[Any]:
            futures: list[Future] = []
            for call in calls:
                # A call that is queued can't be taken back, and would start after a failure or Ctrl-C.
                if len(busy := [future for future in futures if not future.done()]) >= jobs:
                    wait(busy, return_when=FIRST_COMPLETED)
                for future in filter(Future.done, futures):
                    future.result()
                futures.append(pool.submit(call))
            return [future.result() for future in futures]

        yield each


def _learned(trainer: Any, chosen: Chosen, folder: Path) -> Path:
    if trainer.run.step < chosen["steps"]:
        trainer.learn(chosen["steps"])
    _say(f"{folder.name}: {trainer.run.step:,} steps in {trainer.run.seconds:.0f} s")
    return folder


def _identity(env: str) -> str:
    """A scenario file counts by its text."""
    file = Recipe(env, {}).scenario_file
    return hashlib.sha256(file.read_bytes()).hexdigest() if file else env


def _place(out: Path, name: str, *inputs: Any) -> Path:
    text = json.dumps([SIMULATOR_VERSION, LAYOUT_VERSION, *inputs], sort_keys=True)
    stem = re.sub(r"[^\w-]+", "-", Path(name).stem)
    return out / f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:10]}"


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
