"""Process-wide settings that suit small networks on a CPU."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_MEGABYTE = 2**20
_TOKENS_A_THREAD = 1024


@cache
def keep_freed_memory() -> None:
    """By default glibc hands each step's activations back to the kernel, and every page then faults in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)  # the most that it allows
        libc.mallopt(_M_TRIM_THRESHOLD, 1024 * _MEGABYTE)


@contextmanager
def acting_threads(tokens: int) -> Iterator[None]:
    """Acting on a few `tokens` is faster on one thread, and idle threads would spin on the workers' cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, max(tokens // _TOKENS_A_THREAD, 1)))
    try:
        yield
    finally:
        torch.set_num_threads(before)
