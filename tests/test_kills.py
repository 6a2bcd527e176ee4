"""Real processes that are killed, stopped or out of space, and then requeued."""

import os
import signal
import time
from contextlib import suppress

import numpy as np
import pytest
from launcher import until
from support import all_steps, logged_steps, rows_of, saved_step
from toys import Noisy

import pettingtimat as pt
from pettingtimat.data.opening import open_datasets
from pettingtimat.data.writer import parts_of
from pettingtimat.storage import read_tensors

SMALL = "--width 8 --out run --resume"
TRAIN = f"train toys:Noisy --envs 4 --batch 32 --epochs 1 --minibatches 2 --max-kl 0 --eval-episodes 2 {SMALL}"
PRETRAIN = f"pretrain data.h5 --batch 16 {SMALL}"
COLLECT = "collect random toys:Noisy --envs 4 --out new.h5 --resume"
HURRIED = "import pettingtimat.collecting.recorder as r; r._SAVE_SECONDS, r.BLOCK_BYTES = 0.01, 2000"
KILL_AT_RENAME = """
changes = iter(range(1, 1000))
def count(event, _):
    if event in ("os.rename", "os.remove", "os.rmdir") and next(changes) == {}:
        os.kill(os.getpid(), 9)
sys.addaudithook(count)
"""
STOP_AT_BEST = """
sys.addaudithook(lambda event, paths: event == "os.rename" and "best" in str(paths[1]) and os.kill(os.getpid(), 15))
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))"


@pytest.fixture
def run(tmp_path):
    pt.collect("random", Noisy, 20, out=tmp_path / "data.h5", progress=False)
    return tmp_path / "run"


def logged(run):
    file = run / "metrics.csv"
    return file.read_text().count("\n") - 1 if file.exists() else 0


def assert_whole(run, steps, online):
    """Every step was taken once, by one optimiser, on one schedule."""
    rows, (tensors, counters) = rows_of(run), read_tensors(run / "resume.safetensors")
    logged = logged_steps(run)
    assert counters["step"] == logged[-1] == steps and logged == sorted(set(logged))
    first_steps = np.array(logged) - (32 if online else 1)
    np.testing.assert_allclose([row["lr"] for row in rows], 3e-3 * (1 - first_steps / steps), rtol=1e-4)
    assert tensors["steps"] == (2 * steps / 32 if online else steps)
    if online:
        assert logged == list(range(32, steps + 1, 32))
        assert tensors["policy/return_scale.count"] == steps and tensors["policy/own_scale.count"] == 2 * steps
    assert all((tensors[f"policy/{name}"] == each).all() for name, each in pt.load(run).state_dict().items())
    assert not list(run.glob("*partial")) and pt.load(run / "best.safetensors")


@pytest.mark.parametrize(("line", "steps"), [(TRAIN, 32 * 250), (PRETRAIN, 3000)], ids=["train", "pretrain"])
def test_a_run_survives_fifty_kills_at_random_moments(launcher, run, line, steps):
    rng, saved = np.random.default_rng(0), [0]
    for kill in range(50):
        launcher.start(run.parent, f"{line} --steps {steps} --save-seconds 0")
        if kill % 2:
            until(lambda: saved_step(run) > saved[-1])
        time.sleep(rng.uniform(0, 0.2))
        assert launcher.stop(signal.SIGKILL)[0] == -signal.SIGKILL
        saved.append(saved_step(run))
        assert saved[-1] >= saved[-2] and (not logged(run) or logged_steps(run) == sorted(set(logged_steps(run))))
    assert launcher.run(run.parent, f"{line} --steps {steps} --save-seconds 100")[0] == 0
    assert_whole(run, steps, online=line == TRAIN)


def test_a_run_survives_a_kill_before_each_change_to_its_folder(launcher, tmp_path):
    line = f"{TRAIN} --steps 64 --evals 1"
    for change in range(1, 100):
        (folder := tmp_path / str(change)).mkdir()
        if not (status := launcher.run(folder, line, KILL_AT_RENAME.format(change))[0]):
            break
        assert status == -signal.SIGKILL and launcher.run(folder, line)[0] == 0
        assert_whole(folder / "run", 64, online=True)
    assert 10 < change < 99


def assert_distinct(file, episodes):
    steps = all_steps(file)
    assert len(np.unique(steps.seen.own[steps.fresh[:, 0], 0], axis=0)) == steps.fresh[:, 0].sum() == episodes
    assert not parts_of(file).exists() and not list(file.parent.glob("*partial"))


def test_a_collection_survives_fifty_kills_at_random_moments(launcher, tmp_path):
    rng, file, saved = np.random.default_rng(0), tmp_path / "new.h5", 0

    def parts():
        return list(parts_of(file).glob("[0-9]*.h5"))

    for kill in range(50):
        before = len(parts())
        launcher.start(tmp_path, f"{COLLECT} --episodes 1e6", HURRIED)
        until(lambda kill=kill, before=before: kill % 5 or len(parts()) > before)
        time.sleep(rng.uniform(0, 0.08))
        assert launcher.stop(signal.SIGKILL)[0] == -signal.SIGKILL
        if kill % 10 == 9:
            before, saved = saved, sum(len(each.index.lengths) for each in open_datasets(parts()))
            assert saved > before
    assert launcher.run(tmp_path, f"{COLLECT} --episodes {saved + 5}")[0] == 0
    assert_distinct(file, saved + 5)


def test_a_collection_survives_a_kill_before_each_change_to_its_files(launcher, tmp_path):
    line, small_blocks = f"{COLLECT} --episodes 30", HURRIED.replace("0.01", "100")
    for change in range(1, 100):
        (folder := tmp_path / str(change)).mkdir()
        if not (status := launcher.run(folder, line, small_blocks + KILL_AT_RENAME.format(change))[0]):
            break
        assert status == -signal.SIGKILL and launcher.run(folder, line)[0] == 0
        assert_distinct(folder / "new.h5", 30)
    assert 5 < change < 99


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("line", [TRAIN, PRETRAIN], ids=["train", "pretrain"])
def test_a_signal_saves_first_and_the_status_is_not_zero(launcher, run, line, number):
    launcher.start(run.parent, f"{line} --steps 1e9 --save-seconds 1000")
    until(lambda: logged(run) > 1)
    status, output = launcher.stop(number)
    assert status == 128 + number and "Traceback" not in output
    assert saved_step(run) >= logged_steps(run)[-1] and f"saved at step {saved_step(run):,} in run" in output


@pytest.mark.parametrize(
    "call",
    [
        "pt.HAPPO(pt.TIMAT(Noisy), Noisy, batch=64, out='run', save_seconds=1000)",
        "pt.Offline(pt.TIMAT(Noisy), 'data.h5', batch=16, out='run', save_seconds=1000)",
    ],
)
def test_sigterm_saves_a_python_trainer_too(launcher, run, call):
    launcher.start(run.parent, before=f"from toys import Noisy\n{call}.learn(10**9)")
    until(lambda: logged(run) > 1)
    assert launcher.stop(signal.SIGTERM)[0] == 143 and saved_step(run) >= logged_steps(run)[-1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_whole_dataset_of_the_finished_episodes(launcher, tmp_path, number):
    script = f"""
from toys import Toy
calls = iter(range(100))
def player(seen, infos):
    if next(calls) == 17:
        os.kill(os.getpid(), {number})
    return dict.fromkeys(seen, 0)
pt.collect(player, Toy, 10, out="new.h5")
"""
    assert launcher.run(tmp_path, before=script)[0] != 0
    assert open_datasets(tmp_path / "new.h5")[0].index.lengths.tolist() == [5] * 3


def test_a_burst_of_signals_does_not_cut_the_save_short(launcher, tmp_path):
    for attempt in range(4):
        run = tmp_path / str(attempt)
        launcher.start(tmp_path, f"{TRAIN} --steps 1e9 --save-seconds 1000 --out {run}")
        until(lambda run=run: logged(run) > 1)
        with suppress(ProcessLookupError):
            for _ in range(300):
                os.kill(launcher.pid, signal.SIGTERM)
        assert launcher.wait()[0] != 0 and saved_step(run) >= logged_steps(run)[-1]


def test_a_signal_that_the_environment_swallows_still_stops_the_run(launcher, run):
    script = """
import contextlib, signal
from toys import Toy
class Stubborn(Toy):
    def reward(self, actions):
        if os.path.exists("run/resume.safetensors"):
            with contextlib.suppress(BaseException):
                signal.raise_signal(signal.SIGTERM)
        return 0
pt.HAPPO(pt.TIMAT(Toy), Stubborn, batch=64, out="run", save_seconds=0).learn(6400)
"""
    assert launcher.run(run.parent, before=script)[0] == 143 and saved_step(run) == 64


def test_a_signal_that_native_code_turns_into_another_error_keeps_its_status(launcher, run):
    script = """
import signal
from toys import Toy
def wrap(row):
    try:
        signal.raise_signal(signal.SIGTERM)
    except BaseException as error:
        raise SystemError from error
pt.HAPPO(pt.TIMAT(Toy), Toy, batch=64, out="run", callback=wrap).learn(6400)
"""
    assert launcher.run(run.parent, before=script)[0] == 143 and saved_step(run) == 64


def test_a_child_that_was_forked_during_a_run_can_be_terminated_as_usual(launcher, run):
    script = """
import multiprocessing, time
from toys import Toy
def fork(row):
    (child := multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,))).start()
    for _ in range(50):  # Python drops a signal that comes as the child starts
        child.terminate()
        child.join(0.2)
    child.kill()
    assert child.exitcode == -15
pt.HAPPO(pt.TIMAT(Toy), Toy, batch=64, callback=fork).learn(64)
"""
    assert launcher.run(run.parent, before=script)[0] == 0


def test_a_programs_own_signal_handlers_are_left_alone_and_ours_are_taken_away():
    caught, usual = [], [signal.getsignal(number) for number in signal.valid_signals()]
    before = signal.signal(signal.SIGTERM, lambda number, _: caught.append(number))
    try:
        pt.HAPPO(pt.TIMAT(Noisy), Noisy, batch=64, callback=lambda _: signal.raise_signal(signal.SIGTERM)).learn(128)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert caught == [signal.SIGTERM] * 2 and [signal.getsignal(n) for n in signal.valid_signals()] == usual


def test_one_command_line_starts_goes_on_and_finds_the_run_finished(launcher, run):
    line = f"{TRAIN} --steps 3200 --init first.safetensors"
    pt.TIMAT(Noisy, width=8).save(run.parent / "first.safetensors")
    assert launcher.run(run.parent, line, STOP_AT_BEST)[0] == 143
    (run.parent / "first.safetensors").unlink()
    stopped_at, (status, output) = saved_step(run), launcher.run(run.parent, line)
    assert status == 0 and f"from step {stopped_at:,}" in output and "in place of" not in output
    files = {file: file.read_bytes() for file in run.iterdir() if file.suffix in (".toml", ".csv", ".safetensors")}
    status, output = launcher.run(run.parent, f"{line} --lr 0.5")
    assert status == 0 and "finished already" in output and logged_steps(run) == list(range(32, 3201, 32))
    assert files == {file: file.read_bytes() for file in files}


def test_a_live_job_keeps_its_folder_and_a_dead_ones_child_does_not(launcher, run):
    forks = """
import time
from toys import Noisy
def leave_a_child(row):
    if row["step"] == 64 and not os.fork():
        open("child", "w").write(str(os.getpid()))
        time.sleep(100)
        os._exit(0)
pt.HAPPO(pt.TIMAT(Noisy), Noisy, batch=32, out="run", save_seconds=0, callback=leave_a_child).learn(10**9)
"""
    launcher.start(run.parent, before=forks)
    child = run.parent / "child"
    until(lambda: child.exists() and child.read_text())
    try:
        with pytest.raises(pt.UsageError, match="another trainer"):
            pt.HAPPO(pt.TIMAT(Noisy), Noisy, out=run, resume=True).learn(1)
        launcher.stop(signal.SIGKILL)
        steps = saved_step(run) + 32
        assert pt.HAPPO(pt.TIMAT(Noisy), Noisy, out=run, resume=True).learn(steps).run.step == steps
    finally:
        os.kill(int(child.read_text()), signal.SIGKILL)


@pytest.mark.parametrize("line", [TRAIN, PRETRAIN], ids=["train", "pretrain"])
@pytest.mark.parametrize("full_at", ["metrics.csv", "resume.safetensors"])
def test_a_full_disk_leaves_the_last_checkpoint_and_whole_rows(launcher, run, line, full_at):
    assert launcher.run(run.parent, f"{line} --steps 320")[0] == 0
    whole, seconds = (run / "resume.safetensors").read_bytes(), 1000 * (full_at == "metrics.csv")
    room = (run / "metrics.csv").stat().st_size + 700
    status, output = launcher.run(run.parent, f"{line} --steps 1e9 --save-seconds {seconds}", FULL_DISK.format(room))
    assert status == 2 and f"run/{full_at}" in output and "saved at step 320" in output and "Traceback" not in output
    assert (run / "resume.safetensors").read_bytes() == whole and logged_steps(run)[-1] > 320
    assert pt.load(run) and not list(run.glob("*partial"))
    assert launcher.run(run.parent, f"{line} --steps 640")[0] == 0
    assert logged_steps(run) == sorted(set(logged_steps(run))) and saved_step(run) == 640
