"""Files that are damaged, foreign, newer or made to do harm."""

import json
import pickle
import re
import shutil
import threading
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from gymnasium import spaces
from support import QUICK, all_steps, redescribe, same_steps, same_weights, write_pymarl
from toys import Noisy, Toy

import pettingtimat as pt
from pettingtimat.cli import main
from pettingtimat.data.opening import open_datasets
from pettingtimat.data.store import read_description
from pettingtimat.storage import read_tensors, write_tensors

TRAP = "open('sprung', 'w').close()\nfrom toys import Toy as parallel_env, Toy as Env\n"
FEATURES = {"own": 3, "entity": 0, "plain_actions": 2}


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not Path("sprung").exists()


@contextmanager
def refused_in_little_memory(message):
    tracemalloc.start()
    try:
        with pytest.raises(pt.UsageError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 2e8
    finally:
        tracemalloc.stop()


def forged(file, **changes):
    tensors, description = read_tensors(Path(file))
    write_tensors(Path(file), tensors, description | changes)
    return file


def roster(space=None, **changes):
    seen = space or {"kind": "box", "shape": [3], "dtype": "float32", "low": 0, "high": 1}
    pair = [seen, {"kind": "discrete", "n": 2, "start": 0}]
    return {"spaces": [pair], "agents": [["a", 0]], "teams": None, "turn_based": False, "room": None} | changes


def test_a_foreign_cut_off_or_newer_checkpoint_is_refused():
    file = Path("policy.safetensors")
    pt.TIMAT(Toy).save(file)
    whole, weights = file.read_bytes(), {"weights": torch.ones(1)}
    torch.save(Bomb(), "pickled")
    claims = {"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}
    header = json.dumps(claims | {"__metadata__": {"pettingtimat": '{"format": 1}'}}).encode()
    for data, message in [
        (whole[:-100], "damaged"),
        (b"", "damaged"),
        (pickle.dumps(Bomb()), "not a pettingtimat checkpoint"),
        (Path("pickled").read_bytes(), "not a pettingtimat checkpoint"),
        (safetensors.torch.save(weights), "not a pettingtimat checkpoint"),
        (safetensors.torch.save(weights, {"pettingtimat": '{"format": 2}'}), "upgrade pettingtimat"),
        ((2**42).to_bytes(8, "little") + whole[8:], "damaged"),
        (len(header).to_bytes(8, "little") + header, "damaged"),
    ]:
        file.write_bytes(data)
        with refused_in_little_memory(message):
            pt.load(file)
    write_tensors(file, weights, {})
    with pytest.raises(pt.UsageError, match="does not hold a policy"):
        pt.load(file)


def test_a_newer_run_folder_is_refused_before_its_settings_are_read():
    pt.HAPPO(pt.TIMAT(Toy), Toy, **QUICK, out="run").learn(64)
    forged("run/resume.safetensors", format=2)
    Path("run/settings.toml").write_text("lr = 'in a later form'")
    with pytest.raises(pt.UsageError, match="upgrade pettingtimat"):
        pt.HAPPO(pt.TIMAT(Toy), Toy, out="run", resume=True)


@pytest.mark.parametrize("kind", ["checkpoint", "dataset"])
def test_a_flipped_bit_is_refused_or_changes_nothing(kind):
    if kind == "checkpoint":
        file, read, same = Path("a.safetensors"), pt.load, same_weights
        pt.TIMAT(Toy, width=8).save(file)
    else:
        file, read, same = Path("a.h5"), all_steps, lambda *both: same_steps(*both, but=())
        pt.collect("random", Noisy, 20, out=file)
    whole, original, refused, rng = file.read_bytes(), read(file), 0, np.random.default_rng(0)
    for _ in range(300):
        data = bytearray(whole)
        data[rng.integers(len(data))] ^= 1 << int(rng.integers(8))
        file.write_bytes(data)
        try:
            assert same(read(file), original)
        except pt.UsageError as error:
            refused += file.name in str(error)
    assert refused > 150


def test_a_policy_can_be_loaded_while_a_trainer_replaces_it():
    policies, done = [pt.TIMAT(Toy, width=8, seed=seed) for seed in (0, 1)], threading.Event()
    files = [(policy.state_dict(), policy.describe()) for policy in policies]

    def replace():
        while not done.is_set():
            for tensors, description in files:
                write_tensors(Path("a.safetensors"), tensors, description)

    policies[0].save("a.safetensors")
    (writer := threading.Thread(target=replace)).start()
    try:
        for _ in range(100):
            loaded = pt.load("a.safetensors")
            assert any(same_weights(loaded, policy) for policy in policies)
    finally:
        done.set()
        writer.join()


@pytest.mark.parametrize("name", ["trap", "trap:Env", "gym/trap:Env-v0", "trap:mpe/simple", "GYM/trap:Env-v0"])
def test_no_stored_name_chooses_what_code_runs(capsys, name):
    Path("trap.py").write_text(TRAP)
    assert main(["train", "toys:Toy", "--batch", "64", "--steps", "64", "--out", "run"]) == 0
    forged("run/policy.safetensors", env={"name": name, "args": []})
    settings = Path("run/settings.toml")
    settings.write_text(settings.read_text().replace("toys:Toy", name))
    lines = ["eval run", "watch run", "collect run --out a.h5", "train --out run --resume"]
    for line in [*lines, "train --config run/settings.toml"]:
        assert main(line.split()) == 2 and re.search("name it again|unknown environment", capsys.readouterr().err)
    assert main(["info", "run"]) == 0


def test_a_datasets_stored_name_and_arguments_are_never_run():
    Path("trap.py").write_text(TRAP)
    pt.collect("random", Toy, 4, out="a.h5")
    redescribe("a.h5", env={"name": "trap:Env", "args": ["a=__import__('trap')"]})
    assert [main(line.split()) for line in ("pretrain a.h5 --steps 1 --out run", "info a.h5", "eval run")] == [0, 0, 2]


def test_a_module_in_the_current_folder_is_not_imported_unless_code_is_named(launcher, tmp_path):
    Path("ale_py.py").write_text(TRAP)
    pt.TIMAT(Toy).save("policy.safetensors")
    forged("policy.safetensors", env={"name": "gym/ALE/Trap-v5", "args": []})
    assert launcher.run(tmp_path, "eval .", "sys.path[:] = [path for path in sys.path if path != '.']")[0] == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"team": [10**9, 0, 2, False]}, "1,000,000,000 agents, and the limit is 4,096"),
        ({"team": [2, 10**9, 2, False]}, "entities, and the limit is 4,096"),
        ({"team": [2, 0, 10**12, False]}, "values in one step"),
        ({"features": FEATURES | {"own": 10**12}}, "features"),
        ({"features": FEATURES | {"picture": [10**6] * 3}}, "picture"),
        ({"state_features": {"features": 10**12}}, "features"),
        ({"settings": {"width": 4096}}, "far larger network"),
        ({"roster": roster(room=[10**12])}, "agents"),
        ({"roster": roster({"kind": "box", "shape": [10**6] * 2, "dtype": "float32", "low": 0, "high": 1})}, "spaces"),
        ({"roster": roster({"kind": "discrete", "n": 10**12, "start": 0})}, "limit"),
        ({"roster": roster(agents=[["a", 7]])}, "does not hold a policy"),
        ({"features": None}, "does not hold a policy"),
    ],
)
def test_a_checkpoint_past_a_limit_is_refused_before_memory_is_spent(changes, message):
    pt.TIMAT(Toy, width=8).save("a.safetensors")
    with refused_in_little_memory(f"a.safetensors.*{message}"):
        pt.load(forged("a.safetensors", **changes))


def test_an_environment_past_a_limit_is_refused():
    crowded = Toy()
    crowded.seen = spaces.Dict(entities=spaces.Box(0, 1, (5000, 2)))
    for env, message in [(Toy(agents=5000), "5,000 agents"), (crowded, "5,000 entities"), ("smacsim/999m", "to 128")]:
        with refused_in_little_memory(message):
            pt.TIMAT(env)


def test_a_dataset_whose_description_or_index_is_past_a_limit_is_refused():
    file = pt.collect("random", Toy, 4, out="a.h5").path
    usual = read_description(file)
    for changes in [{"entities": 10**9}, {"features": FEATURES | {"own": 10**9}}, {"roster": roster(room=[10**12])}]:
        redescribe(file, **usual | changes)
        with refused_in_little_memory(r"a\.h5.*the limit is"):
            pt.TIMAT.for_datasets(file)
    redescribe(file, **usual)
    with h5py.File(file, "r+") as stored:
        stored["blocks/00000000/episodes"][0] = (10**12, 0, 0)
    with refused_in_little_memory("lengths don't add up"):
        pt.Offline(pt.TIMAT(Toy), file)


@pytest.mark.parametrize("trick", ["terabytes", "link", "external storage", "virtual"])
@pytest.mark.parametrize("name", ["blocks/00000000/own", "blocks/00000000/episodes", "pettingtimat", "obs", "filled"])
def test_hdf5_is_not_made_to_read_other_files_or_terabytes(trick, name):
    is_ours = name not in ("obs", "filled")
    file = pt.collect("random", Toy, 4, out="3m.h5").path if is_ours else write_pymarl(Path("3m.h5"), episodes=1)
    shutil.copy(file, "other.h5")
    with h5py.File(file, "r+") as stored:
        old = stored.pop(name)[...]
        if trick == "terabytes":
            stored.create_dataset(name, (10**12, *old.shape[1:]), old.dtype, chunks=old.shape)
        elif trick == "link":
            stored[name] = h5py.ExternalLink("other.h5", name)
        elif trick == "external storage":
            stored.create_dataset(name, old.shape, old.dtype, external=[("other.h5", 0, old.nbytes)])
        else:
            layout = h5py.VirtualLayout(old.shape, old.dtype)
            layout[...] = h5py.VirtualSource("other.h5", name, old.shape, old.dtype)
            stored.create_virtual_dataset(name, layout)
    with refused_in_little_memory("claims .* bytes" if trick == "terabytes" else "lies in another file"):
        all_steps(file)


def test_arrays_that_claim_terabytes_or_hold_pickles_are_refused():
    (folder := Path("arrays")).mkdir()
    np.save(folder / "path_lengths.npy", [10**12])
    for shape, message in [((10**12, 3, 30), "cut off"), ((10**12, 3, 0), "no observation")]:
        with (folder / "obs.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        with refused_in_little_memory(message):
            open_datasets(folder)
    np.save(folder / "obs.npy", np.array([Bomb()]))
    with refused_in_little_memory("no array of numbers"):
        open_datasets(folder)


def test_a_vault_that_claims_billions_of_steps_is_refused():
    tensorstore = pytest.importorskip("tensorstore")
    shutil.unpack_archive(Path(__file__).parent / "data/vaults.zip", "vaults")
    folder = next(Path("vaults").rglob("manifest.ocdbt")).parent.resolve()
    store = {"driver": "ocdbt", "base": f"file://{folder}/", "path": "vault_index/"}
    tensorstore.open({"driver": "zarr", "kvstore": store}).result().write([2**31 - 1]).result()
    with refused_in_little_memory("claims .* bytes"):
        open_datasets(folder)
