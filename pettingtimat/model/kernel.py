"""Numba functions for the work around the layers, which torch would do in many small calls.

They are compiled once and kept on disk. A kernel calls only those of its own file, whose edits Numba notices.
"""

import numpy as np
from numba import njit
from torch import Tensor

_COMMON = {"cache": True, "nogil": True, "error_model": "numpy"}
kernel = njit(**_COMMON)
# These allocate nothing, so they can do without reference counts. Sums may be reordered; NaN keeps its meaning.
tight_kernel = njit(**_COMMON, fastmath={"reassoc", "contract", "nsz"}, _nrt=False, forceinline=True)


def numbers(tensor: Tensor) -> np.ndarray:
    """As a kernel takes it."""
    return np.ascontiguousarray(tensor.float().numpy(force=True))
