import subprocess
import sys
from pathlib import Path

import pytest
from transfer import options, report

import pettingtimat as pt

SCRIPT = Path(__file__).parents[1] / "benchmarks/offline_transfer.py"
TINY = """
sources = ["3m", "4m"]
unseen = "5m"
seeds = 2
episodes = 2
[teacher]
steps = 64
batch = 32
envs = 4
[collect]
episodes = 3
[pretrain]
steps = 2
held-out = 0
"""


def test_the_script_trains_only_on_the_sources_and_nothing_twice(tmp_path):
    (tmp_path / "tiny.toml").write_text(TINY)

    def run():
        line = [sys.executable, SCRIPT, "--config", "tiny.toml", "--jobs", "1"]
        return subprocess.run(line, cwd=tmp_path, check=True, capture_output=True, text=True, timeout=300).stdout

    first, out = run(), tmp_path / "runs/transfer"
    assert all(text in first for text in ("built-in simulator", "3m (source)", "Win rate, context 1", "±"))
    assert "Published" not in first and (out / "results.md").read_text() in first
    files = {file: file.stat().st_mtime_ns for kind in ("*.h5", "*/policy.*", "*/*.json") for file in out.glob(kind)}
    students = [pt.load(folder) for folder in out.glob("pretrained-*")]
    assert sorted(student.settings.context for student in students) == [1, 1, 4, 4]
    assert {origin.name for student in students for origin in student.trained_on} == {"smacsim/3m", "smacsim/4m"}
    assert run() == first and all(file.stat().st_mtime_ns == stamp for file, stamp in files.items())


def test_the_table_sets_the_mean_and_spread_beside_the_papers():
    (suite, marines), chosen = options.parse([], None)
    assert [options.bare(name) for name in suite.sources] == ["8m", "MMM", "3s5z"] and len(marines.unseen) == 9

    def played(score):
        figures = {"mean_return": score, "win_rate": score / 20, "simulated": True, "deterministic": False}
        return dict.fromkeys([*suite.sources, *suite.unseen], figures)

    results = report.Results(played(20), {4: [played(10), played(12), played(14)]}, (1, 1))
    mean = next(line for line in report.as_markdown(suite, results, chosen).splitlines() if "Mean of" in line)
    assert [cell.strip() for cell in mean.split("|")[2:-1]] == ["10.6", "12.0 ± 2.0", "60% ± 10%", "20.0 / 100%"]


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        (["--suite", "table1"], "", "did you mean table-1"),
        (["--unseen", "mmm"], "", "mmm is among the sources"),
        (["--sources", "3n"], "", "unknown unit"),
        ([], "[teacher]\nepoch = 3", "did you mean epochs"),
        ([], "[pretrain]\nseed = 3", "several seeds"),
        ([], "[pretrain]\nsteps = 0", "steps must be"),
        ([], "collect = 3", "table of settings"),
    ],
)
def test_a_mistake_is_refused_before_any_training(tmp_path, flags, config, message):
    (tmp_path / "c.toml").write_text(config)
    with pytest.raises(pt.UsageError, match=message):
        options.parse([*flags, "--config", str(tmp_path / "c.toml")], None)


def test_the_game_is_never_replaced_by_the_simulator(monkeypatch):
    monkeypatch.setattr(options, "make", lambda name: pt.make(name.replace("smac/", "smacsim/")))
    (suite,), _ = options.parse(["--suite", "table-1", "--family", "smac"], None)
    assert suite.sources[0] == "smac/8m" and suite.unseen[0] == "smac/3m" and suite.published
