"""OG-MARL's vaults: flashbax writes each array into one TensorStore, as (1, steps, agents, ...)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..wrappers.errors import UsageError
from .claims import refuse_huge, refuse_inflated
from .dataset import Arrays, Index, Log
from .episodes import in_spans
from .hdf5 import in_episodes

MARKS = ("manifest.ocdbt",)
_NEEDED, _OPTIONAL = ("observations", "actions", "terminals"), ("truncations", "rewards", "infos.legals")
_SCANNED_AT_ONCE = 2**18  # steps


def open_vault(folder: Path) -> Log:
    with _reading(folder):
        steps = int(_leaf(folder, "vault_index").read().result()[0])
        leaves = {name: _leaf(folder, f"{name}.") for name in (*_NEEDED, *_OPTIONAL) if _has(folder, f"{name}.")}
        if missing := [name for name in _NEEDED if name not in leaves]:
            raise UsageError(f"{folder} has no {missing[0]!r}: an OG-MARL vault has {', '.join(_NEEDED)}")
        seen = leaves["observations"]
        if seen.ndim != 4 or seen.shape[0] != 1:
            raise UsageError(f"{folder}: its observations must be (1, steps, agents, features), as OG-MARL's are")
        step_bytes = sum(leaf.dtype.numpy_dtype.itemsize * math.prod(leaf.shape[2:]) for leaf in leaves.values())
        refuse_inflated(folder, steps * max(step_bytes, 1), sum(file.lstat().st_size for file in folder.rglob("*")))
        bounds, returns = _episodes(leaves, steps)
    lengths = np.diff(bounds)
    refuse_huge(f"{folder}: an episode", float(lengths.max(initial=0)) * step_bytes)

    def read(block: range) -> Arrays:
        with _reading(folder, in_episodes(block)):
            names, span = ("observations", "actions", "infos.legals"), slice(bounds[block.start], bounds[block.stop])
            parts: list[Any] = [leaves[name][0, span].read().result() if name in leaves else None for name in names]
        return Arrays(*parts)

    blocks = in_spans(lengths, 4 * seen.shape[2] * seen.shape[3])
    return Log(folder, "OG-MARL vault", Index(lengths, returns, np.full(len(lengths), np.nan), blocks), read)


def _episodes(leaves: dict[str, Any], steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Their bounds and returns. Steps after the last end are an episode that was never finished, and are left out."""
    ends: list[np.ndarray] = [np.zeros(1, np.int64)]
    totals: list[np.ndarray] = [np.zeros(0)]
    earned = 0.0
    for first in range(0, steps, _SCANNED_AT_ONCE):
        span = slice(first, min(first + _SCANNED_AT_ONCE, steps))
        each = {
            name: leaves[name][0, span].read().result().reshape(span.stop - first, -1)
            for name in ("terminals", "truncations", "rewards")
            if name in leaves
        }
        over = np.flatnonzero(((each["terminals"] != 0) | (each.get("truncations", 0) != 0)).all(1))
        rewards = each["rewards"].mean(1, float) if "rewards" in each else np.full(span.stop - first, np.nan)
        sums = np.bincount(over.searchsorted(np.arange(len(rewards))), rewards, len(over) + 1)
        sums[0] += earned
        ends.append(first + over + 1)
        totals.append(sums[:-1])
        earned = sums[-1]
    return np.concatenate(ends), np.concatenate(totals)


def _store(folder: Path, name: str) -> dict[str, Any]:
    return {"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder.resolve()}/"}, "path": f"{name}/"}


def _has(folder: Path, name: str) -> bool:
    return _tensorstore().KvStore.open(_store(folder, name)).result().read(".zarray").result().state == "value"


def _leaf(folder: Path, name: str) -> Any:
    return _tensorstore().open({"driver": "zarr", "kvstore": _store(folder, name)}, read=True).result()


def _tensorstore() -> Any:
    try:
        import tensorstore
    except ImportError as error:
        raise UsageError("reading an OG-MARL vault needs tensorstore: pip install 'pettingtimat[vault]'") from error
    return tensorstore


@contextmanager
def _reading(folder: Path, part: str = "") -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (ValueError, IndexError) as error:  # TensorStore's own, with a long tail of its sources
        cause = str(error).partition(" [")[0]
        raise UsageError(f"the vault {folder} is cut off or damaged{part}: copy it again ({cause})") from error
