"""The simulator against SMAC's own outputs, and against agents trained in StarCraft II."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pettingtimat.wrappers.smac.layout import layout_of, type_orders
from pettingtimat.wrappers.smac.maps import standard_maps
from pettingtimat.wrappers.smac.sim.battles import Battles
from pettingtimat.wrappers.smac.sim.records import new_unit
from pettingtimat.wrappers.smac.units import UNITS


@pytest.mark.parametrize("name", standard_maps())
def test_observations_state_and_masks_match_smacs_own(smac_data, name):
    with np.load(smac_data / "observations.npz") as file:
        real = {key.partition("/")[2]: file[key] for key in file if key.startswith(f"{name}/")}
    scenario = standard_maps()[name]
    battles, orders = Battles(scenario, np.arange(8)), type_orders(scenario)
    for slot, kind in enumerate(UNITS[unit] for unit in real["unit"]):
        enemy = slot >= battles.layout.allies
        battles.units[:, slot] = new_unit(kind, enemy=enemy, type_bit=orders[enemy].index(kind))
    fields = {"x": "x", "y": "y", "life": "health", "shield": "shield", "cooldown": "cooldown", "energy": "cooldown"}
    for field, key in fields.items():
        battles.units[field] = real[key]
    battles.units["alive"], battles.last_actions[:] = real["health"] > 0, real["last_action"]
    flat = battles.observe()
    np.testing.assert_allclose(flat.observations, real["obs"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(flat.states, real["state"], atol=1e-5, rtol=0)
    np.testing.assert_array_equal(flat.masks, real["avail"])


def test_the_maps_are_those_of_the_map_files(smac_data):
    facts = json.loads((smac_data / "scenarios.json").read_text())
    assert set(standard_maps()) == set(facts["scenarios"])
    for name, real in facts["scenarios"].items():
        ours = standard_maps()[name]
        layout = layout_of(ours)
        assert (ours.limit, layout.type_bits) == (real["limit"], real["unit_type_bits"])
        assert (layout.ally_shield, layout.enemy_shield) == (real["ally_shield_bit"], real["enemy_shield_bit"])
        assert list(ours.terrain) == [row[2:30] for row in facts["terrains"][real["terrain"]][2:30]]
        area = None
        for group, its in zip(ours.ally_groups + ours.enemy_groups, real["allies"] + real["enemies"], strict=True):
            area = group.area or area
            assert (group.kinds[0].name, group.most, list(area[0])) == (its["unit"], its["count"], its["at"])


def test_real_agents_win_about_as_often_as_in_the_game(smac_data):
    script = Path(__file__).parents[1] / "benchmarks/sim_fidelity.py"
    command = [sys.executable, script, "--data", smac_data, "--episodes", "32"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()

    def figure(label, column=2):
        return float(next(line for line in lines if label in line).split("|")[column])

    assert figure("Mean absolute error in win rate, 24 agents") <= 0.2
    assert figure("that win under 20% in the game") < 0.3
    assert figure("3m states", 3) < 0.35
