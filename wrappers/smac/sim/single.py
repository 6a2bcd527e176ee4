"""One simulated battle behind the interface of SMAC's `StarCraft2Env`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...errors import UsageError
from ..drawing import draw_battle
from ..entities import EntityFormat
from ..layout import FIRST_TARGET, MOVES, RELATIVE
from ..maps import find_scenario
from ..options import checked_options
from ..scenario import Scenario
from .battles import Battles
from .records import NOBODY


class SmacSim:
    """A stand-in for `smac.env.StarCraft2Env` that needs no game. Its results are the simulator's.

    It takes SMAC's other options at their default values, as pymarl's configurations pass them.
    """

    def __init__(
        self, map_name: str | Scenario = "8m", seed: int | None = None, continuing_episode: bool = False, **options: Any
    ) -> None:
        checked_options(options, simulated=True)
        self.scenario = find_scenario(map_name) if isinstance(map_name, str) else map_name
        self.continuing_episode, self._seed = continuing_episode, seed
        self._battles = Battles(self.scenario, np.random.SeedSequence(seed).generate_state(1, np.uint64))
        self._layout, self._form = self._battles.layout, EntityFormat(self.scenario)
        self.n_actions_no_attack, self.n_actions_move = FIRST_TARGET, len(MOVES)
        self.map_name, self.episode_limit = self.scenario.name, self.scenario.limit
        self.n_agents, self.n_enemies = self._layout.allies, self._layout.enemies
        self.n_actions, self.unit_type_bits = self._layout.actions, self._layout.type_bits
        self.shield_bits_ally, self.shield_bits_enemy = self._layout.ally_shield, self._layout.enemy_shield
        self.battles_won = self.battles_game = self.timeouts = self.force_restarts = 0
        self.reset()

    def reset(self) -> tuple[list[np.ndarray], np.ndarray]:
        self._battles.restart(np.ones(1, bool))
        self._flat = self._battles.observe()
        self._present = self._battles.units[0]["alive"].copy()  # a team of random size leaves slots empty
        return self.get_obs(), self.get_state()

    def step(self, actions: Iterable[Any]) -> tuple[float, bool, dict[str, Any]]:
        """Returns the reward, whether the episode has ended (a time-out too), and SMAC's info."""
        outcome = self._battles.outcomes[0]
        if outcome["over"]:
            raise UsageError("the episode has ended: call reset() before the next step()")
        self._battles.step(self._checked([int(action) for action in actions]))
        self._flat = self._battles.observe()
        dead = self._present & ~self._battles.units[0]["alive"]
        info = {
            "battle_won": bool(outcome["won"]),
            "dead_allies": int(dead[: self.n_agents].sum()),
            "dead_enemies": int(dead[self.n_agents :].sum()),
        }
        if outcome["timed_out"] and self.continuing_episode:
            info["episode_limit"] = True
        self.battles_game += int(outcome["over"])
        self.battles_won += int(outcome["won"])
        self.timeouts += int(outcome["timed_out"])
        return float(outcome["reward"]), bool(outcome["over"]), info

    def _checked(self, actions: list[int]) -> np.ndarray:
        if len(actions) != self.n_agents:
            raise UsageError(f"step() takes {self.n_agents} actions, one for each agent, not {len(actions)}")
        for agent, (action, legal) in enumerate(zip(actions, self._flat.masks[0], strict=True)):
            if not (0 <= action < self.n_actions and legal[action]):
                raise UsageError(f"agent {agent} cannot take action {action}, only {legal.nonzero()[0].tolist()}")
        return np.array([actions])

    def get_obs(self) -> list[np.ndarray]:
        return list(self._flat.observations[0].copy())

    def get_obs_agent(self, agent_id: int) -> np.ndarray:
        return self._flat.observations[0, agent_id].copy()

    def get_state(self) -> np.ndarray:
        return self._flat.states[0].copy()

    def get_state_dict(self) -> dict[str, np.ndarray]:
        allies, enemies, last = np.split(self.get_state(), [self._layout.state_enemies, self._layout.state_actions])
        return {
            "allies": allies.reshape(self.n_agents, -1),
            "enemies": enemies.reshape(self.n_enemies, -1),
            "last_action": last.reshape(self.n_agents, -1),
        }

    def get_ally_num_attributes(self) -> int:
        return self.get_state_dict()["allies"].shape[1]

    def get_enemy_num_attributes(self) -> int:
        return self.get_state_dict()["enemies"].shape[1]

    def get_visibility_matrix(self) -> np.ndarray:
        """(agents, agents + enemies): whom each agent sees."""
        seen = self._form.view(self._flat.observations, self._flat.masks).entity_mask[0]
        return np.roll(seen, self.n_agents, axis=1)

    def get_avail_actions(self) -> list[list[int]]:
        return self._flat.masks[0].astype(int).tolist()

    def get_avail_agent_actions(self, agent_id: int) -> list[int]:
        return self._flat.masks[0, agent_id].astype(int).tolist()

    def get_obs_size(self) -> int:
        return self._layout.obs_size

    def get_state_size(self) -> int:
        return self._layout.state_size

    def get_total_actions(self) -> int:
        return self.n_actions

    def get_obs_move_feats_size(self) -> int:
        return len(MOVES)

    def get_obs_enemy_feats_size(self) -> tuple[int, int]:
        return self.n_enemies, RELATIVE + self._layout.enemy_vitals

    def get_obs_ally_feats_size(self) -> tuple[int, int]:
        return self.n_agents - 1, RELATIVE + self._layout.ally_vitals

    def get_obs_own_feats_size(self) -> int:
        return self._layout.ally_vitals

    def get_env_info(self) -> dict[str, Any]:
        bits = [f"type_{bit}" for bit in range(self.unit_type_bits)]
        return {
            "state_shape": self.get_state_size(),
            "obs_shape": self.get_obs_size(),
            "n_actions": self.n_actions,
            "n_agents": self.n_agents,
            "episode_limit": self.episode_limit,
            "agent_features": ["health", "energy/cooldown", "rel_x", "rel_y"]
            + ["shield"] * self.shield_bits_ally
            + bits,
            "enemy_features": ["health", "rel_x", "rel_y"] + ["shield"] * self.shield_bits_enemy + bits,
        }

    def get_stats(self) -> dict[str, float]:
        return {
            "battles_won": self.battles_won,
            "battles_game": self.battles_game,
            "battles_draw": self.timeouts,
            "win_rate": self.battles_won / max(self.battles_game, 1),
            "timeouts": self.timeouts,
            "restarts": self.force_restarts,
        }

    def seed(self) -> int | None:
        return self._seed

    def render(self, mode: str = "rgb_array") -> np.ndarray:
        """The battle as an RGB image. The simulator opens no window, whatever the mode."""
        units = self._battles.units[0]
        firing = (units["target"] != NOBODY) & units["holding"]
        shots = [(int(slot), int(units["target"][slot])) for slot in firing.nonzero()[0]]
        caption = f"{self.map_name} (simulator)   step {self._battles.outcomes[0]['steps']}"
        return draw_battle(self._form, self.get_state(), shots, caption)

    def save_replay(self) -> None:
        raise UsageError("the simulator has no StarCraft II replays: `pettingtimat watch --gif` draws an episode")

    def close(self) -> None:
        """The simulator holds nothing but memory."""
