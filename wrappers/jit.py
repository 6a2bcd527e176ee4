"""Numba kernels that are compiled once and kept on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit

_SOURCES = sorted(Path(__file__).parent.glob("smac/**/*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def kept_on_disk(function: Callable[..., Any], **options: Any) -> Any:
    """Beside its source, or else in the user's cache. Where neither can be written, it is compiled in each process."""
    compiled = njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError, AttributeError):  # the second, under NUMBA_DISABLE_JIT
        compiled.enable_caching()
    return compiled


def cached_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    # Numba only notices edits to the kernel's own file, not to the files of its helpers and constants.
    # It names the cache after the function, so the digest of all those files goes into the name.
    function.__qualname__ += f"_{_DIGEST}"
    return kept_on_disk(function)


# These allocate nothing, so they can do without reference counts, which would take half their time.
# They are compiled into the kernels that call them, and need no cache of their own.
subroutine = njit(error_model="numpy", no_cpython_wrapper=True, _nrt=False)
helper = njit(error_model="numpy", no_cpython_wrapper=True, _nrt=False, forceinline=True)
