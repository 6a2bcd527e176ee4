import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from support import same_weights, write_pymarl

import pettingtimat as pt
from pettingtimat.cli import main
from pettingtimat.wrappers.toml_file import read_toml

SMALL = "--steps 128 --batch 64 --envs 4 --workers 0 --evals 1 --eval-episodes 2"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_train_eval_and_watch(run):
    trained = run(f"train smacsim/3m --out a {SMALL}")
    assert "(simulator)" in trained.out and all(
        word in trained.err for word in ("steps/s", "return", "win rate", "left")
    )
    names = {
        "policy.safetensors",
        "resume.safetensors",
        "settings.toml",
        "metrics.csv",
        "curve.png",
        "best.safetensors",
    }
    assert {file.name for file in Path("a").glob("[!.]*")} == names
    result = json.loads(run("eval a smacsim/MMM2 --episodes 3 --json").out)
    assert result.items() >= {"episodes": 3, "win_rate": 0, "simulated": True, "deterministic": False}.items()
    assert "smacsim/3m (simulator): win rate" in run("eval a --episodes 2").out
    run("watch a --gif a.gif --max-steps 6")
    with Image.open("a.gif") as gif:
        assert gif.n_frames == 7


def test_eval_and_watch_reuse_the_runs_environment_arguments(run):
    run(
        "train mpe/simple_spread-v4 --env-arg N=2 --env-arg max_cycles=4 "
        f"--env-arg continuous_actions=False --out a {SMALL}"
    )
    for extra, length in [("", 4), ("mpe/simple_spread-v4", 4), ("--env-arg max_cycles=6", 6)]:
        result = json.loads(run(f"eval a --json --episodes 2 --workers 0 {extra}").out)
        assert (result["mean_length"], result["win_rate"]) == (length, None)
    assert "drew 4 steps" in run("watch a").out
    assert "has 12 features" in run("eval a --env-arg N=3", 2).err


def test_flat_carries_over_to_another_map_but_padding_does_not(run):
    run(f"train smacsim/3m --env-arg max_enemies=4 --env-arg keep_dead=True --out a {SMALL}")
    assert "smacsim/8m keep_dead=True (simulator)" in run("eval a smacsim/8m --episodes 1").out


def test_pretrain_then_train_from_it(run):
    write_pymarl(Path("3m.h5"))
    assert "held-out accuracy" in run("pretrain 3m.h5 --map 3m --steps 5 --context 3 --out base").out
    assert "10 gradient steps" in run("pretrain --out base --resume --steps 10").out
    run(f"train smacsim/5m_vs_6m --init base --out tuned --lr 0 {SMALL}")
    base, tuned = pt.load("base"), pt.load("tuned")
    assert same_weights(base.decoder, tuned.decoder) and tuned.settings.context == 3
    assert base.critic is None and tuned.critic is not None
    assert "only the context can be changed" in run("train smacsim/3m --init base --width 32", 2).err


def test_collect_info_and_pretrain_on_a_folder(run):
    run(f"train smacsim/3m --out a {SMALL}")
    assert "(simulator): 5 episodes of timat" in run("collect a --episodes 5 --out data/3m.h5").out
    run("collect random smacsim/2s3z --episodes 4 --out data/more/2s3z.h5")
    assert "add --resume" in run("collect a --episodes 9 --out data/3m.h5", 2).err
    first, second = json.loads(run("info data --json").out)
    assert (first["env"], first["episodes"], second["agents"], second["player"]) == (
        "smacsim/3m",
        5,
        5,
        ["random play"],
    )
    run("pretrain data --steps 3 --out base")
    told = run("info base").out
    assert "smacsim/3m, smacsim/2s3z" in told and "version 1 of the simulator" in told
    assert "smacsim/3m (simulator)" in run("eval base --episodes 1").out


def test_several_environments_train_resume_and_repeat(run):
    assert "2 environments (simulator)" in run(f"train smacsim/3m smacsim/2s3z --out a {SMALL}").out
    run("train --config a/settings.toml --out b")
    assert same_weights(pt.load("a"), pt.load("b"))
    assert "256 steps" in run("train --out a --resume --steps 256").out
    assert "has env = " in run("train smacsim/3m --out a --resume", 2).err


def test_a_runs_saved_settings_reproduce_it(run):
    run(f"train smacsim/3m --env-arg max_allies=4 --seed 3 --context 2 --sequential --out a {SMALL}")
    run("train --config a/settings.toml --out b")
    assert same_weights(pt.load("a"), pt.load("b"))


def test_flags_win_over_a_file_however_it_was_saved(run):
    text = 'env = "smacsim/3m"\r\nlr = 0.01\r\ngae-lambda = 1\r\nsteps = 1e6\r\n[env_arg]\r\nkeep_dead = true\r\n'
    Path("mine.toml").write_bytes(text.encode("utf-8-sig"))
    run(f"train --config mine.toml --lr 0.002 {SMALL}")
    saved = read_toml(next(Path("runs").glob("smacsim-3m-*/settings.toml")))
    assert saved.items() >= {"lr": 0.002, "gae_lambda": 1.0, "steps": 128, "env_arg": ["keep_dead=True"]}.items()


def test_resume_goes_on_with_the_runs_settings_and_reports_changes(run):
    run(f"train smacsim/3m --out a --resume {SMALL}")
    finished = pt.load("a")
    run("train --out a --resume")
    assert same_weights(pt.load("a"), finished)
    resumed = run("train --out a --resume --steps 256 --entropy 0.5")
    assert "256 steps" in resumed.out and "resuming with entropy = 0.5" in resumed.err
    assert len(Path("a/metrics.csv").read_text().splitlines()) == 1 + 4


def test_a_stored_import_path_is_not_run_unless_named_again(run):
    run(f"train toys:Toy --out a {SMALL}")
    assert "name it again" in run("eval a", 2).err
    assert "name it again" in run("train --out a --resume", 2).err
    assert "return 5.00" in run("eval a toys:Toy --episodes 1").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian smacsim/3m", "choose from"),
        ("train", "name an environment"),
        ("train smacsim/3n", "unknown unit 'n'"),
        ("train smacsim/3m --step 5", "did you mean --steps"),
        ("train smacsim/3m --steps many", "invalid number"),
        ("train smacsim/3m --steps 0", "steps must be at least 1"),
        ("train smacsim/3m --gamma 2", "gamma must be from 0 to 1"),
        ("train smacsim/3m --context 2.5", "context must be a whole number"),
        ("train smacsim/3m --lr nan", "lr must be a number"),
        ("train smacsim/3m --team-reward max", "unknown team_reward 'max'"),
        ("train smacsim/3m --device gpu", "cpu always works"),
        ("train smacsim/3m --env-arg flat", "key=value"),
        ("check smacsim/3m extra", "unexpected argument 'extra'"),
        ("train smacsim/3m gym/CartPole-v1", "one policy can't serve"),
        ("collect random smacsim/3m", "--out 3m.h5"),
        ("collect random --out a.h5", "name an environment"),
        ("collect random smacsim/3m --out a.npz", "ends in .h5"),
        ("collect random smacsim/3m --out a.h5 --noise 2", "noise must be from 0 to 1"),
        ("info nowhere.h5", "no file at nowhere.h5"),
        ("train smacsim/3m --resume", "--resume needs --out"),
        ("train smacsim/3m --init nowhere", "no policy at nowhere"),
        ("train smacsim/3m --config nowhere.toml", "no file at nowhere.toml"),
        ("train smacsim/3m --config typo.toml", "did you mean epochs"),
        ("train smacsim/3m --out typo.toml", "is a file"),
        ("train mpe/simple_spread-v4 --env-arg M=5", "can't be built with the arguments"),
        ("pretrain", "name the files"),
        ("pretrain nowhere.h5", "no file at nowhere.h5"),
        ("pretrain typo.toml --map 3m", "not an HDF5 file"),
        ("eval", "required: policy"),
        ("eval typo.toml", "not a pettingtimat checkpoint"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(run, line, message):
    Path("typo.toml").write_text("epoch = 3")
    error = run(line, 2).err
    assert message in error and error.count("\n") == 1
    assert [file.name for file in Path().iterdir()] == ["typo.toml"]


def test_an_unknown_keyword_is_refused_like_an_unknown_flag():
    with pytest.raises(pt.UsageError, match="did you mean context"):
        pt.TIMAT("smacsim/3m", contxt=3)


def test_help_lists_defaults_without_loading_torch():
    command = [sys.executable, "-X", "importtime", "-m", "pettingtimat", "train", "--help"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "--gae-lambda" in result.stdout and "torch" not in result.stderr
    assert "the learning rate (default: 0.003)" in " ".join(result.stdout.split())
