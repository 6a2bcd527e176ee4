import runpy
from pathlib import Path

import pytest
from PIL import Image
from support import QUICK

import pettingtimat as pt
from pettingtimat.cli import main
from pettingtimat.loading import policy_file
from pettingtimat.wrappers.origin import LAYOUT_VERSION, SIMULATOR_VERSION
from pettingtimat.wrappers.smac.maps import find_scenario
from pettingtimat.wrappers.toml_file import read_toml

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
UNSEEN = ["5m_vs_6m", "2s3z", "10m_vs_11m", "3s5z_vs_3s6z", "27m_vs_30m"]


def test_it_is_small_and_of_this_simulator():
    assert policy_file("smac-base").stat().st_size <= 3e6
    assert {origin[1:3] for origin in pt.load("smac-base").trained_on} == {(SIMULATOR_VERSION, LAYOUT_VERSION)}


def test_it_was_trained_on_its_recipes_maps_and_none_can_be_an_unseen_one():
    teachers = read_toml(BENCHMARKS / "smac_base.toml")["teachers"]
    maps = {name for row in teachers for name in row["maps"] + row.get("also_plays", [])}
    assert {origin.name for origin in pt.load("smac-base").trained_on} == {f"smacsim/{name}" for name in maps}

    def sides(name):
        scenario = find_scenario(name)
        assert scenario.lineup  # a team that is drawn at random could be any
        return str((scenario.lineup, scenario.enemies))

    assert set(map(sides, maps)).isdisjoint(map(sides, UNSEEN))


@pytest.mark.parametrize("name", ["MMM2", "3s_vs_4z", "2s3z"])
def test_it_wins(name):
    assert pt.evaluate("smac-base", f"smacsim/{name}", 32).win_rate > 0.6


def test_it_is_watched_and_fine_tuned_by_name_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["watch", "smac-base", "smacsim/MMM2", "--max-steps", "5"]) == 0
    assert Image.open("watch.gif").n_frames == 6
    pt.HAPPO("smac-base", "smacsim/2s3z", out="tuned", **QUICK).learn(64)
    assert read_toml(Path("tuned/settings.toml"))["init"] == "smac-base"


def test_its_command_goes_from_teachers_to_a_policy(tmp_path, capsys):
    (tmp_path / "recipe.toml").write_text(
        'teachers = [{ maps = ["3m"], also_plays = ["4m"], steps = 1 }]\ncollect = { episodes = 3 }\n'
        "pretrain = { steps = 2, width = 16 }"
    )
    make = runpy.run_path(str(BENCHMARKS / "make_smac_base.py"))["make"]
    make.__globals__["RECIPE"] = tmp_path / "recipe.toml"
    policy = pt.load(make(tmp_path, lambda calls: [call() for call in calls]))
    assert [origin.name for origin in policy.trained_on] == ["smacsim/3m", "smacsim/4m"]
    assert policy.settings.width == 16 and "Pre-training" in capsys.readouterr().out
