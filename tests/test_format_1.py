"""What release 0.1.0 stored must open whole in every later one. Never write `data/format_1` again: add a migration."""

import shutil
from pathlib import Path

import pytest
import torch
from support import all_steps, logged_steps, rows_of

import pettingtimat as pt
from pettingtimat.cli import main
from pettingtimat.storage import read_tensors


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "data/format_1", tmp_path / "copy"))


@pytest.mark.parametrize(
    ("name", "loss"), [("policy.safetensors", 1.313424), ("run", 1.212484), ("run/best.safetensors", 1.212484)]
)
def test_a_policy_gives_the_probabilities_that_it_gave(name, loss):
    assert pt.Offline(name, "episodes.h5", held_out=0.9).measure()["held_out_loss"] == pytest.approx(loss, abs=1e-4)
    assert main(["eval", name, "--episodes", "2"]) == main(["info", name]) == 0


def test_the_run_goes_on_with_its_optimiser_settings_and_rows():
    run = Path("run")
    rows, tensors = rows_of(run), read_tensors(run / "resume.safetensors")[0]
    trainer = pt.HAPPO("run", "smacsim/3m", out=run, resume=True)
    assert trainer.settings.evals == 2 and torch.equal(trainer.run.optimiser.means, tensors["means"])
    assert main(["train", "--out", "run", "--resume", "--steps", "22528"]) == 0
    assert logged_steps(run) == list(range(2048, 22529, 2048))
    assert all(old.items() <= new.items() for old, new in zip(rows, rows_of(run), strict=False))
    assert main(["train", "--config", "run/settings.toml", "--out", "again", "--steps", "1"]) == 0


def test_the_dataset_has_all_its_steps_and_takes_more():
    steps = all_steps("episodes.h5")
    assert (len(steps), steps.actions.sum()) == (58, 742)
    assert (steps.rewards.sum(), steps.seen.entities.sum(dtype=float)) == pytest.approx((15.17808, 2740.7386))
    assert pt.collect("run", "smacsim/3m", 5, out="episodes.h5", resume=True).episodes == 5
