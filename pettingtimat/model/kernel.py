"""Numba functions for the work around the layers, which torch would do in many small calls.

They are compiled once and kept on disk. A kernel calls only those of its own file, whose edits Numba notices.
"""

from functools import partial

import numpy as np
from torch import Tensor

from ..wrappers.jit import kept_on_disk

kernel = kept_on_disk
# These allocate nothing, so they can do without reference counts. Sums may be reordered; NaN keeps its meaning.
tight_kernel = partial(kept_on_disk, fastmath={"reassoc", "contract", "nsz"}, _nrt=False, forceinline=True)


def numbers(tensor: Tensor) -> np.ndarray:
    """As a kernel takes it."""
    return np.ascontiguousarray(tensor.float().numpy(force=True))
