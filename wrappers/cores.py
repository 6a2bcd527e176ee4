"""The cores that this process may use, and running a kernel on several of them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process id, since threads don't survive a fork."""
    return ThreadPoolExecutor(usable_cores(), "pettingtimat")


def split_rows(
    kernel: Callable[..., None], each: Sequence[np.ndarray], shared: Sequence[Any], least: int, threads: int | None
) -> None:
    """Call `kernel(*each, *shared)`, which releases the GIL, on slices of at least `least` rows of `each`."""
    rows = len(each[0])
    parts = 1 if rows < 2 * least else min(rows // least, threads or usable_cores())
    bounds = pairwise(rows * part // parts for part in range(parts + 1))
    mine, *others = [[*(array[start:end] for array in each), *shared] for start, end in bounds]
    pending = [_pool(os.getpid()).submit(kernel, *arguments) for arguments in others]
    kernel(*mine)
    for future in pending:
        future.result()
