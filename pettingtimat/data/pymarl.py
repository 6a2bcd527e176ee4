"""The HDF5 files of pymarl: every array is (episodes, limit + 1, ...), padded past each episode's end."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from ..wrappers.errors import UsageError
from ..wrappers.smac.entities import EntityFormat
from ..wrappers.smac.layout import layout_of
from ..wrappers.smac.maps import find_scenario, standard_maps
from ..wrappers.smac.scenario import Scenario
from .episodes import Episodes

_AXES = {"obs": 4, "avail_actions": 4, "actions": 4, "filled": 3}
_BLOCK = 250  # episodes read at once, so that their padding is never all in memory


def recorded_env(path: Path, map_name: str | None) -> str:
    """The simulator's name for `map_name` if the file fits it, or else for the one standard map that it fits."""
    with _opened(path) as file:
        scenario = _scenario(path, file, map_name)
    return f"smacsim/{_bare(map_name or scenario.name)}"


def _bare(map_name: str) -> str:
    return map_name.removeprefix("smacsim/").removeprefix("smac/")


def read_pymarl(path: Path, map_name: str | None) -> Episodes:
    with _opened(path) as file:
        scenario = _scenario(path, file, map_name)
        blocks = [_read_block(file, first) for first in range(0, len(file["obs"]), _BLOCK)]
    if not any(len(block[0]) for block in blocks):
        raise UsageError(f"{path} holds no steps: give a file with at least one episode")
    episodes = Episodes(EntityFormat(scenario), *map(np.concatenate, zip(*blocks, strict=True)))
    _check_steps(path, episodes)
    return episodes


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    if not path.is_file():
        raise UsageError(f"no file at {path}: give an HDF5 file of episodes in pymarl's layout")
    try:
        with h5py.File(path) as file:
            _check_arrays(path, file)
            yield file
    except OSError as error:
        raise UsageError(f"{path} is not a whole HDF5 file: give one in pymarl's layout ({error})") from error


def _check_arrays(path: Path, file: h5py.File) -> None:
    for name, axes in _AXES.items():
        if getattr(file.get(name), "ndim", None) != axes:
            raise UsageError(f"{path} has no {name!r} array with {axes} axes: pymarl's layout has {', '.join(_AXES)}")
        if file[name].shape[: axes - 1] != file["obs"].shape[: axes - 1]:
            raise UsageError(f"{path}: {name!r} {file[name].shape} doesn't line up with 'obs' {file['obs'].shape}")


def _scenario(path: Path, file: h5py.File, map_name: str | None) -> Scenario:
    def sizes(scenario: Scenario) -> tuple[int, ...]:
        layout = layout_of(scenario)
        return layout.allies, layout.obs_size, layout.actions

    found = (*file["obs"].shape[2:], file["avail_actions"].shape[3])
    fitting = [scenario for scenario in standard_maps().values() if sizes(scenario) == found]
    if map_name is None:
        # The step limit has to agree too: a custom map can have the sizes of a standard one.
        if len(fitting) == 1 and fitting[0].limit + 1 == file["obs"].shape[1]:
            return fitting[0]
        raise UsageError(f"{path} doesn't say which map it was recorded on: give --map, as in --map 3m")
    scenario = find_scenario(_bare(map_name))
    if sizes(scenario) != found:
        advice = f"it fits --map {fitting[0].name}" if fitting else "give the map it was recorded on"
        raise UsageError(
            f"{path} has (agents, features, actions) = {found}, but {scenario.name} has {sizes(scenario)}: {advice}"
        )
    return scenario


def _read_block(file: h5py.File, first: int) -> tuple[np.ndarray, ...]:
    block = slice(first, first + _BLOCK)
    # `filled` also counts the row of the final observation, whose action was never played.
    played = np.pad(file["filled"][block][:, 1:, 0] > 0, ((0, 0), (0, 1)))
    return (
        file["obs"][block][played].astype(np.float32),
        file["avail_actions"][block][played] > 0,
        file["actions"][block][played][..., 0].astype(np.int64),
        first + played.nonzero()[0],
    )


def _check_steps(path: Path, episodes: Episodes) -> None:
    chosen = episodes.actions[..., None] == np.arange(episodes.masks.shape[-1])
    faults = {
        "an observation with NaN or infinity": ~np.isfinite(episodes.observations).all((1, 2)),
        "an action that its own mask forbids": ~(chosen & episodes.masks).any(2).all(1),
    }
    for fault, steps in faults.items():
        if steps.any():
            raise UsageError(f"{path}: episode {episodes.episode[steps.argmax()]} has {fault}; mend or remove it")
