"""How small networks use a CPU: whole pieces of work on threads side by side, each with one torch thread.

Torch's own threads share out every single operation, which at these sizes costs about as much as it saves.
"""

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

from .. import ranks
from ..wrappers.cores import in_threads, usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
_MEGABYTE = 2**20


@cache
def keep_freed_memory() -> None:
    """By default glibc hands each step's activations back to the kernel, and every page then faults in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)  # the most that it allows
        libc.mallopt(_M_TRIM_THRESHOLD, 1024 * _MEGABYTE)
        libc.mallopt(_M_TOP_PAD, 64 * _MEGABYTE)  # the size of another thread's heaps, so that it keeps them too


def usual_threads() -> int:
    """Torch's own number follows OMP_NUM_THREADS, which `torchrun` sets to 1, and ignores a container's limit."""
    return usable_cores() if ranks.count() > 1 else min(torch.get_num_threads(), usable_cores())


@contextmanager
def one_torch_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    if before > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if before > 1:
            torch.set_num_threads(before)


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """The results, in order."""

    def alone(item: Item) -> Result:
        # A new thread's matrix products use every core until it has asked for torch's number.
        with one_torch_thread():
            return work(item)

    with one_torch_thread():
        return in_threads(alone, items, threads)
