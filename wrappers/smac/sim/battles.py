"""A batch of battles on one map, in SMAC's flat vectors."""

from typing import NamedTuple

import numpy as np

from ..layout import layout_of
from ..maps import Scenario
from .engine import restart_battles, step_battles
from .observe import observe_battles
from .records import BATTLE, UNIT
from .spawn import starting_units
from .terrain import load_terrain


class Flat(NamedTuple):
    observations: np.ndarray  # (B, N, obs_size) float32
    masks: np.ndarray  # (B, N, actions) bool
    states: np.ndarray  # (B, state_size) float32


class Battles:
    """One battle for each seed. Call `restart` before the first step."""

    def __init__(self, scenario: Scenario, seeds: np.ndarray) -> None:
        self.scenario, self.layout = scenario, layout_of(scenario)
        self.terrain, self.start = load_terrain(scenario.terrain), starting_units(scenario)
        self.advance = np.array(scenario.advance or [(0, 0)], np.float64)[[0, -1]]
        self.units = np.zeros((len(seeds), len(self.start)), UNIT)
        self.outcomes = np.zeros(len(seeds), BATTLE)
        self.outcomes["random"] = seeds
        self.last_actions = np.zeros((len(seeds), self.layout.allies), np.int64)

    def restart(self, which: np.ndarray) -> None:
        restart_battles(self.units, self.outcomes, which, self.start, self.advance)
        self.last_actions[which] = -1

    def step(self, actions: np.ndarray) -> None:
        """Play (B, N) actions, which must be legal: the kernels check no bounds. See `outcomes` afterwards."""
        self.last_actions[:] = actions
        step_battles(
            self.units, self.outcomes, self.last_actions, self.start, self.terrain, self.scenario.limit
        )

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Flat:
        layout, units = self.layout, self.units[rows]
        flat = Flat(
            observations=np.zeros((len(units), layout.allies, layout.obs_size), np.float32),
            masks=np.zeros((len(units), layout.allies, layout.actions), bool),
            states=np.zeros((len(units), layout.state_size), np.float32),
        )
        observe_battles(units, self.last_actions[rows], self.terrain.levels, layout, *flat)
        return flat
