"""MADiff's folders of .npy files, with the episodes end to end."""

from pathlib import Path

import numpy as np

from ..wrappers.errors import UsageError
from ..wrappers.limits import MAX_AGENTS, refuse_over
from .claims import refuse_huge
from .dataset import Arrays, Index, Log
from .episodes import in_spans

MARKS = ("path_lengths.npy", "obs.npy")


def open_madiff(folder: Path) -> Log:
    lengths, seen = np.array(_mapped(folder, "path_lengths")), _mapped(folder, "obs")
    if seen.ndim != 3 or lengths.ndim != 1 or lengths.dtype.kind not in "iu" or (lengths < 0).any():
        raise UsageError(f"{folder}: obs.npy must be (steps, agents, features), and path_lengths.npy whole numbers")
    if not all(seen.shape[1:]):
        raise UsageError(f"{folder}: obs.npy is {seen.shape}, which holds no observation")
    refuse_huge(f"{folder}: an episode", float(lengths.max(initial=0)) * seen[:1].nbytes)
    optional = [name for name in ("legals", "rewards") if (folder / f"{name}.npy").exists()]
    bounds = np.append(0, lengths.cumsum()).astype(np.int64)
    for name in ("obs", "actions", *optional):
        if (shape := _mapped(folder, name).shape)[:2] != (bounds[-1], seen.shape[1]):
            cut = (bounds[1:] > shape[0]).argmax() if shape and shape[0] < bounds[-1] else None
            raise UsageError(
                f"{folder}: {name}.npy is {shape}, and path_lengths.npy needs {bounds[-1]} steps of {seen.shape[1]} "
                "agents" + f": it is cut off in episode {cut}" * (cut is not None)
            )
    returns = unknown = np.full(len(lengths), np.nan)
    if "rewards" in optional:
        rewards = _mapped(folder, "rewards")
        rewards = rewards.mean(tuple(range(1, rewards.ndim)))
        returns = np.bincount(np.repeat(range(len(lengths)), lengths), rewards, len(lengths))
    refuse_over(MAX_AGENTS, agents := seen.shape[1], f"agents in {folder}")
    one_hot = agents * bool(len(seen) and np.array_equal(seen[0, :, :agents], np.eye(agents)))

    def read(block: range) -> Arrays:
        # Mapped anew each time, so that what was read doesn't stay in this process's memory.
        steps = slice(bounds[block.start], bounds[block.stop])
        masks = np.array(_mapped(folder, "legals")[steps]) if "legals" in optional else None
        return Arrays(
            np.array(_mapped(folder, "obs")[steps, :, one_hot:]), np.array(_mapped(folder, "actions")[steps]), masks
        )

    return Log(folder, "MADiff arrays", Index(lengths, returns, unknown, in_spans(lengths, seen[:1].nbytes)), read)


def _mapped(folder: Path, name: str) -> np.ndarray:
    file = folder / f"{name}.npy"
    if not file.is_file():
        raise UsageError(f"{folder} looks like MADiff's arrays, but has no {file.name}")
    try:
        return np.load(file, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise UsageError(f"{file} is cut off, or is no array of numbers: copy it again ({error})") from error
