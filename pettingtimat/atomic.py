"""Files that are written whole or not at all, and by one process at a time."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which becomes `path` if nothing fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with naming(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def clear_partials(path: Path) -> None:
    """Those that killed processes left. Call it only under a lock."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*.partial"):
        partial.unlink()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failed write doesn't say which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno:
            error.filename = str(path)
        raise


@contextmanager
def locked(file: Path, taken: Exception) -> Iterator[None]:
    """Raises `taken` if another process has the lock, which dies with its process."""
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(file).acquire(timeout=0)
    except Timeout:
        raise taken from None
    with lock:
        yield
