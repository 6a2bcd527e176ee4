"""The cores that this process may use, and running work on several of them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")
SIMULATED_ENVS, PYTHON_ENVS, GAMES = 128, 32, 4  # how many are usually played at once
_MOST_THREADS = 1024  # they are started only when needed


def torchrun_number(name: str, alone: int) -> int:
    """One of `torchrun`'s variables. Other launchers set them too, for tasks that are unrelated."""
    return int(os.environ[name]) if "TORCHELASTIC_RUN_ID" in os.environ else alone


@cache
def usable_cores() -> int:
    """Within the process's affinity and its container's quota, and shared out among a machine's `torchrun` ranks."""
    from joblib import cpu_count  # slow to import, and --help shouldn't wait for it

    return max(cpu_count() // torchrun_number("LOCAL_WORLD_SIZE", 1), 1)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process id, since threads don't survive a fork."""
    return ThreadPoolExecutor(_MOST_THREADS, "pettingtimat")


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """`work` on each of `items`, on this thread and `threads - 1` others. It gains only where it releases the GIL."""
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def take_some() -> None:
        for number in waiting:
            results[number] = work(items[number])

    helpers = [_pool(os.getpid()).submit(take_some) for _ in range(min(threads, len(items)) - 1)]
    try:
        take_some()
    finally:
        list(waiting)  # after a failure, nothing more is begun
    for helper in helpers:
        helper.result()
    return results


def split_rows(
    kernel: Callable[..., None], each: Sequence[np.ndarray], shared: Sequence[Any], least: int, threads: int | None
) -> None:
    """Call `kernel(*each, *shared)`, which releases the GIL, on slices of at least `least` rows of `each`."""
    rows = len(each[0])
    parts = 1 if rows < 2 * least else min(rows // least, threads or usable_cores())
    bounds = list(pairwise(rows * part // parts for part in range(parts + 1)))
    in_threads(lambda span: kernel(*(array[slice(*span)] for array in each), *shared), bounds, parts)
