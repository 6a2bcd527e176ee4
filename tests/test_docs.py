"""The README and the manual: their code blocks run, their links lead somewhere, and their tables are the code's."""

import re
import shlex
import sys
import tomllib
from collections import defaultdict
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from pydoc import locate
from textwrap import dedent

import pytest
from comparison.options import parse as parse_comparison
from support import QUICK
from toys import Toy

import pettingtimat as pt
from pettingtimat.cli import main
from pettingtimat.cli.arguments import COMMANDS
from pettingtimat.train.budget import Budget

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORTER = {"train": "--evals 1 --eval-episodes 1", "collect": "--episodes 8", "eval": "--episodes 2"}
SHORTER |= {"watch": "--max-steps 3"}
TAKES_TOML = {
    "settings.md": lambda file: main(["train", "--config", file, "--batch", "64", "--workers", "0"]) == 0,
    "scenarios.md": lambda file: main(["eval", "smac-base", f"smacsim/{file}", "--episodes", "2"]) == 0,
    "comparison.md": lambda file: parse_comparison(["--config", file], None),
}


def blocks(page):
    return [(kind, dedent(code)) for kind, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.S)]


def run_line(line, launcher, folder):
    """Our commands run, for one update. A benchmark is too long for that, so it must only know the flags."""
    words = shlex.split(line.rpartition("&&")[2], comments=True)
    words = words[1:] if words and "=" in words[0] else words
    if words[:1] == ["torchrun"] and "-m" in words:
        words = words[words.index("-m") + 1 :]
    match words:
        case ["pettingtimat", _, name, *_] if name.startswith("smac/"):
            assert find_spec("smac") or main(words[1:]) == 2
        case ["pettingtimat", command, *rest]:
            assert main([command, *rest, *SHORTER.get(command, "").split()]) == 0, line
        case ["python", script, *rest]:
            path = [str(ROOT / "benchmarks")]
            start = f"import runpy; sys.path += {path}; sys.argv[1:] = ['--help']\n"
            status, text = launcher.run(
                folder, before=f"{start}runpy.run_path({str(ROOT / script)!r}, None, '__main__')"
            )
            assert status == 0 and all(flag in text for flag in rest if flag.startswith("--")), text
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case _:  # other programs'
            assert not words or Path(words[0]).name in ("pip", "torchrun"), line


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_each_code_block_runs(page, launcher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_envs", raising=False)
    usual = Budget.of
    monkeypatch.setattr(Budget, "of", lambda steps, minutes, *first: usual(steps and 1, minutes, *first))
    for kind, code in blocks(page):
        if kind == "python":
            if "(ParallelEnv):" in code:
                Path("my_envs.py").write_text(code)
            exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
        elif kind == "toml":
            Path("block.toml").write_text(code)
            assert tomllib.loads(code) and TAKES_TOML[page.name]("block.toml")
        else:
            assert kind == "bash"
            for line in code.splitlines():
                run_line(line, launcher, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_class_names_lead_somewhere(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r'(?:\]\(|src=")(?!https://)([^)#"]*)#?([^)"]*)', text):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    assert all(locate(name) for name in re.findall(r"`(pettingtimat\.[\w.]+)`", text))
    assert set(re.findall(r"\bpt\.(\w+)", text)) <= set(pt.__all__)


def settings_table():
    commands = defaultdict(list)
    for command, (_, _, classes) in COMMANDS.items():
        for entry in (entry for kind in classes for entry in fields(kind)):
            default = "" if entry.default is None else f"`{entry.default}`"
            commands[f"| `{entry.name}` | {default} | {{}} | {entry.metadata['help']} |"].append(command)
    rows = sorted(row.format(", ".join(names)) for row, names in commands.items())
    return "\n".join(["| Setting | Default | Commands | |", "|---|---|---|---|", *rows])


def test_the_manual_has_every_setting_metric_and_call(tmp_path):
    manual, api = ((ROOT / "docs" / name).read_text("utf-8") for name in ("settings.md", "api.md"))
    assert f"\n{settings_table()}\n\n" in manual, f"docs/settings.md should have:\n{settings_table()}"
    online = pt.HAPPO(pt.TIMAT(Toy), Toy, **QUICK)
    offline = pt.Offline(pt.TIMAT(Toy), pt.collect("random", Toy, 2, out=tmp_path / "a.h5"))
    assert all(f"`{name}`" in manual for trainer in (online, offline) for name in trainer.run.metrics.columns)
    assert all(f"pt.{name}" in api for name in pt.__all__)
