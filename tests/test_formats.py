"""Reading other programs' datasets, and refusing damaged ones."""

import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import all_steps, redescribe, same_steps, write_pymarl
from toys import Toy

import pettingtimat as pt
from pettingtimat.data import episodes, vault
from pettingtimat.data.opening import open_datasets
from pettingtimat.wrappers.smac.entities import EntityFormat
from pettingtimat.wrappers.smac.maps import find_scenario

DATA = Path(__file__).with_name("data")
LENGTHS = [29, 22, 28, 21, 30]  # of the whole episodes in battles.npz


@pytest.fixture
def folder(tmp_path_factory):
    """With no map's name in its path."""
    return tmp_path_factory.mktemp("data")


@pytest.fixture
def vaults(folder):
    pytest.importorskip("tensorstore")
    shutil.unpack_archive(DATA / "vaults.zip", folder)
    return folder


def write_madiff(path):
    battles, steps = np.load(DATA / "battles.npz"), sum(LENGTHS)
    seen = np.concatenate([np.tile(np.eye(3), (steps, 1, 1)), battles["observations"][:steps]], 2)
    path.mkdir(parents=True)
    arrays = {name: battles[name][:steps] for name in ("legals", "actions", "rewards")}
    for name, array in (arrays | {"obs": seen, "path_lengths": LENGTHS}).items():
        np.save(path / f"{name}.npy", array)
    return path


def read(path, map_name=None):
    return pt.Offline(pt.TIMAT("smacsim/3m"), path, map=map_name)


def assert_holds_the_battles(path):
    battles, steps, (dataset,) = np.load(DATA / "battles.npz"), sum(LENGTHS), open_datasets(path)
    view = EntityFormat(find_scenario("3m")).view(battles["observations"][:steps], battles["legals"][:steps] > 0)
    expected = episodes.Episodes.of(view, battles["actions"][:steps, :, None], np.repeat(range(5), LENGTHS))
    assert same_steps(all_steps(path), expected) and dataset.origin.name == "smac/3m"
    np.testing.assert_allclose(dataset.index.returns, np.bincount(expected.episode, battles["rewards"][:steps, 0]))


@pytest.mark.parametrize("small_pieces", [False, True])
def test_a_vault_that_flashbax_wrote_is_read_without_its_unfinished_episode(vaults, small_pieces, monkeypatch):
    if small_pieces:
        monkeypatch.setattr(vault, "_SCANNED_AT_ONCE", 17)
        monkeypatch.setattr(episodes, "BLOCK_BYTES", 15_000)
    assert_holds_the_battles(vaults / "3m.vlt")


def test_a_vault_with_continuous_actions_and_uneven_observations_trains_a_policy(vaults):
    robots, path = np.load(DATA / "robots.npz"), vaults / "2halfcheetah.vlt"
    steps = all_steps(path)
    np.testing.assert_array_equal(steps.seen.own, np.nan_to_num(robots["observations"], neginf=0))
    np.testing.assert_allclose(np.tanh(steps.actions[..., 1:]), robots["actions"], atol=2e-3)
    team = pt.Offline(pt.TIMAT.for_datasets(path), path, progress=False).learn(2).policy.bind()
    assert team.act({"agent_0": np.ones(5), "agent_1": np.ones(3)})["agent_1"].shape == (3,)
    other_bounds = Toy(features=5)
    other_bounds.choices = spaces.Box(0, 1, (3,))
    with pytest.raises(pt.UsageError, match=r"taken to lie in \[-1, 1\]"):
        team.actor.network.bind(other_bounds)


def test_a_damaged_vault_is_named(vaults):
    for file in (vaults / "3m.vlt/Good/d").iterdir():
        file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(pt.UsageError, match=r"3m\.vlt/Good is cut off or damaged"):
        read(vaults / "3m.vlt")


def test_madiff_arrays_lose_their_one_hot(folder):
    assert_holds_the_battles(write_madiff(folder / "smac/3m/Good"))


def test_madiff_arrays_that_are_missing_or_cut_off_are_named(folder):
    path = write_madiff(folder / "3m")
    with pytest.raises(pt.UsageError, match="give its folder"):
        read(path / "obs.npy")
    (path / "legals.npy").unlink()
    with pytest.raises(pt.UsageError, match="has no masks"):
        read(path, "3m")
    np.save(path / "actions.npy", np.load(path / "actions.npy")[:60])
    with pytest.raises(pt.UsageError, match=r"actions\.npy is \(60, 3\).* cut off in episode 2"):
        read(path)
    (path / "obs.npy").write_bytes((path / "obs.npy").read_bytes()[:5000])
    with pytest.raises(pt.UsageError, match=r"obs\.npy is cut off"):
        read(path)
    (path / "path_lengths.npy").unlink()
    with pytest.raises(pt.UsageError, match=r"has no path_lengths\.npy"):
        read(path)


def test_the_final_observations_row_in_pymarl_is_not_a_step(folder):
    with h5py.File(write_pymarl(folder / "a.h5")) as arrays:
        assert len(all_steps(folder / "a.h5")) == arrays["filled"][:].sum() - 12
        np.testing.assert_allclose(open_datasets(folder)[0].index.returns, arrays["reward"][:].sum((1, 2)), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("9m_vs_10m", "9m_vs_10m/expert/2a/part_0.h5"),
        ("4m", "3m/4M-medium.h5"),
        ("3h", "3h_random.hdf5"),  # which has the shapes of 3m
        ("3s5z_vs_3s6z", "3s5z_vs_3s6z_good.h5"),
        ("MMM2", "mmm2.h5"),
        ("2s3z", "1m/episodes.h5"),
    ],
)
def test_the_map_is_found_from_the_path_and_the_shapes(folder, name, path):
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    write_pymarl(folder / path, name, 1)
    assert [dataset.origin.name for dataset in open_datasets(folder)] == [f"smac/{name}"]


def test_a_wrong_or_unknown_map_says_what_would_work(folder):
    with pytest.raises(pt.UsageError, match="it fits --map 3m"):
        read(write_pymarl(folder / "a.h5", episodes=1), "8m")
    with pytest.raises(pt.UsageError, match=r"but 8m has .* it fits --map 3m"):
        read(write_pymarl(folder / "8m.h5", episodes=1))
    with pytest.raises(pt.UsageError, match="give --map"):
        read(write_pymarl(folder / "b.h5", "3h", 1))  # the sizes of 3m, but another limit
    with pytest.raises(pt.UsageError, match="give --map"):
        read(write_madiff(folder / "c"))
    files = folder / "b.h5", write_pymarl(folder / "d.h5", "4m", 1)
    assert [each.origin.name for each in open_datasets(files, "4m, smac/3h")] == ["smac/3h", "smac/4m"]
    assert all_steps(folder / "b.h5", "none").seen.own.shape[1:] == (3, 30)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("obs", np.nan, "an observation with NaN"),
        ("actions", 0, "an action that its own"),
        ("actions", 99, "an action"),
    ],
)
def test_a_bad_step_is_named_by_its_file_and_episode(folder, name, value, message, monkeypatch):
    monkeypatch.setattr(episodes, "BLOCK_BYTES", 20_000)
    with h5py.File(write_pymarl(folder / "a.h5"), "r+") as arrays:
        arrays[name][7, 1, 0] = value
    with pytest.raises(pt.UsageError, match=rf"a\.h5: episode 7 has {message}.* at step 1"):
        read(folder)


@pytest.mark.parametrize("ours", [False, True])
def test_a_missing_empty_or_cut_off_file_is_named(folder, ours):
    file = folder / "a.h5"
    with pytest.raises(pt.UsageError, match="holds no episodes"):
        read(folder)
    pt.collect("random", "smacsim/3m", 3, out=file) if ours else write_pymarl(file)
    for size, message in [(5000, "is not a whole HDF5 file"), (0, "is empty")]:
        file.write_bytes(file.read_bytes()[:size])
        with pytest.raises(pt.UsageError, match=rf"a\.h5 {message}"):
            read(folder)
    h5py.File(file, "w").close()
    with pytest.raises(pt.UsageError, match="no 'obs' array"):
        read(file)


def test_damage_inside_our_file_names_the_episodes(folder):
    file = pt.collect("random", "smacsim/3m", 8, out=folder / "a.h5").path
    with h5py.File(file) as stored:
        chunk = stored["blocks/00000000/entities"].id.get_chunk_info(0)
    with file.open("r+b") as stream:
        stream.seek(chunk.byte_offset + chunk.size // 2)
        stream.write(b"\0" * 16)
    with pytest.raises(pt.UsageError, match="damaged in episodes 0 to 7"):
        read(file)


@pytest.mark.parametrize("dump", [pickle.dump, torch.save])
def test_madts_pickles_are_refused_by_name(folder, dump):
    with (folder / "1637").open("wb") as file:
        dump([[np.zeros(64)]], file)
    for path in (folder, folder / "1637"):
        with pytest.raises(pt.UsageError, match="MADT"):
            read(path)


def test_data_of_another_make_is_reported_and_another_layout_or_format_refused(folder, capsys):
    file = pt.collect("random", "smacsim/3m", 2, out=folder / "a.h5", progress=False).path
    policy = read(file).learn(1).policy
    assert "different makes" not in capsys.readouterr().err
    redescribe(file, origin={"name": "smacsim/3m", "simulator": 7, "layout": 1})
    pt.Offline(policy, file, progress=False).learn(1).policy.save(folder / "p.safetensors")
    assert "version 7 of the simulator" in capsys.readouterr().err
    pt.evaluate(folder / "p.safetensors", "smacsim/3m", 1)
    assert "version 7 of the simulator" in capsys.readouterr().err
    pt.load(folder / "p.safetensors").bind(pt.make("smacsim/3m"))
    assert "version 7 of the simulator" in capsys.readouterr().err
    redescribe(file, origin={"name": "smacsim/3m", "simulator": 1, "layout": 2})
    with pytest.raises(pt.UsageError, match="version 2 of the SMAC features"):
        read(file)
    redescribe(file, format=2)
    with pytest.raises(pt.UsageError, match="upgrade pettingtimat"):
        read(file)
