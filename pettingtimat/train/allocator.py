"""Keeping freed memory in the process, for the next gradient step."""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_MEGABYTE = 2**20


@cache
def keep_freed_memory() -> None:
    """By default glibc hands each step's activations back to the kernel, and every page then faults in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)  # the most that it allows
        libc.mallopt(_M_TRIM_THRESHOLD, 1024 * _MEGABYTE)
