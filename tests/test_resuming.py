"""Run folders: what they keep, and what a resumed run may change."""

import shutil

import pytest
import torch
from support import QUICK, logged_steps, rows_of, same_weights
from toys import Noisy, Pennies, Toy

import pettingtimat as pt
from pettingtimat.cli import main
from pettingtimat.storage import read_tensors


def test_a_crashed_run_resumes_with_its_weights_optimiser_settings_and_schedule(tmp_path):
    class Crashing(Noisy):
        steps_left = -1

        def reward(self, actions):
            Crashing.steps_left -= 1
            return 1 / Crashing.steps_left

    first = pt.HAPPO(pt.TIMAT(Crashing), Crashing, **QUICK, out=tmp_path, save_seconds=0, lr=0.005, max_kl=9)
    Crashing.steps_left = 64 * 3 + 10
    with pytest.raises(ZeroDivisionError):
        first.learn(320)
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write("256,1.0,2\n3")  # logged after the checkpoint, and torn
    second = pt.HAPPO(pt.TIMAT(Noisy, seed=9), Noisy, out=tmp_path, resume=True, progress=False)
    assert same_weights(first.policy, second.policy) and second.settings == first.settings
    torch.testing.assert_close(second.run.optimiser.state(), first.run.optimiser.state(), rtol=0, atol=0)
    second.learn(320)
    assert logged_steps(tmp_path) == [64, 128, 192, 256, 320]
    assert [row["lr"] for row in second.metrics] == pytest.approx([0.005, 0.004, 0.003, 0.002, 0.001])


def test_ctrl_c_saves_first(tmp_path):
    class Interrupted(Toy):
        steps_left = -1

        def reward(self, actions):
            Interrupted.steps_left -= 1
            if not Interrupted.steps_left:
                raise KeyboardInterrupt
            return 1.0

    trainer = pt.HAPPO(pt.TIMAT(Toy), Interrupted, **QUICK, out=tmp_path)
    Interrupted.steps_left = 140
    with pytest.raises(KeyboardInterrupt):
        trainer.learn(640)
    assert pt.HAPPO(pt.TIMAT(Toy), Toy, out=tmp_path, resume=True).run.step == 128


def test_a_run_is_never_overwritten_nor_resumed_as_another(tmp_path):
    pt.HAPPO(pt.TIMAT("smacsim/3m"), "smacsim/3m", **QUICK, out=tmp_path).learn(64)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for env, context, resume, message in [
        ("smacsim/3m", 4, False, "already holds a run"),
        ("smacsim/8m", 4, True, "has env = 'smacsim/3m', not 'smacsim/8m'"),
        ("smacsim/3m", 9, True, "has context = 4, not 9"),
    ]:
        with pytest.raises(pt.UsageError, match=message):
            pt.HAPPO(pt.TIMAT(env, context=context), env, out=tmp_path, resume=resume).learn(128)
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}


def test_two_trainers_cannot_write_one_folder(tmp_path):
    first, second = (pt.HAPPO(pt.TIMAT(Toy, seed=seed), Toy, **QUICK, out=tmp_path) for seed in (1, 2))
    with first.run.within(1, None), first.run.learning(), pytest.raises(pt.UsageError, match="another trainer"):
        second.learn(64)
    with pytest.raises(pt.UsageError, match="another trainer"):
        second.learn(64)
    assert same_weights(pt.load(tmp_path), first.policy)


def test_a_run_that_failed_before_its_first_checkpoint_does_not_block_its_folder(tmp_path):
    class Broken(Toy):
        def reward(self, actions):
            return 1 / 0

    with pytest.raises(ZeroDivisionError):
        pt.HAPPO(pt.TIMAT(Broken), Broken, **QUICK, out=tmp_path).learn(64)
    pt.HAPPO(pt.TIMAT(Toy), Toy, **QUICK, out=tmp_path).learn(64)
    assert logged_steps(tmp_path) == [64]
    with pytest.raises(pt.UsageError, match="had other agents"):
        pt.HAPPO(pt.TIMAT(Toy), Toy(agents=5), out=tmp_path, resume=True)


def test_the_best_policy_is_kept_beside_the_last_and_through_a_resume(tmp_path):
    pay, weights = [1], {}

    class Fickle(Noisy):
        def begin(self):
            pass

        def reward(self, actions):
            return pay[-1]

    def learn(steps):
        def remember(row):
            weights[row["step"]] = {name: each.clone() for name, each in trainer.policy.state_dict().items()}
            pay.append([1, 3, 2, 0, 2, 4][len(pay) % 6])

        settings = QUICK | {"evals": steps // 64, "out": tmp_path, "resume": True, "callback": remember}
        trainer = pt.HAPPO(pt.TIMAT(Fickle), Fickle, **settings)
        trainer.learn(steps)
        return pt.load(tmp_path / "best.safetensors").state_dict()

    for steps, best in [(192, 128), (320, 128), (384, 384)]:
        torch.testing.assert_close(learn(steps), weights[best], rtol=0, atol=0)
        assert read_tensors(tmp_path / "best.safetensors")[1]["step"] == best
        torch.testing.assert_close(pt.load(tmp_path).state_dict(), weights[steps], rtol=0, atol=0)


def test_offline_the_best_policy_has_the_least_held_out_loss(tmp_path):
    data = pt.collect("random", Noisy, 20, out=tmp_path / "a.h5")
    trainer = pt.Offline(pt.TIMAT(Noisy), data, batch=32, out=tmp_path / "run").learn(100)
    losses = [row["held_out_loss"] for row in trainer.metrics if row["held_out_loss"]]
    best = pt.Offline(tmp_path / "run/best.safetensors", data).measure()["held_out_loss"]
    assert best == pytest.approx(min(losses)) and best < losses[-1]  # random actions can only be overfitted


def test_self_play_has_no_best_policy(tmp_path):
    pt.HAPPO(pt.TIMAT(Pennies, teams="each"), Pennies, **QUICK | {"evals": 1}, out=tmp_path).learn(64)
    assert rows_of(tmp_path)[0]["eval_episodes"] and not (tmp_path / "best.safetensors").exists()


def test_a_new_limit_is_reported_and_another_start_refused(tmp_path, capsys):
    line = f"train smacsim/3m --envs 4 --batch 64 --evals 0 --out {tmp_path} --resume"
    assert main(f"{line} --steps 64".split()) == 0
    assert main(f"{line} --steps 128".split()) == 0 and "steps = 128 in place of 64" in capsys.readouterr().err
    assert main(f"{line} --steps 192 --init smac-base".split()) == 2
    assert "began from scratch, not from smac-base" in capsys.readouterr().err


def test_files_that_have_changed_under_a_run_are_refused(tmp_path):
    scenario, text = tmp_path / "duel.toml", 'allies = {unit = "marine"}\nenemies = {unit = "zealot"}\n'
    name, data = f"smacsim/{scenario}", tmp_path / "a.h5"

    def resume(text):
        scenario.write_text(text)
        pt.HAPPO(pt.TIMAT(name), name, **QUICK, out=tmp_path / "online", resume=True).learn(64)

    resume(text)
    pt.collect("random", name, 1, out=tmp_path / "duel.h5")
    with pytest.raises(pt.UsageError, match="at most 3 steps"):
        pt.collect("random", name, 2, out=tmp_path / "duel.h5", resume=True, max_steps=3)
    resume("# the same\n" + text.replace("marine", "Marine"))
    with pytest.raises(pt.UsageError, match="had other scenarios"):
        resume(text.replace("zealot", "marine"))
    scenario.write_text(f"limit = 5\n{text}")
    with pytest.raises(pt.UsageError, match="has scenario"):
        pt.collect("random", name, 2, out=tmp_path / "duel.h5", resume=True)
    pt.Offline(pt.TIMAT(Toy), pt.collect("random", Toy, 4, out=data), out=tmp_path / "offline").learn(1)
    pt.collect("random", Toy, 8, out=data, resume=True)
    with pytest.raises(pt.UsageError, match="had other episodes"):
        pt.Offline(pt.TIMAT(Toy), data, out=tmp_path / "offline", resume=True)


@pytest.mark.parametrize("name", ["settings.toml", "metrics.csv", "curve.png", "best.safetensors"])
@pytest.mark.parametrize("resume", [False, True])
def test_a_users_own_file_in_the_folder_is_never_replaced(tmp_path, name, resume):
    (tmp_path / name).write_text("mine")
    with pytest.raises(pt.UsageError):
        pt.HAPPO(pt.TIMAT(Toy), Toy, **QUICK, out=tmp_path, resume=resume).learn(64)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_damaged_checkpoint_is_refused_with_the_way_out_and_nothing_is_touched(tmp_path):
    pt.HAPPO(pt.TIMAT(Toy), Toy, **QUICK, out=tmp_path).learn(64)
    file = tmp_path / "resume.safetensors"
    for damage in [lambda: file.write_bytes(b"\0" * 99), lambda: shutil.copy(tmp_path / "policy.safetensors", file)]:
        damage()
        before = {each: each.read_bytes() for each in tmp_path.iterdir()}
        with pytest.raises(pt.UsageError, match="start from its policy with --init"):
            pt.HAPPO(pt.TIMAT(Toy), Toy, out=tmp_path, resume=True)
        assert before == {each: each.read_bytes() for each in before}


@pytest.mark.parametrize("stop", [64, 128, 192, 256])
def test_a_script_with_several_calls_goes_on_in_the_one_that_was_stopped(tmp_path, stop):
    def script(callback=None):
        trainer = pt.HAPPO(pt.TIMAT(Toy), Toy, **QUICK, lr=0.004, out=tmp_path, resume=True, callback=callback)
        return trainer.learn(100).learn(128).metrics

    with pytest.raises(ZeroDivisionError):
        script(lambda row: 1 / (row["step"] - stop))
    for _ in range(2):
        assert [row["lr"] for row in script()] == pytest.approx([0.004, 0.00144, 0.004, 0.002])


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [("\n", "\r\n \r\n", True), (",", ", ", True), ("entropy", "mine", False), ("\n128,", "\n128\n", False)],
)
def test_resuming_never_drops_what_is_in_an_edited_metrics_file(tmp_path, old, new, is_same):
    pt.HAPPO(pt.TIMAT(Toy), Toy, **QUICK, out=tmp_path).learn(192)
    file, rows = tmp_path / "metrics.csv", rows_of(tmp_path)
    file.write_text(file.read_text().replace(old, new))
    if is_same:
        assert pt.HAPPO(pt.TIMAT(Toy), Toy, out=tmp_path, resume=True).metrics == rows
    else:
        with pytest.raises(pt.UsageError, match="has been changed near line"):
            pt.HAPPO(pt.TIMAT(Toy), Toy, out=tmp_path, resume=True)
