"""Writing a dataset so that no interruption can damage it.

HDF5 can't be appended to safely. So each addition goes into a small dataset of its own in the folder `NAME.parts`,
and at the end these are copied into one file, which takes the name at a stroke.
"""

import io
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

import h5py
import numpy as np

from ..atomic import clear_partials, locked, replacing, write_atomically
from ..wrappers.errors import UsageError
from .episodes import Episodes
from .hdf5 import member, opened
from .store import BLOCKS, creating, is_store, read_description, write_block

SUFFIXES = (".h5", ".hdf5")
_LOCK_FILE = ".lock"


def parts_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


class Writer:
    def __init__(self, path: Path, description: str) -> None:
        self.path, self.description = path, description
        self.blocks: dict[str, Path] = {}  # each block's name, and the file that has it
        self.episodes = 0
        self._drafted = 0, 0  # the blocks and episodes, at the end, that the next addition replaces

    def take_over(self, file: Path) -> None:
        """Keep the blocks of an earlier collection."""
        theirs, ours = read_description(file) if is_store(file) else {}, json.loads(self.description)
        for key in ("origin", "scenario", "player", "features"):
            if theirs.get(key) != ours[key]:
                raise UsageError(f"{file} has {key} {theirs.get(key)}, not {ours[key]}: collect into another file")
        # A roster that was found by playing is a sample, which need not be the same twice.
        if any(theirs[key] != ours[key] for key in ("entities", "actions")) or _seats(theirs) != _seats(ours):
            raise UsageError(f"{file} was recorded with other agents or spaces: collect into another file")
        with opened(file) as stored:
            for name in member(stored, BLOCKS).keys() - self.blocks.keys():
                self.blocks[name] = file
                self.episodes += len(member(stored, BLOCKS, name, "episodes"))

    def add(self, episodes: Episodes, returns: np.ndarray, won: np.ndarray, *, draft: bool = False) -> None:
        """With a return and a verdict for each episode, in their order. The next addition replaces a `draft`."""
        first, image, done = len(self.blocks) - self._drafted[0], io.BytesIO(), 0
        with creating(image, self.description) as blocks:  # in memory: HDF5 can crash when a disk fills under it
            for number, block in enumerate(episodes.blocks(), first):
                own = slice(done, done + len(np.unique(block.episode)))
                write_block(blocks.create_group(f"{number:08d}"), block, returns[own], won[own])
                done = own.stop
            names = list(blocks)
        part = parts_of(self.path) / f"{first:08d}.h5"
        write_atomically(part, image.getvalue())
        self.blocks = dict(islice(self.blocks.items(), first)) | dict.fromkeys(names, part)
        self.episodes += done - self._drafted[1]
        self._drafted = (len(names), done) if draft else (0, 0)

    def join(self) -> None:
        if set(self.blocks.values()) <= {self.path}:
            return
        try:
            with replacing(self.path) as partial, creating(partial, self.description) as blocks:
                for name, file in self.blocks.items():
                    with h5py.File(file) as source:
                        blocks.copy(source[BLOCKS][name], name)
        except (OSError, RuntimeError) as error:
            raise OSError(
                f"{self.path} can't be written, perhaps for lack of space. Its {self.episodes:,} episodes are safe in "
                f"{parts_of(self.path)}, which pretrain can read, and collect --resume joins"
            ) from error


def _seats(description: dict) -> object:
    return description["roster"]["room"] or description["roster"]


@contextmanager
def writing(path: Path, description: str, *, resume: bool = False, whole: bool = False) -> Iterator[Writer]:
    """After a failure, what was added is kept, unless it must be written `whole`. Nothing is ever replaced unasked."""
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise UsageError(f"{path} is not the name of a dataset: give a file that ends in .h5")
    parts, taken = parts_of(path), UsageError(f"another process is writing {path}: choose another file")
    with ExitStack() as afterwards, locked(parts / _LOCK_FILE, taken):
        afterwards.callback(_remove_if_empty, parts)  # once the lock is closed: NFS keeps a folder with an open file
        clear_partials(path)
        writer, earlier = Writer(path, description), [path] * path.exists() + sorted(parts.glob("[0-9]*.h5"))
        if earlier and not resume:
            advice = "remove it" if whole else "add --resume to go on with it"
            raise UsageError(f"{path if path.exists() else parts} holds episodes: {advice}, or choose another file")
        for file in earlier:
            writer.take_over(file)
        try:
            yield writer
        except BaseException as error:
            if whole:
                writer.blocks.clear()
            elif writer.episodes:
                error.add_note(f"{writer.episodes:,} episodes are saved for {path}: --resume goes on from there.")
            raise
        finally:
            writer.join()
            for file in [*parts.glob("[0-9]*.h5"), *parts.glob(".*.partial")]:
                file.unlink()


def _remove_if_empty(parts: Path) -> None:
    with suppress(OSError):
        (parts / _LOCK_FILE).unlink()
        parts.rmdir()
