import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import pettingtimat as pt
from pettingtimat.wrappers.smac.maps import find_scenario
from pettingtimat.wrappers.smac.sim.battles import Battles

AMBUSH = """
limit = 80
terrain = "pit"
enemy_order = "hunt"

[[allies]]
unit = "marine"
count = 4
at = [12, 10]

[[allies]]
unit = "medivac"

[[enemies]]
unit = "spine_crawler"
at = [16, 18]
"""


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "ambush.toml").write_bytes(text.encode(encoding))
        return tmp_path / "ambush.toml"

    return write


def drawn(scenario, size=300):
    battles = Battles(scenario, np.arange(size))
    battles.restart(np.ones(size, bool))
    return np.split(battles.units, [battles.layout.allies], axis=1)


def test_names_make_new_maps_on_the_lane():
    uneven, mirrored = find_scenario("7m_vs_8m"), find_scenario("4S6Z")
    assert (uneven.allies.slots, uneven.enemies.slots, uneven.terrain) == (7, 8, find_scenario("3m").terrain)
    assert [unit.name for unit in mirrored.lineup] == ["stalker"] * 4 + ["zealot"] * 6
    assert mirrored.enemies == mirrored.allies
    assert find_scenario("mmm2") is find_scenario("MMM2")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("MMM3", "did you mean"),
        ("3x", "unknown unit 'x'"),
        ("0m", "count must be a whole number from 1"),
        ("999999999m", "from 1 to 128"),
        ("100m100z", "up to 200 units"),
        ("2mv_vs_1m", "a unit that can fight"),
        ("128c", "don't fit"),
        ("nowhere.toml", "no scenario file at"),
    ],
)
def test_a_wrong_map_name_says_why(name, message):
    with pytest.raises(pt.UsageError, match=message):
        pt.make(f"smacsim/{name}").reset()


def test_a_file_gives_its_units_places_and_limit(write, monkeypatch):
    monkeypatch.chdir(write(AMBUSH).parent)
    env = pt.make("smacsim/ambush.toml")
    assert env.possible_agents == ["marine_0", "marine_1", "marine_2", "marine_3", "medivac_4"]
    assert env.scenario.limit == 80
    allies, enemies = drawn(env.scenario, 1)
    assert (allies["x"][0, 4], allies["y"][0, 4], enemies["x"][0, 0], enemies["y"][0, 0]) == (12, 10, 16, 18)
    parallel_api_test(env)
    assert pt.TIMAT(env).recipe.name == f"smacsim/{write(AMBUSH)}"


def test_a_file_saved_on_windows_or_typed_loosely_reads_the_same(write):
    clean = find_scenario(str(write(AMBUSH)))
    loose = (
        AMBUSH.replace('"marine"', '"Marine"').replace("spine_crawler", "Spine Crawler").replace("y_order", "y-order")
    )
    assert find_scenario(str(write(loose.replace("\n", "\r\n"), "utf-8-sig"))) == clean


def test_a_drawn_terrain_is_walked_round(write):
    rows = ["." * 28] * 4 + ["." * 13 + "##" + "." * 13] * 24
    text = 'allies = {unit = "marine", at = [8, 5]}\nenemies = {unit = "zealot", at = [24, 5]}\n'
    env = pt.make(f"smacsim/{write(text + 'terrain = ' + repr(rows))}")
    env.reset(seed=0)
    farthest_north = 0
    while env.agents:
        infos = env.step({"marine_0": 1})[4]
        farthest_north = max(farthest_north, env.game._battles.units["y"][0, 1])
    assert farthest_north > 26 and infos["marine_0"]["dead_allies"] == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("limit = 80", "limt = 80", "unknown field 'limt': did you mean limit"),
        ("limit = 80", "limit = 0", "limit must be a whole number from 1"),
        ("limit = 80", "limit = ", "not valid TOML"),
        ('"pit"', '"pitt"', "unknown terrain 'pitt'"),
        ('"pit"', '"... ..."', "terrain has 2 rows"),
        ('"pit"', repr(["." * 28] * 27 + ["x" * 28]), "terrain row 28"),
        ('"hunt"', '"flee"', "unknown enemy_order 'flee'"),
        ("limit = 80", "advance_to = [12, 10]", "advance_to has no effect"),
        ('"medivac"', '"medic"', r"allies\[1\].unit 'medic': did you mean medivac"),
        ('unit = "medivac"', "count = 2", r"allies\[1\].unit must be a name"),
        ("count = 4", "count = 2.5", r"allies\[0\].count must be a whole number"),
        ("count = 4", "count = [5, 3]", r"allies\[0\].count must be a whole number from 0 to 3"),
        ("count = 4", "count = [0, 3]", "allies needs a group that always has"),
        ("count = 4", "mirror = true", r"unknown field in allies\[0\] 'mirror'"),
        ("[12, 10]", "[12]", r"allies\[0\].at must be a point"),
        ("[12, 10]", "[nan, 10]", r"allies\[0\].at = .* is off the map"),
        ("[16, 18]", "[3, 3]", r"enemies\[0\].at = \[3, 3\] is not on the ground"),
        ("[[enemies]]", "[[allies]]", "enemies must be one or more groups"),
    ],
)
def test_an_error_names_the_bad_field(write, old, new, message):
    with pytest.raises(pt.UsageError, match=f"ambush.toml.*{message}"):
        find_scenario(str(write(AMBUSH.replace(old, new))))


def test_random_teams_vary_in_size_type_and_start_within_their_ranges(write):
    text = """
    allies = [{unit = ["marine", "zealot"], count = [2, 5], at = [[6, 10], [8, 20]]}]
    enemies = [{mirror = true}, {unit = "zergling", count = [0, 1]}]
    """
    allies, enemies = drawn(find_scenario(str(write(text))))
    assert set(allies["alive"].sum(1)) == {2, 3, 4, 5}
    for life, extra in [(45, {0}), (100, {0}), (35, {0, 1})]:
        ours, theirs = ((side["alive"] & (side["max_life"] == life)).sum(1) for side in (allies, enemies))
        assert set(theirs - ours) == extra and len(set(theirs)) > 1
    first = allies[allies["alive"] & (allies["birth"] == 0)]
    assert 6 <= first["x"].min() < 6.2 and 10 <= first["y"].min() < 11 and 19 < first["y"].max() <= 20


def test_random_teams_are_a_pettingzoo_environment_whose_wins_are_worth_twenty(write):
    parallel_seed_test(lambda: pt.make("smacsim/random"))
    text = 'allies = {unit = "marine", count = [8, 10]}\nenemies = {unit = "marine", count = [1, 3]}'
    env, sizes = pt.make(f"smacsim/{write(text)}"), set()
    for seed in range(12):
        seen, total = env.reset(seed=seed)[0], 0
        sizes.add(len(env.agents))
        while env.agents:
            masks = {agent: seen[agent]["action_mask"] for agent in env.agents}
            seen, rewards, *_ = env.step({a: 6 + m[6:].argmax() if m[6:].any() else 4 for a, m in masks.items()})
            total += np.mean(list(rewards.values()))
        assert total == pytest.approx(20)
    assert sizes == {8, 9, 10}


def test_slots_that_were_not_drawn_are_neither_agents_nor_dead():
    env = pt.make("smacsim/random", keep_dead=True)
    env.reset(seed=0)
    assert len(env.agents) < len(env.possible_agents)
    assert env.step(dict.fromkeys(env.agents, 1))[4]["ally_0"].items() >= {"dead_allies": 0, "dead_enemies": 0}.items()
