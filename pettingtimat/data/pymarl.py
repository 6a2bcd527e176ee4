"""The HDF5 files of pymarl: every array is (episodes, limit + 1, ...), padded past each episode's end."""

import math
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ..wrappers.errors import UsageError
from .claims import refuse_huge
from .dataset import Arrays, Index, Log
from .episodes import in_spans
from .hdf5 import in_episodes, member, opened, whole

_AXES = {"obs": 4, "avail_actions": 4, "actions": 4, "filled": 3}


def open_pymarl(path: Path) -> Log:
    with opened(path) as file:
        _check_arrays(path, file)
        played, seen = _played(whole(file, "filled")), file["obs"]
        lengths, unknown = played.sum(1), np.full(len(played), np.nan)
        has_rewards = "reward" in file and member(file, "reward").shape == file["filled"].shape
        returns = np.where(played, file["reward"][..., 0], 0).sum(1, float) if has_rewards else unknown
        # Reading part of a compressed chunk costs as much as reading all of it.
        step_bytes = sum(4 * math.prod(file[name].shape[2:]) for name in ("obs", "avail_actions", "actions"))
        refuse_huge(f"{path}: an episode", step_bytes * seen.shape[1])
        blocks = in_spans(lengths, 4 * math.prod(seen.shape[2:]), seen.chunks[0] if seen.compression else 1)
        index = Index(lengths, returns, unknown, blocks)
        return Log(path, "pymarl HDF5", index, partial(_read, path), limit=seen.shape[1] - 1)


def _check_arrays(path: Path, file: h5py.File) -> None:
    for name, axes in _AXES.items():
        if name not in file or getattr(member(file, name), "ndim", None) != axes:
            raise UsageError(
                f"{path} was not written by collect or write_dataset, and has no {name!r} array with {axes} axes: "
                f"pymarl's layout has {', '.join(_AXES)}"
            )
        if file[name].shape[: axes - 1] != file["obs"].shape[: axes - 1]:
            raise UsageError(f"{path}: {name!r} {file[name].shape} doesn't line up with 'obs' {file['obs'].shape}")


def _played(filled: np.ndarray) -> np.ndarray:
    """`filled` also counts the row of the final observation, whose action was never played."""
    return np.pad(filled[:, 1:, 0] > 0, ((0, 0), (0, 1)))


def _read(path: Path, block: range) -> Arrays:
    with opened(path, in_episodes(block)) as file:
        played = _played(file["filled"][block.start : block.stop])
        rows = slice(block.start, block.stop), slice(played.nonzero()[1].max(initial=0) + 1)
        seen, actions, masks = (file[name][rows][played[:, rows[1]]] for name in ("obs", "actions", "avail_actions"))
    return Arrays(seen, actions[..., 0], masks)
