"""From the paths that a user gives to datasets, whichever program wrote them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import h5py

from ..wrappers.errors import UsageError
from ..wrappers.origin import LAYOUT_VERSION, Origin
from ..wrappers.smac.layout import NO_OP, layout_of
from ..wrappers.smac.maps import find_scenario
from . import madiff, vault
from .battles import as_battles, recorded_map
from .dataset import Arrays, Dataset, Index, Log
from .plain import as_plain
from .pymarl import open_pymarl
from .store import is_store, open_store
from .writer import SUFFIXES, parts_of

Paths: TypeAlias = str | PathLike | Iterable[str | PathLike]
_FOLDER_FORMATS = {vault.MARKS: vault.open_vault, madiff.MARKS: madiff.open_madiff}
_FORMATS = "HDF5 files from collect, write_dataset or pymarl, OG-MARL vaults and MADiff arrays can be read"
_PICKLE_STARTS = (b"\x80", b"PK")  # a pickle, and torch.save's zip of one


def listed(paths: Paths) -> list[Path]:
    each = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    if not each:
        raise UsageError("offline training needs at least one file of episodes")
    return each


def open_datasets(paths: Paths, map_name: str | None = None, form: Mapping[str, Any] = {}) -> list[Dataset]:
    """Folders are searched to any depth. For `form`, see `as_battles`."""
    found = {place.resolve(): place for path in listed(paths) for place in _places(path)}
    return [_open(place, map_name, form) for place in found.values()]


def _places(path: Path) -> list[Path]:
    if not path.exists():
        if parts_of(path).is_dir():
            raise _unfinished(path)
        raise UsageError(f"no file at {path}: give a file or a folder of episodes")
    if path.is_file():
        return [path]
    if found := list(_search(path, set())):
        return found
    _refuse_pickle(next((file for file in path.rglob("[!.]*") if file.is_file()), None))
    raise UsageError(f"{path} holds no episodes: {_FORMATS}")


def _unfinished(path: Path) -> UsageError:
    return UsageError(f"{path} is not finished: let collect --resume finish it, or give {parts_of(path)}")


def _search(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    if _folder_reader(folder):
        yield folder
        return
    for path in sorted(folder.glob("[!.]*")):
        if path.is_dir():
            if path == parts_of(path.with_suffix("")) and Path(path.stem).suffix.lower() in SUFFIXES:
                raise _unfinished(path.with_suffix(""))
            yield from () if path.resolve() in visited else _search(path, visited)
        elif path.suffix.lower() in SUFFIXES:
            yield path


def _folder_reader(folder: Path) -> Any:
    return next((read for marks, read in _FOLDER_FORMATS.items() if any((folder / m).exists() for m in marks)), None)


def _open(path: Path, map_name: str | None, form: Mapping[str, Any]) -> Dataset:
    if path.is_dir():
        log = _folder_reader(path)(path)
    elif _is_ours(path):
        dataset = open_store(path)
        _refuse_empty(path, dataset.index)
        return _in_form(dataset, form)
    else:
        log = open_pymarl(path)
    _refuse_empty(path, log.index)
    sample = log.read(next(block for block in log.index.blocks if log.index.lengths[block].any()))
    if name := recorded_map(log, sample, map_name):
        return as_battles(log, name, Origin(f"smac/{Path(name).name}", None, LAYOUT_VERSION), form)
    return as_plain(log, sample)


def _in_form(dataset: Dataset, form: Mapping[str, Any]) -> Dataset:
    """Battles that a baseline played are stored as SMAC's vectors, from which any form can be made."""
    recipe = dataset.storable_recipe
    if not (recipe and recipe.is_smac and recipe.args.get("flat")):
        return dataset
    name = recipe.name.partition("/")[2]
    size = layout_of(find_scenario(name)).obs_size

    def read(block: range) -> Arrays:
        episodes = dataset.read(block)
        episodes.seen.action_mask[..., NO_OP] |= ~episodes.seen.alive
        return Arrays(episodes.seen.own[..., :size], episodes.actions, episodes.seen.action_mask)

    battles = as_battles(Log(dataset.path, dataset.format, dataset.index, read), name, dataset.origin, form)
    return replace(battles, player=dataset.player)


def _is_ours(path: Path) -> bool:
    if not path.stat().st_size:
        raise UsageError(f"{path} is empty: copy or collect it again")
    if not h5py.is_hdf5(path):
        if _folder_reader(path.parent):
            raise UsageError(f"{path} is part of a dataset: give its folder, {path.parent}")
        _refuse_pickle(path)
        raise UsageError(f"{path} is not an HDF5 file: {_FORMATS}")
    return is_store(path)


def _refuse_empty(path: Path, index: Index) -> None:
    if not index.lengths.any():
        raise UsageError(f"{path} holds no steps: give a dataset with at least one whole episode")


def _refuse_pickle(file: Path | None) -> None:
    if file is None or file.suffix == ".npz":
        return
    with file.open("rb") as stream:
        if stream.read(2).startswith(_PICKLE_STARTS) and file.suffix != ".zip":
            raise UsageError(
                f"{file} is a pickle, as MADT's episodes are. Loading one runs its code, and MADT's observations are "
                "not SMAC's default ones: if you trust it, load it yourself and give the arrays to pt.write_dataset"
            )
