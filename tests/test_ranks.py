"""Two ranks on loopback, under torchrun itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import logged_steps, rows_of, same_weights, saved_step, write_pymarl

import pettingtimat as pt

SCRIPT = """
import json, os
import numpy as np
import pettingtimat as pt
from pettingtimat import ranks
from toys import Noisy, Roles

class Uneven(Noisy):
    def observe(self, agent):
        seen.add(float(self.rng.random()))
        return np.full(3, 10 * rank, np.float32)

rank, rows, seen, game = int(os.environ["RANK"]), [], set(), "classic/tictactoe"
quick = {"envs": 8, "batch": 128, "progress": False, "evals": 2, "callback": rows.append}
trainers = {
    "online": pt.HAPPO(pt.TIMAT(Roles, width=32, seed=rank), Roles, out="online", **quick).learn(4096),
    "turns": pt.HAPPO(pt.MAPPO(game, teams="each"), game, **quick, minibatches=3).learn(256),
    "offline": pt.Offline(pt.TIMAT("smacsim/3m", seed=rank), "3m.h5", out="offline", progress=False).learn(100),
}
timed = pt.HAPPO(pt.TIMAT(Roles), Roles, **quick | {"callback": None})
trainers["timed"] = timed.learn(256).learn(minutes=0.01)
uneven = pt.HAPPO(pt.TIMAT(Uneven), Uneven, **quick | {"evals": 0})
seen.clear()
trainers["uneven"] = uneven.learn(128)
for name, trainer in trainers.items():
    trainer.policy.save(f"{name}-{rank}.safetensors")
refusals = []
for settings, steps in [({"out": "online"}, 1), ({"batch": 129}, 1), ({"lr": 0.1 * rank}, 1), ({}, 1 + rank)]:
    try:
        pt.HAPPO(pt.TIMAT(Roles), Roles, **settings).learn(steps)
    except pt.UsageError as error:
        refusals.append(str(error))
json.dump({"rows": len(rows), "seen": list(seen), "refusals": refusals}, open(f"{rank}.json", "w"))
"""


def torchrun(folder, *arguments):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--nnodes", "1"]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    variables = {**os.environ, "PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.run(
        [*launcher, *loopback, *arguments], cwd=folder, env=variables, capture_output=True, text=True, timeout=600
    )


def test_two_ranks_keep_the_same_weights_share_their_normalisers_and_learn(tmp_path):
    write_pymarl(tmp_path / "3m.h5")
    (tmp_path / "script.py").write_text(SCRIPT)
    result = torchrun(tmp_path, "script.py")
    assert result.returncode == 0, result.stderr
    for name in ("online", "turns", "offline", "uneven", "timed"):
        assert same_weights(*(pt.load(tmp_path / f"{name}-{rank}.safetensors") for rank in (0, 1))), name
    online, offline = rows_of(tmp_path / "online"), rows_of(tmp_path / "offline")
    assert [row["step"] for row in online] == list(range(128, 4097, 128))
    assert online[-1]["eval_mean_return"] > 0.9 and offline[-1]["held_out_accuracy"] > 0.8
    assert pt.load(tmp_path / "uneven-1.safetensors").own_scale.mean.tolist() == pytest.approx([5] * 3)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first["rows"] > 32 and second["rows"] == 0
    assert len(first["seen"]) > 64 and not set(first["seen"]) & set(second["seen"])
    causes = "already holds a run", "2 ranks can't share equally", "different values of lr", "different steps"
    assert first["refusals"] == second["refusals"]
    assert all(cause in refusal for cause, refusal in zip(causes, first["refusals"], strict=True))


def test_the_command_line_reports_once_and_a_run_moves_between_one_rank_and_two(tmp_path):
    pt.HAPPO(
        pt.TIMAT("smacsim/3m"), "smacsim/3m", envs=4, batch=64, evals=0, progress=False, out=tmp_path / "run"
    ).learn(64)
    result = torchrun(tmp_path, "-m", "pettingtimat", "train", "--resume", "--out", "run", "--steps", "192")
    assert result.stdout.count("192 steps") == 1, result.stderr
    assert logged_steps(tmp_path / "run") == [64, 128, 192]


def test_sigterm_to_torchrun_saves_first(tmp_path):
    script = """
import os, signal
import pettingtimat as pt
from toys import Toy
stop = lambda row: row["step"] == 128 and os.kill(os.getppid(), signal.SIGTERM)
pt.HAPPO(pt.TIMAT(Toy), Toy, envs=4, batch=64, out="run", save_seconds=1000, callback=stop).learn(10**9)
"""
    (tmp_path / "script.py").write_text(script)
    assert torchrun(tmp_path, "script.py").returncode != 0
    assert saved_step(tmp_path / "run") >= logged_steps(tmp_path / "run")[-1] >= 128


def test_another_launchers_variables_join_no_ranks(monkeypatch):
    trainer = pt.HAPPO(pt.TIMAT("smacsim/3m"), "smacsim/3m", evals=0, progress=False)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert trainer.learn(1).run.step == 2048
