"""Opening an HDF5 file that may be damaged, or made to do harm."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..wrappers.errors import MALFORMED, UsageError
from .claims import refuse_huge, refuse_inflated


@contextmanager
def opened(path: Path, part: str = "") -> Iterator[h5py.File]:
    """`part` names the episodes that will be read."""
    try:
        with h5py.File(path) as file:
            yield file
    except (UsageError, PermissionError, BlockingIOError):  # the last, while another program writes it
        raise
    except (OSError, *MALFORMED) as error:
        raise UsageError(
            f"{path} is not a whole HDF5 file: it is cut off or damaged{part}; copy or collect it again ({error})"
        ) from error


def member(group: h5py.Group, *names: str) -> Any:
    """The group or array at this path. HDF5 could otherwise be made to read any other file, or terabytes of zeros."""
    found = group
    for name in names:
        is_own = isinstance(found.get(name, h5py.HardLink(), getlink=True), h5py.HardLink)
        found = found[name] if is_own else None
        if found is None or (isinstance(found, h5py.Dataset) and (found.is_virtual or found.external)):
            raise UsageError(f"{group.file.filename}: {name!r} is a link or lies in another file: copy it in")
    if isinstance(found, h5py.Dataset):
        if found.dtype.hasobject:
            raise UsageError(f"{group.file.filename}: {found.name} is not an array of numbers")
        stored = min(found.id.get_storage_size(), group.file.id.get_filesize())
        refuse_inflated(f"{group.file.filename}: {found.name}", found.nbytes, stored)
    return found


def whole(group: h5py.Group, *names: str) -> np.ndarray:
    array = member(group, *names)
    refuse_huge(f"{group.file.filename}: {array.name}", array.nbytes)
    return array[...]


def in_episodes(block: range) -> str:
    return f" in episodes {block.start} to {block.stop - 1}"
