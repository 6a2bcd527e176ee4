"""Our own datasets: HDF5 with a description, and a group of compressed arrays for each block of episodes."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..wrappers.contract import Features, TeamSpec
from ..wrappers.errors import MALFORMED, UsageError, refuse_newer
from ..wrappers.origin import Origin
from ..wrappers.recipe import Recipe
from ..wrappers.roster import Roster
from ..wrappers.spaces.as_json import describe_roster, rebuild_roster
from .dataset import Dataset, Index
from .episodes import Episodes, starts_of
from .hdf5 import in_episodes, member, opened, whole

FORMAT_VERSION = 1
KEY, BLOCKS = "pettingtimat", "blocks"
_INDEX = np.dtype([("length", "i8"), ("return", "f8"), ("won", "f8")])


def describe(roster: Roster, origin: Origin, recipe: Recipe | None, player: str | None) -> str:
    spec = roster.spec
    return json.dumps(
        {
            "format": FORMAT_VERSION,
            "env": recipe and recipe.as_json(),
            "scenario": recipe and recipe.scenario_digest(),
            "origin": origin._asdict(),
            "player": player,
            "roster": describe_roster(roster),
            "features": asdict(spec.features),
            "entities": spec.entities,
            "actions": spec.actions,
        }
    )


def write_block(group: h5py.Group, block: Episodes, returns: np.ndarray, won: np.ndarray) -> None:
    lengths = np.diff(np.flatnonzero(starts_of(block.episode)), append=len(block))
    table = np.array(list(zip(lengths, returns, won, strict=True)), _INDEX)
    for name, array in (block.arrays() | {"episodes": table}).items():
        if name != "episode":
            _write_array(group, name, array)


@contextmanager
def creating(target: Path | io.BytesIO, description: str) -> Iterator[h5py.Group]:
    """A new dataset's group of blocks."""
    with h5py.File(target, "w", libver=("v110", "v110")) as file:  # the first in which all headers have checksums
        _write_array(file, KEY, np.array([description.encode()]))
        yield file.create_group(BLOCKS)


def _write_array(group: h5py.Group, name: str, array: np.ndarray) -> None:
    """Gzip also gives it a checksum."""
    packing = {"chunks": array.shape, "compression": "gzip", "compression_opts": 1} if array.size else {}
    group.create_dataset(name, data=array, **packing)


def is_store(path: Path) -> bool:
    with opened(path) as file:
        return KEY in file


def read_description(path: Path) -> dict[str, Any]:
    with opened(path) as file:
        text = whole(file, KEY).item()
    try:
        description = json.loads(text)
        version = int(description["format"])
    except MALFORMED as error:
        raise UsageError(f"{path} has a damaged description: copy or collect it again") from error
    refuse_newer(path, version, FORMAT_VERSION)
    return description


def open_store(path: Path) -> Dataset:
    description = read_description(path)
    try:
        features, env = Features(**description["features"]), description["env"]
        roster = rebuild_roster(description["roster"], features)
        roster = roster.padded(features, description["entities"], description["actions"])
        origin, recipe = Origin(**description["origin"]), env and Recipe.from_json(env)
        player = description["player"]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    except MALFORMED as error:
        raise UsageError(f"{path} has a damaged description: copy or collect it again ({error!r})") from error
    with opened(path) as file:
        names = sorted(member(file, BLOCKS))
        tables = [whole(file, BLOCKS, name, "episodes") for name in names]
        episodes = np.concatenate([np.zeros(0, _INDEX), *tables])
    bounds = np.cumsum([0, *map(len, tables)]).tolist()
    groups = {range(*span): name for span, name in zip(pairwise(bounds), names, strict=True)}
    index = Index(episodes["length"], episodes["return"], episodes["won"], list(groups))

    def read(block: range) -> Episodes:
        with opened(path, in_episodes(block)) as file:
            group, lengths = member(file, BLOCKS, groups[block]), index.lengths[block]
            arrays = {name: whole(group, name) for name in group}
            if lengths.min() < 0 or lengths.sum(dtype=float) != arrays["rewards"].size:
                raise ValueError("the episodes' lengths don't add up to their steps")
            found = Episodes.from_arrays(arrays | {"episode": index.numbers(block)})
        if not _is_shaped(found, roster.spec):
            raise UsageError(f"{path}: the arrays{in_episodes(block)} are not those that its description gives")
        return found

    return Dataset(path, "pettingtimat HDF5", roster, origin, recipe, index, read, player)


def _is_shaped(block: Episodes, spec: TeamSpec) -> bool:
    """The kernels that read them check no bounds."""
    view = replace(spec, teams=(0,)).blank(0)
    actions = np.zeros((0, spec.agents, spec.features.action_size))
    usual, rows = Episodes.of(view, actions, np.zeros(0, np.int64)).arrays(), np.count_nonzero(block.seen.entity_mask)
    return all(
        (array.dtype, array.shape)
        == (usual[name].dtype, (rows if name == "entities" else len(block), *usual[name].shape[1:]))
        for name, array in block.arrays().items()
    )
