import csv
import math
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from comparison import methods, options, plan, report, scores, train
from comparison.maskable import Sb3Team
from comparison.scores import Cost, Scale
from comparison.trial import Point
from PIL import Image
from sb3_contrib import MaskablePPO

import pettingtimat as pt
from pettingtimat.model.frame import Frame, Trail
from pettingtimat.wrappers.recipe import Recipe
from pettingtimat.wrappers.task import Task

SCRIPT = Path(__file__).parents[1] / "benchmarks/compare_mappo_mat.py"
TINY = """
steps = 128
episodes = 4
evals = 2
[timat]
envs = 4
batch = 64
[mat]
envs = 4
batch = 64
[mappo]
envs = 4
batch = 64
[maskable-ppo]
envs = 2
n-steps = 32
batch_size = 96
"""


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny.toml").write_text(TINY)
    return ["--config", "tiny.toml", "--env", "smacsim/3m", "--seeds", "1", "--jobs", "1"]


def contests(*flags):
    return plan.plan(options.parse(list(map(str, flags)), None))


def only_trial(*flags):
    (contest,) = contests(*flags)
    (trial,) = contest.trials
    return trial


def curve(*wins):
    return [Point(number, 100 * number, 10.0 * number, 0.0, win, 0.1) for number, win in enumerate(wins, 1)]


def run_script(*flags):
    return subprocess.run([sys.executable, SCRIPT, *flags], capture_output=True, text=True, timeout=300)


def test_the_script_compares_all_algorithms_and_trains_nothing_twice(tiny):
    pt.HAPPO(pt.TIMAT("smacsim/8m"), "smacsim/8m", out="base", envs=4, batch=64, evals=0, progress=False).learn(64)
    Path("base/resume.safetensors").unlink()
    flags = [
        *tiny,
        "--init",
        "base/policy.safetensors",
        "--methods",
        "timat,mat-published",
        "mappo-tuned",
        "maskable-ppo-published",
    ]
    first = run_script(*flags)
    assert first.returncode == 0, first.stderr
    for text in ("not StarCraft II's", "local observations", "not reached", "pre-training, which took", "for 64 steps"):
        assert text in first.stdout
    out = Path("runs/comparison")
    assert (out / "results.md").read_text() in first.stdout
    assert Image.open(out / "figure.png").width > 1000
    rows = list(csv.DictReader((out / "curves.csv").read_text().splitlines()))
    ends = {row["method"] for row in rows if row["step"] == "128"}
    assert ends == {"timat-scratch", "timat-online", "mat-published", "mappo-tuned", "maskable-ppo-published"}
    second = run_script(*flags)
    assert "5 are finished already" in second.stderr
    assert second.stdout == first.stdout


def test_ctrl_c_saves_and_the_same_command_goes_on(tiny):
    flags = [*tiny, "--methods", "timat", "--steps", "6400", "--evals", "10"]
    trial = only_trial(*flags)
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits SIG_IGN
    line = [sys.executable, SCRIPT, *flags]
    process = subprocess.Popen(line, stderr=subprocess.PIPE, start_new_session=True, preexec_fn=heed)
    while not trial.points():
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGINT)
    assert b"Traceback" not in process.communicate()[1]
    before = trial.points()
    assert (process.returncode, trial.is_finished()) == (130, False)
    train.run_trial(trial, lambda *_: None)
    after = trial.points()
    assert after[: len(before)] == before
    assert after[-1].step == 6400
    assert [point.number for point in after] == sorted({point.number for point in after})


def test_a_failed_run_is_reported_and_not_counted(tiny):
    Path("broken.py").write_text(
        "import multiprocessing, pettingtimat as pt\n"
        "def parallel_env():\n"
        "    if multiprocessing.parent_process():\n"
        "        raise RuntimeError('no licence')\n"
        "    return pt.make('gym/CartPole-v1')\n"
    )
    result = run_script("--config", "tiny.toml", "--env", "broken", "--methods", "timat", "--seeds", "1")
    assert result.returncode == 1
    assert "RuntimeError: no licence" in result.stderr
    assert "Failed, and not counted: TIMAT" in result.stdout


def test_any_change_of_settings_or_files_leads_to_another_folder(tiny):
    scenario = Path("duel.toml")
    scenario.write_text('allies = [{ unit = "marine", count = 2 }]\nenemies = [{ unit = "marine", count = 2 }]\n')
    flags = [*tiny[:2], "--env", "smacsim/duel.toml", *tiny[4:], "--methods", "timat-scratch"]
    folders = [only_trial(*flags).folder]
    assert only_trial(*flags, "--threshold", 0.5).folder == folders[0]
    for change in (
        "--steps=256",
        "--minutes=1",
        "--episodes=8",
        "--evals=3",
        "--env-arg=flat=True",
        "--max-steps=9",
        "--deterministic",
    ):
        folders.append(only_trial(*flags, change).folder)
    Path("tiny.toml").write_text(TINY.replace("[timat]", "[timat]\nlr = 0.001"))
    folders.append(only_trial(*flags).folder)
    scenario.write_text(scenario.read_text().replace("2", "3"))
    folders.append(only_trial(*flags).folder)
    for seed in (0, 1):
        pt.TIMAT("smacsim/3m", seed=seed).save("base.safetensors")
        folders.append(only_trial(*flags[:-1], "timat-online", "--init", "base.safetensors").folder)
    assert len(set(folders)) == len(folders)


def test_a_change_anywhere_in_the_environment_s_package_leads_to_another_folder(tiny, monkeypatch):
    Path("my_game").mkdir()
    Path("my_game/__init__.py").write_text("from toys import Roles as parallel_env\n")
    monkeypatch.syspath_prepend(Path.cwd())
    before = only_trial("--env", "my_game", "--methods", "timat", "--seeds", 1).folder
    Path("my_game/rewards.py").write_text("WIN = 2\n")
    assert only_trial("--env", "my_game", "--methods", "timat", "--seeds", 1).folder != before


def test_all_methods_get_the_same_episodes_and_evaluation_is_not_timed(tiny, monkeypatch):
    asked = []

    def slow(policy, task, episodes, **settings):
        asked.append(settings)
        monkeypatch.setattr(time, "perf_counter", lambda clock=time.perf_counter: clock() + 1000)
        return pt.evaluate(policy, task, episodes, **settings)

    monkeypatch.setattr(train, "evaluate", slow)
    (contest,) = contests(*tiny, "--methods", "timat", "mappo-published", "maskable-ppo-published")
    for trial in contest.trials:
        train.run_trial(trial, lambda *_: None)
        assert 0 < trial.points()[-1].seconds < 1000
    assert asked == asked[:2] * 3
    assert asked[0]["seed"] != asked[1]["seed"]


def test_a_run_that_lost_its_last_evaluation_gets_it_again(tiny):
    trial = only_trial(*tiny, "--methods", "timat")
    train.run_trial(trial, lambda *_: None)
    *earlier, last = trial.points()
    trial.keep(earlier)
    train.run_trial(trial, lambda *_: None)
    assert trial.points()[-1].mean_return == last.mean_return


@pytest.mark.parametrize("name", ["smacsim/3m", "mpe/simple_speaker_listener-v4", "classic/hanabi-v5"])
def test_sb3s_policy_is_evaluated_with_its_own_probabilities(name):
    task = Task(name).flattened()
    envs = pt.vec_env(task, 2, seed=5)
    model = MaskablePPO("MlpPolicy", envs, n_steps=8, batch_size=8, seed=5)
    torch.nn.init.normal_(model.policy.action_net.weight)
    seen = envs.reset()
    masks = np.array(envs.env_method("action_masks"))
    view = task.batch(2, 2, 0, sum_rewards=False).reset(np.array([5, 6])).view
    with torch.no_grad():
        theirs = model.policy.get_distribution(torch.as_tensor(seen), masks).distribution.probs
        team = Sb3Team(task, model, envs.envs[0], None)
        ours = team.distribution(Frame.of(view, Trail.fresh(view.alive.shape, team.features))).log_probs[:, 0].exp()
    acting = view.alive.ravel()
    assert ours[acting] == pytest.approx(theirs[acting], abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "title", "reason"),
    [
        (["--env", "gym/Pendulum-v1"], "MaskablePPO, tuned", "no continuous actions"),
        (["--env", "mpe/simple_tag", "--teams", "adversary,agent"], "MaskablePPO, tuned", "opposed teams"),
        (["--env", "butterfly/cooperative_pong"], "MAT, published", "images"),
        (["--env", "smacsim/3m"], "TIMAT, pre-trained", "smac-base was trained on this map"),
        (["--env", "gym/CartPole-v1"], "TIMAT, pre-trained", "give one with --init"),
        (["--env", "gym/CartPole-v1", "--init", "3m.safetensors"], "TIMAT, pre-trained", "features"),
    ],
)
def test_a_method_that_does_not_apply_is_left_out_with_the_reason(tiny, flags, title, reason):
    pt.TIMAT("smacsim/3m").save("3m.safetensors")
    (contest,) = contests(*flags)
    assert reason in contest.left_out[title]
    assert "TIMAT, from scratch" in {trial.method.title for trial in contest.trials}
    assert f"Left out: {title}" in report.as_markdown([report.results_of(contest, None)])


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        (["--methods", "mapo"], "", "did you mean mappo"),
        (["--env", "smacsim/5m_vs_6"], "", "5m_vs_6m"),
        (["--env", "mpe/simple_tag"], "", "teams"),
        (["--seeds", "0"], "", "how many"),
        (["--minutes", "0"], "", "above 0"),
        (["--jobs", "1000"], "", "give fewer"),
        (["--init", "nowhere"], "", "no policy at"),
        (["--methods", "timat-online", "--env", "smacsim/mmm2"], "", "no method applies"),
        ([], "lr = 0.1", r"such as \[timat\]"),
        ([], "timat = 3", "is a table"),
        ([], "[mappo]\ncontext = 2", "unknown setting of mappo"),
        ([], "[mat]\nlr = 7", "lr must be"),
        ([], "[mat]\nthreads = 2", "same for all"),
    ],
)
def test_a_mistake_is_named_before_anything_is_trained(tiny, flags, config, message):
    Path("mine.toml").write_text(config)
    with pytest.raises(pt.UsageError, match=message):
        contests(*flags, "--config", "mine.toml")


def test_a_method_s_own_table_wins_and_flags_win_over_the_file(tiny):
    text = 'env = ["smacsim/3m", "smacsim/8m"]\nseeds = [4, 9]\nminutes = 3\n[mat-tuned]\nlr = 0.2\n[mat]\nlr = 0.1\n'
    Path("mine.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    request = options.parse(["--config", "mine.toml", "--minutes", "2", "--methods", "MAT"], None)
    assert [method.changes["lr"] for method in request.methods] == [0.1, 0.2]
    assert request.methods[0].title == "MAT, published, changed"
    assert (len(request.recipes), request.seeds, request.options.minutes) == (2, [4, 9], 2)


def test_published_settings_follow_the_task_and_tuned_ones_are_valid():
    mappo = methods.Method("mappo", "published")
    assert mappo.settings(Recipe("smac/5m_vs_6m", {})) == mappo.settings(Recipe("smacsim/5m_vs_6m", {})) != {}
    assert mappo.settings(Recipe("mpe2.simple_spread_v4", {}))["envs"] == 128
    for method in methods.METHODS:
        for name in ("smacsim/MMM2", "mpe/simple_spread-v4", "mine:make"):
            assert method.changed(method.settings(Recipe(name, {}))).changes or method.variant != "tuned"


def test_a_threshold_must_hold_twice_running():
    scale = Scale(wins=True, threshold=0.8)
    assert scale.cost(curve(0.9, 0.1, 0.8, 0.85), "step") == Cost(300, True)
    assert scale.cost(curve(0.9, 0.1, 0.7, 0.85), "seconds") == Cost(40, False)


def test_only_a_fall_in_the_second_half_is_late():
    scale = Scale(wins=True, threshold=0.8)
    assert scale.late_fall(curve(0.5, 0.1, 0.9, 0.9), evals=4) == 0
    assert scale.late_fall(curve(0.5, 0.9, 0.6, 0.9), evals=4) == pytest.approx(0.3)


def test_without_wins_the_threshold_is_nine_tenths_of_the_way():
    def returns(*values):
        return [[point._replace(mean_return=point.win_rate, win_rate=None) for point in curve(*values)]]

    curves = {"one": returns(-100, -50), "other": returns(-90, 0)}
    assert scores.scale_of(Recipe("mine:make", {}), curves, None) == Scale(False, pytest.approx(-10))
    assert scores.scale_of(Recipe("mpe/simple_spread-v4", {}), curves, None).threshold == -15
    assert scores.scale_of(Recipe("mpe/simple_spread-v4", {"N": 5}), curves, None).threshold != -15


def test_medians_and_ratios_of_runs_cut_short_are_true_bounds():
    rng = np.random.default_rng(0)
    for _ in range(300):
        needs = rng.uniform(1, 100, (2, rng.integers(1, 6)))
        limits = rng.uniform(40, 60, needs.shape)
        theirs, ours = (
            scores.median_cost([Cost(min(need, limit), need <= limit) for need, limit in zip(*each, strict=True)])
            for each in zip(needs, limits, strict=True)
        )
        truth = np.median(needs, 1)
        assert ours.value == pytest.approx(truth[1]) if ours.reached else ours.value <= truth[1]
        *words, times = scores.ratio(theirs, ours).removesuffix("x").split()
        if words == ["over"]:
            assert float(times) <= truth[0] / truth[1]
        elif words == ["under"]:
            assert float(times) >= truth[0] / truth[1]
        elif not words:
            assert math.isclose(float(times), truth[0] / truth[1], abs_tol=0.051)


def test_smac_base_is_the_default_start_on_a_map_that_it_never_saw(tiny):
    flags = [*tiny[:2], *tiny[4:], "--methods", "timat-online"]
    assert only_trial(*flags, "--env", "smacsim/2s3z").init == "smac-base"
    assert only_trial(*flags, "--env", "smacsim/3m", "--init", "smac-base").init == "smac-base"
    assert methods.has_seen("smac-base", Recipe("smac/mmm2", {}))
