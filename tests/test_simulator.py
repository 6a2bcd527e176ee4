import collections

import numpy as np
import pytest
from support import fighting

from pettingtimat.wrappers.smac.maps import find_scenario, standard_maps
from pettingtimat.wrappers.smac.scenario_file import parse_scenario
from pettingtimat.wrappers.smac.sim.battles import Battles
from pettingtimat.wrappers.smac.sim.records import NOBODY

STOP, NORTH, SOUTH, EAST, WEST, TARGET = 1, 2, 3, 4, 5, 6


def started(scenario, size=1, shuffled=True, threads=None):
    battles = Battles(find_scenario(scenario) if isinstance(scenario, str) else scenario, np.arange(size), threads)
    battles.restart(np.ones(size, bool), shuffled)
    return battles


def arena(allies, enemies, terrain="open", order="hold", blind=False):
    """Each unit is (name, x, y). A `blind` enemy sees nothing and hurts nobody."""
    sides = [[{"unit": name, "at": [x, y]} for name, x, y in side] for side in (allies, enemies)]
    table = {"allies": sides[0], "enemies": sides[1], "terrain": terrain, "enemy_order": order, "limit": 1000}
    battles = started(parse_scenario("arena", table), shuffled=False)
    if blind:
        for field, value in [("speed", 0), ("cooldown", 1e9), ("target", NOBODY), ("life_regen", 0)]:
            battles.units[field][0, len(allies) :] = value
    return battles, battles.units[0]


def run(battles, actions, steps):
    for _ in range(steps):
        battles.step(np.array([actions]))


@pytest.mark.parametrize(
    ("shooter", "victim", "shield", "life_lost", "shield_lost"),
    [
        ("marine", "marine", 0, 6, 0),
        ("marine", "marauder", 0, 5, 0),  # armour
        ("marauder", "marauder", 0, 19, 0),  # the bonus against armoured units
        ("marauder", "marine", 0, 10, 0),
        ("stalker", "stalker", 80, 0, 18),  # shields have no armour
        ("stalker", "stalker", 10, 7, 10),  # what gets through does meet it
        ("zealot", "marauder", 0, 14, 0),  # two hits, each against armour
        ("colossus", "zergling", 0, 30, 0),
        ("hydralisk", "spine_crawler", 0, 10, 0),
        ("zergling", "marine", 0, 5, 0),
    ],
)
def test_the_damage_of_one_volley(shooter, victim, shield, life_lost, shield_lost):
    battles, units = arena([(shooter, 10, 16)], [(victim, 12, 16)], blind=True)
    units["shield"][1], units["period"][0] = shield, 1e6
    run(battles, [TARGET], 4)
    assert (units["max_life"][1] - units["life"][1], shield - units["shield"][1]) == (life_lost, shield_lost)


def test_the_rate_of_fire_is_the_period_plus_the_mean_random_delay():
    battles, units = arena([("marine", 10, 16)], [("marine", 13, 16)], blind=True)
    units["life"][1] = units["max_life"][1] = 1e5
    run(battles, [TARGET], 900)
    assert 450 / ((1e5 - units["life"][1]) / 6) == pytest.approx(0.8608 + 0.03125, rel=0.01)


def test_a_move_covers_the_units_speed_and_stops_at_the_edge():
    battles, units = arena([("stalker", 10, 16)], [("spine_crawler", 28, 4)])
    run(battles, [NORTH], 2)
    assert (units["x"][0], units["y"][0]) == pytest.approx((10, 16 + 2.9531))
    run(battles, [NORTH], 20)
    assert 29 < units["y"][0] < 30 and not battles.observe().masks[0, 0, NORTH]


def test_shields_grow_back_only_after_ten_quiet_seconds():
    battles, units = arena([("marine", 10, 16)], [("zealot", 13, 16)], blind=True)
    run(battles, [TARGET], 1)
    run(battles, [STOP], 19)
    assert units["shield"][1] == 44
    run(battles, [STOP], 3)
    assert 45 < units["shield"][1] < 48 and battles.outcomes["reward"][0] > 0  # SMAC's reward is an absolute value


def test_a_medivac_heals_nine_a_second_for_energy():
    battles, units = arena([("marine", 10, 16), ("medivac", 11, 16)], [("spine_crawler", 28, 4)])
    units["life"][0], energy = 10, units["energy"][1]
    run(battles, [STOP, TARGET], 4)
    assert units["life"][0] == pytest.approx(28)
    assert units["energy"][1] == pytest.approx(energy - 18 * 0.33 + 2 * 0.5625)


def test_a_marauder_cannot_hit_a_medivac_and_a_lone_medivac_has_lost():
    battles, units = arena([("marauder", 10, 16)], [("medivac", 13, 16), ("marine", 13, 17)], blind=True)
    run(battles, [TARGET], 5)
    assert units["life"][1] == 150
    units["life"][2], units["energy"][1] = 1, 0
    run(battles, [TARGET + 1], 2)
    assert battles.outcomes["won"][0]


def test_a_baneling_hurts_only_enemies_within_its_blast():
    enemies = [("zergling", 11, 16), ("marauder", 11, 17.5), ("zergling", 14, 16)]
    battles, units = arena([("baneling", 10, 16), ("zergling", 10, 15)], enemies, blind=True)
    run(battles, [TARGET, STOP], 1)
    assert units["life"].tolist() == [0, 35, 0, 125 - 19, 35]


def test_a_colossus_sweeps_a_line_across_its_target():
    enemies = [("marine", 15, 16), ("marine", 15, 17.2), ("marine", 16.2, 16), ("marine", 15, 13.5)]
    battles, units = arena([("colossus", 10, 16)], enemies, blind=True)
    run(battles, [TARGET], 2)
    assert units["life"][1:].tolist() == [15, 15, 45, 45]


def test_a_mutual_wipe_out_is_no_win():
    battles, _ = arena([("baneling", 10, 16)], [("zergling", 10.9, 16)], blind=True)
    run(battles, [TARGET], 1)
    assert battles.outcomes["over"][0] and not battles.outcomes["won"][0]


def test_allies_never_shoot_unbidden():
    battles, units = arena([("stalker", 10, 16)], [("marine", 13, 16)])
    run(battles, [STOP], 10)
    assert units["life"][1] == 45 and units["shield"][0] < 80


def test_the_enemy_prefers_a_healer_then_whoever_attacks_it_then_the_nearest():
    allies = [("marine", 11, 16), ("marine", 14, 16)]
    battles, units = arena(allies, [("marine", 16, 16)])
    units["life"] = units["max_life"] = 1000
    run(battles, [STOP, STOP], 3)
    assert units["target"][2] == 1
    run(battles, [TARGET, STOP], 3)
    assert units["target"][2] == 0
    battles, units = arena([*allies, ("medivac", 11, 17)], [("marine", 16, 16)])
    run(battles, [TARGET, STOP, STOP], 3)
    assert units["target"][3] == 2


def test_a_unit_that_is_shot_brings_only_its_neighbours():
    battles, units = arena([("stalker", 10, 16)], [("zealot", 17, 16), ("zealot", 19, 16), ("zealot", 25, 16)])
    run(battles, [STOP], 3)
    assert units["target"][1:].tolist() == [NOBODY] * 3
    run(battles, [TARGET], 2)
    assert units["target"][1:].tolist() == [0, 0, NOBODY]


def test_walkers_take_the_ramp_and_a_colossus_takes_the_cliff():
    battles, units = arena([("colossus", 16, 16)], [("zergling", 16, 9)], "plateau", "hunt")
    run(battles, [STOP], 10)
    assert units["shield"][0] == 150 and abs(units["x"][1] - 16) > 6
    run(battles, [STOP], 12)
    assert units["shield"][0] < 150
    run(battles, [SOUTH], 6)
    assert units["y"][0] == pytest.approx(16 - 6 * 2.25 / 2)


WALL = ["." * 28] * 4 + ["." * 14 + "#" + "." * 13] * 24  # at x = 16, open in the north


@pytest.mark.parametrize("hunter", ["zealot", "colossus"])
def test_a_hunter_finds_the_way_round_a_wall(hunter):
    battles, _ = arena([("marine", 5, 8)], [(hunter, 26, 8)], WALL, "hunt")
    run(battles, [STOP], 70)
    assert battles.outcomes["over"][0]


def test_a_group_spawns_on_its_own_side_of_a_wall_or_a_cliff():
    for terrain, at, axis, edge in [(WALL, [15, 16], "x", 16), ("plateau", [16, 12.5], "y", 13)]:
        table = {"allies": {"unit": "marine", "count": 30, "at": at}, "enemies": {"unit": "marine"}, "terrain": terrain}
        assert (started(parse_scenario("edge", table)).units[axis][0, :30] < edge).all()


def test_a_blow_does_not_reach_up_a_cliff():
    cliff = ["." * 14 + "^" * 14] * 28
    battles, units = arena([("marine", 16.3, 16)], [("zealot", 12, 16)], cliff, "hunt")
    run(battles, [STOP], 20)
    assert units["life"][0] == 45 and units["x"][1] > 15.3


def test_a_walker_goes_round_a_unit_that_stands_its_ground():
    battles, units = arena([("marine", 10, 16)], [("spine_crawler", 12.5, 16)], blind=True)
    run(battles, [EAST], 7)
    assert units["x"][0] > 15 and (units["x"][1], units["y"][1]) == (12.5, 16)


@pytest.mark.parametrize("name", sorted(set(standard_maps()) - {"2s_vs_1sc"}))
def test_the_enemy_finds_and_kills_allies_that_stand_still(name):
    battles = started(name, 4)
    for _ in range(battles.scenario.limit):
        battles.step(np.full((4, battles.layout.allies), STOP))
    assert battles.outcomes["over"].all() and not (battles.outcomes["won"] | battles.outcomes["timed_out"]).any()


@pytest.mark.parametrize("name", [*standard_maps(), "random"])
def test_invariants_hold_under_random_play(name):
    battles, rng = started(name, 4), np.random.default_rng(0)
    units, ground = battles.units, battles.terrain.levels.reshape(32, 32) > 0
    nearest = []  # in units of touching distance
    for _ in range(80):
        before = units.copy()
        battles.step(fighting(battles.observe().masks, rng))
        living = units[units["alive"]]
        assert not (units["alive"] & ~before["alive"]).any() and (battles.outcomes["reward"] >= 0).all()
        assert ((living["life"] > 0) & (living["life"] <= living["max_life"])).all()
        assert ((living["shield"] >= 0) & (living["shield"] <= living["max_shield"])).all()
        walkers = living[~living["flies"]]
        assert ground[walkers["y"].astype(int), walkers["x"].astype(int)].all()
        for field in units:
            here = field[field["alive"] & (field["layer"] == 0)]
            apart = np.hypot(here["x"][:, None] - here["x"], here["y"][:, None] - here["y"]) + 9 * np.eye(len(here))
            nearest += list((apart / (here["radius"][:, None] + here["radius"])).min(1, initial=9))
        battles.restart(battles.outcomes["over"].copy())
    assert np.percentile(nearest, 5) > 0.65  # a crowd may squeeze, but bodies don't pile up


def test_a_battle_depends_on_its_seed_and_not_on_threads_or_its_neighbours():
    def course(size, threads):
        battles, states = started("MMM2", size, threads=threads), []
        for _ in range(60):
            flat = battles.observe()
            battles.step(flat.masks.shape[2] - 1 - flat.masks[..., ::-1].argmax(2))
            battles.restart(battles.outcomes["over"].copy())
            states.append(np.concatenate([flat.states, flat.observations[:, 0]], 1))
        return np.stack(states)

    one = course(200, 1)
    np.testing.assert_array_equal(one, course(200, 4))
    np.testing.assert_array_equal(one[:, :3], course(3, 1))
    assert not np.array_equal(one[:, 0], one[:, 1])


def test_groups_spawn_as_the_game_packs_them():
    allies = started("8m").units[0, :8]
    offsets = [(0, 0), (0, -0.688), (0.688, 0), (0, 0.688), (-0.688, 0), (0.75, -0.75), (0.75, 0.75), (-0.75, 0.75)]
    np.testing.assert_allclose(np.stack([allies["x"] - 9, allies["y"] - 16], 1), sorted(offsets), atol=1e-3)
    mixed = started("2s3z").units[0, :5]
    offsets = [(0, -1.189), (0, 0), (-0.752, 0.752), (0.752, 0.752), (0.941, -0.495)]
    np.testing.assert_allclose(np.stack([mixed["x"] - 9, mixed["y"] - 16], 1), offsets, atol=0.025)


def test_three_enemies_come_in_the_games_four_orders_about_equally_often():
    orders = collections.Counter(map(tuple, (started("3m", 800).units["birth"][:, 3:] - 3).tolist()))
    assert set(orders) == {(0, 1, 2), (0, 2, 1), (1, 2, 0), (2, 1, 0)}
    assert min(orders.values()) > 160
