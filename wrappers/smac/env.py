"""SMAC as a PettingZoo parallel environment, over any back end with `StarCraft2Env`'s interface."""

import logging
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ..errors import UsageError
from .drawing import draw_battle
from .entities import LONGEST_COOLDOWN, EntityFormat
from .flat import FlatFormat
from .game import game_class, launch
from .layout import FIRST_TARGET, NO_OP, STOP
from .maps import find_scenario
from .options import checked_options
from .sim.batch import SimBatch
from .sim.single import SmacSim

_OWN_OPTIONS = ("flat", "ally_actions", "keep_dead", "max_allies", "max_enemies", "render_mode")
_log = logging.getLogger(__name__)


class SmacEnv(ParallelEnv):
    """A SMAC map, in StarCraft II or in the simulator. `docs/smac.md` describes the observations.

    flat: give SMAC's own vectors, with the action mask in the infos.
    ally_actions: add to those the last actions of the allies in sight, as MAT's and MAPPO's authors do.
    keep_dead: dead agents stay in `agents` until the episode ends, with no-op as their only action.
    max_allies, max_enemies: pad entities and actions, so that several maps share one space.
    options: passed to the back end.
    """

    def __init__(
        self,
        map_name: str,
        *,
        simulated: bool,
        flat: bool = False,
        ally_actions: bool = False,
        keep_dead: bool = False,
        max_allies: int | None = None,
        max_enemies: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        options = checked_options(options, simulated=simulated, others=_OWN_OPTIONS)
        for option, value in {"flat": flat, "ally_actions": ally_actions, "keep_dead": keep_dead}.items():
            if not isinstance(value, bool):
                raise UsageError(f"{option} is True or False, not {value!r}")
        if ally_actions and not flat:
            raise UsageError("ally_actions adds to SMAC's own vectors: give flat=True too")
        if flat and (max_allies or max_enemies):
            raise UsageError("max_allies and max_enemies pad entity rows, and flat=True has none: drop one")
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"render_mode={render_mode!r} is not supported: use 'rgb_array'")
        name = "smacsim" if simulated else "smac"
        self.metadata = {"name": name, "render_modes": ["rgb_array"], "render_fps": 8, "is_parallelizable": True}
        self.scenario = find_scenario(map_name)
        self.simulated, self.flat, self.keep_dead, self.render_mode = simulated, flat, keep_dead, render_mode
        self.form = EntityFormat(self.scenario, max_allies, max_enemies)
        self.flat_form = FlatFormat(self.form.layout, ally_actions)
        back_end = SmacSim if simulated else game_class(self.scenario)
        # Only with continuing_episode does SMAC tell a time-out from a defeat.
        self._new_game = partial(
            back_end, map_name=self.scenario if simulated else self.scenario.name, continuing_episode=True
        )
        self._options = options
        self.game: Any = None
        self._crashed = False
        self._unplayed_seed: int | None = None
        # Made at the first reset, so that copies differ. SuperSuit looks for it under this name.
        self.np_random: np.random.Generator | None = None

        names = [unit.name for unit in self.scenario.lineup or []] or ["ally"] * self.scenario.allies.slots
        self.possible_agents = [f"{name}_{slot}" for slot, name in enumerate(names)]
        self.agents: list[str] = []
        self._slots = {agent: slot for slot, agent in enumerate(self.possible_agents)}
        layout, width = self.form.layout, self.flat_form.spec.features.own
        seen = spaces.Box(-1, 1, (width,), np.float32) if flat else self.form.observation_space()
        self.observation_spaces = dict.fromkeys(self.possible_agents, seen)
        self.action_spaces = {agent: spaces.Discrete(self.form.actions) for agent in self.possible_agents}
        flat_state = spaces.Box(-1, LONGEST_COOLDOWN, (layout.state_size,), np.float32)
        self.state_space = flat_state if flat else self.form.state_space()

        # What `Task` looks for. A subclass may change the rules, which the native batch would skip.
        plain = simulated and not keep_dead and type(self) is SmacEnv
        self.native_batch = partial(SimBatch, self.scenario, self.flat_form if flat else self.form) if plain else None

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts without a game: a running StarCraft II can't be shared."""
        return {**vars(self), "game": None, "agents": []}

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None or self.np_random is None:
            self.np_random = np.random.default_rng(seed)
        if self.game is not None and not self._crashed and seed is None:
            restarts = getattr(self.game, "force_restarts", 0)
            self.game.reset()
            self._unplayed_seed = None
            if getattr(self.game, "force_restarts", 0) > restarts:  # SMAC then keeps the last episode's units
                _log.warning("StarCraft II crashed between episodes, and is launched again")
                self._crashed = True
        if self.game is None or self._crashed or seed is not None:
            self._relaunch(int(self.np_random.integers(2**31)))
        self._steps, self._actions = 0, [NO_OP] * len(self.possible_agents)
        # A team of random size leaves its last slots empty.
        absent = np.asarray(self.game.get_avail_actions())[:, NO_OP]
        self.agents = [agent for agent, slot in self._slots.items() if not absent[slot]]
        return self._observe({})

    def _relaunch(self, seed: int) -> None:
        """SMAC fixes its seed at launch, so a seed takes a new game, unless this one stands at its very start."""
        if self.game is not None and seed == self._unplayed_seed:
            return
        self.close()
        # The game names a replay by the second, so games that end together need prefixes of their own.
        prefix = f"{self._options.get('replay_prefix') or self.scenario.name}_{seed}"
        game = self._new_game(seed=seed, **{**self._options, "replay_prefix": prefix})
        if self.simulated:
            game.reset()
        else:
            launch(game)
        self.game, self._crashed = game, False
        self._unplayed_seed = seed

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            raise UsageError("no episode is running: call reset() before step()")
        illegal = self._take(actions)
        reward, ended, info = self.game.step(list(self._actions))
        self._steps, self._unplayed_seed = self._steps + 1, None
        self._crashed = ended and not info
        if self._crashed:  # no defeat: without `battle_won`, it stays out of win rates
            _log.warning("StarCraft II crashed at step %d; the episode is cut off, with no verdict", self._steps)
            info = {"game_crashed": True}
        cut_off = self._crashed or bool(info.pop("episode_limit", False))
        observations, infos = self._observe(info)
        terminations, truncations = {}, {}
        for agent in self.agents:
            infos[agent]["illegal_action"] = agent in illegal
            left = bool(self._legal[self._slots[agent], NO_OP]) and not self.keep_dead
            terminations[agent] = left or (ended and not cut_off)
            truncations[agent] = cut_off and not left
        rewards = dict.fromkeys(self.agents, float(reward))
        self.agents = [agent for agent in self.agents if not (terminations[agent] or truncations[agent])]
        return observations, rewards, terminations, truncations, infos

    def state(self) -> np.ndarray:
        """One row a unit, zero for the dead and for padding; or, with `flat`, SMAC's own vector."""
        flat = self._flat_state()
        return flat if self.flat else self.form.state(flat[None])[0]

    def render(self) -> np.ndarray:
        flat = self._flat_state()
        if self.simulated:
            return self.game.render()
        # The game doesn't say whom the enemy shoots, so only the agents' orders are drawn.
        lineup = self.scenario.lineup or []
        shots = [
            (slot, action - FIRST_TARGET + (0 if unit.heals else len(lineup)))
            for slot, (unit, action) in enumerate(zip(lineup, self._actions, strict=True))
            if action >= FIRST_TARGET
        ]
        return draw_battle(EntityFormat(self.scenario), flat, shots, f"{self.scenario.name}   step {self._steps}")

    def save_replay(self) -> None:
        """Have StarCraft II save all that it has played since its launch."""
        if self.game is None:
            raise UsageError("there is no game to save a replay of: call save_replay() before close()")
        self.game.save_replay()

    def close(self) -> None:
        """With a `replay_dir`, the real game saves its replay first."""
        game, self.game, self.agents = self.game, None, []
        if game is not None:
            with closing(game):
                if self._options.get("replay_dir") and not self.simulated and not self._crashed:
                    game.save_replay()

    def _flat_state(self) -> np.ndarray:
        if self.game is None:
            raise UsageError("there is no battle yet: call reset() first")
        return np.asarray(self.game.get_state(), np.float32)

    def _take(self, actions: dict[str, Any]) -> set[str]:
        """Set the joint action, with stop for each illegal one. Returns the agents that gave those."""
        illegal = set()
        self._actions = [NO_OP] * len(self.possible_agents)
        for agent in self.agents:
            if agent not in actions:
                raise UsageError(f"step() has no action for {agent!r}: give one for each of env.agents")
            slot, action = self._slots[agent], int(np.asarray(actions[agent]).item())
            legal = self._legal[slot]
            if not (0 <= action < len(legal) and legal[action]):
                illegal.add(agent)
                action = STOP if legal[STOP] else NO_OP
            self._actions[slot] = action
        return illegal

    def _observe(self, info: dict[str, Any]) -> tuple[dict, dict]:
        flat = np.asarray(self.game.get_obs(), np.float32)
        self._legal = np.asarray(self.game.get_avail_actions(), bool)
        slots = {agent: self._slots[agent] for agent in self.agents}
        if self.flat:
            masks, last_actions = self._legal.astype(np.int8), np.where(self._steps, [self._actions], -1)
            flat = self.flat_form.observations(flat[None], last_actions)[0]
            infos = {agent: {**info, "action_mask": masks[slot]} for agent, slot in slots.items()}
            return {agent: flat[slot] for agent, slot in slots.items()}, infos
        view = self.form.view(flat[None], self._legal[None])
        columns = {
            "observation": view.own[0],
            "action_mask": view.action_mask[0].view(np.int8),
            "entities": view.entities[0],
            "entity_mask": view.entity_mask[0].view(np.int8),
            "action_entity": view.action_entity[0],
        }
        observations = {agent: {key: rows[slot] for key, rows in columns.items()} for agent, slot in slots.items()}
        return observations, {agent: dict(info) for agent in slots}
