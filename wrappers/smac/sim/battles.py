"""A batch of battles on one map, in SMAC's flat vectors."""

from typing import NamedTuple

import numpy as np

from ...cores import split_rows
from ...errors import UsageError
from ..layout import layout_of
from ..scenario import Scenario
from .engine import restart_battles, step_battles
from .observe import observe_battles
from .plan import plan_of
from .records import BATTLE, NOBODY, UNIT
from .terrain import load_terrain

_UNITS_A_THREAD = 1000  # with fewer, handing work to a thread costs more than it saves


class Flat(NamedTuple):
    observations: np.ndarray  # (B, N, obs_size) float32
    masks: np.ndarray  # (B, N, actions) bool
    states: np.ndarray  # (B, state_size) float32


class Battles:
    """One battle for each seed, on up to `threads` cores (by default all). Call `restart` before a step."""

    def __init__(self, scenario: Scenario, seeds: np.ndarray, threads: int | None = None) -> None:
        self.scenario, self.layout, self.threads = scenario, layout_of(scenario), threads
        self.terrain, self.plan = load_terrain(scenario.terrain), plan_of(scenario)
        self.units = np.zeros((len(seeds), self.layout.allies + self.layout.enemies), UNIT)
        self.units["attacker"] = NOBODY
        self.outcomes = np.zeros(len(seeds), BATTLE)
        self.outcomes["random"] = seeds
        self.last_actions = np.zeros((len(seeds), self.layout.allies), np.int64)
        self._born = np.zeros(self.units.shape[1], UNIT)
        self._least_rows = -(-_UNITS_A_THREAD // self.units.shape[1])

    def restart(self, which: np.ndarray, shuffled: bool = True) -> None:
        """Unless `shuffled`, the enemies are numbered in the order in which they spawn."""
        restart_battles(self.units, self.outcomes, which, self._born, self.plan, self.terrain, shuffled)
        if self.outcomes["crowded"].any():
            raise UsageError(f"the units of map {self.scenario.name!r} don't fit on its ground: use fewer")
        self.last_actions[which] = -1

    def step(self, actions: np.ndarray) -> None:
        """Play (B, N) actions, which must be legal: the kernels check no bounds. See `outcomes` afterwards."""
        self.last_actions[:] = actions
        each = self.units, self.outcomes, self.last_actions
        split_rows(step_battles, each, (self.terrain, self.scenario.limit), self._least_rows, self.threads)

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Flat:
        layout, units = self.layout, self.units[rows]
        flat = Flat(
            observations=np.empty((len(units), layout.allies, layout.obs_size), np.float32),
            masks=np.empty((len(units), layout.allies, layout.actions), bool),
            states=np.empty((len(units), layout.state_size), np.float32),
        )
        each = units, self.last_actions[rows], *flat
        split_rows(observe_battles, each, (self.terrain.levels, layout), self._least_rows, self.threads)
        return flat
