"""Opening an HDF5 file that may be damaged."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from ..wrappers.errors import UsageError


@contextmanager
def opened(path: Path, part: str = "") -> Iterator[h5py.File]:
    """`part` names the episodes that will be read."""
    try:
        with h5py.File(path) as file:
            yield file
    except (PermissionError, BlockingIOError):  # the second, while another program writes it
        raise
    except (OSError, KeyError, RuntimeError) as error:
        raise UsageError(
            f"{path} is not a whole HDF5 file: it is cut off or damaged{part}; copy or collect it again ({error})"
        ) from error


def in_episodes(block: range) -> str:
    return f" in episodes {block.start} to {block.stop - 1}"
