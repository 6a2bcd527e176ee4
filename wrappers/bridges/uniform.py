"""Any environment as one with fixed agents and one space for all, which is what other libraries need."""

from collections.abc import Hashable
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ..contract import View
from ..driver import Driver, Env, Turn
from ..roster import Roster
from ..seating import Seating, misfit
from ..spaces.agent import MISFIT


class UniformEnv(ParallelEnv):
    """Each seat of `roster` is an agent, in play from the start of an episode to its end. `docs/ecosystem.md` has more.

    A seat that is empty, or waiting for its turn, sees zeros, and only its first action is legal.
    `infos[seat]["action_mask"]` is flat, and an action that it forbids becomes the first legal one.
    With a `shared_reward`, an empty seat gets it too, or agents would learn to hide behind each other.
    """

    def __init__(self, env: Env, roster: Roster, shared_reward: bool = False) -> None:
        self._shared_reward = shared_reward
        self.env, self.render_mode = env, getattr(env, "render_mode", None)
        self.metadata = {"name": "uniform", "render_modes": [], **getattr(env, "metadata", {})}
        self._roster, self._driver = roster.in_copy(env), Driver(env)
        self._seating, self._spaces_of = Seating(self._roster), partial(self._roster.spaces_in, env)
        self.possible_agents = list(range(len(roster.seats)))
        self.agents: list[int] = []
        self.rewards: dict[Hashable, float] = {}  # the last step's, by the environment's own ids
        self.infos: dict[int, dict] = {}  # the last step's, which a reset leaves as they are
        self.first_infos: dict[int, dict] = {}  # the last reset's
        self._places = tuple(np.array([seat[:2] for seat in roster.seats]).T)
        self._choices, self._controls = roster.spec.features.choices, roster.spec.features.controls
        members = list(roster.members.values())
        first = members[0].observation
        shared = roster.listed and all(member.observation == first for member in members)
        self._box = first if shared and isinstance(first, spaces.Box) else None  # then it is passed on as it is
        if self._box:
            zeros = np.zeros((len(roster.seats), *self._box.shape), self._box.dtype)
            self._nothing = zeros.clip(self._box.low, self._box.high)
        self._seat_codes = np.zeros((len(roster.spec.teams), roster.spec.agents, len(roster.seats)), bool)
        self._seat_codes[self._places] = np.eye(len(roster.seats))
        size = self._flat(roster.spec.blank(1)).shape[2]
        self._observation_space = self._box or spaces.Box(-np.inf, np.inf, (size,), np.float32)
        # Trailing options that no agent has are left out of the action space.
        self.options = np.zeros((self._choices, roster.spec.actions), bool)
        self.options[:, 0] = True
        for member in members:
            self.options[: len(member.actions.counts), : member.actions.widest] |= member.actions.options
        self.options |= not roster.listed
        self._scored = bool(self._controls and self.options[:, 1:].any())
        self._action_space = self._shared_action_space()

    def _shared_action_space(self) -> spaces.Space:
        if self._controls:  # a Box has no room for choices, so each option gets a score
            return spaces.Box(-1, 1, (self._controls + self._scored * int(self.options.sum()),), np.float32)
        counts = self.options.sum(1)
        return spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts)

    def observation_space(self, agent: int) -> spaces.Space:
        return self._observation_space

    def action_space(self, agent: int) -> spaces.Space:
        return self._action_space

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self._seating.update([], self._spaces_of)
        turn = self._driver.reset(seed, options)
        self._seating.update(turn.present, self._spaces_of)
        self.agents = list(self.possible_agents)
        seen, self.first_infos = self._observe(turn, [], dict(self._seating.numbers))
        return seen, self.first_infos

    def step(self, actions: dict[int, Any]) -> tuple[dict, dict, dict, dict, dict]:
        seating, numbers = self._seating, dict(self._seating.numbers)
        turn = self._driver.step(self.translate(actions))
        over = not turn.playing
        if not over:
            seating.update(turn.present, self._spaces_of)
        numbers = (self._roster.homes if self._roster.listed else {}) | numbers | seating.numbers
        common = fmean(turn.rewards.values()) if self._shared_reward and turn.rewards else 0.0
        rewards = dict.fromkeys(self.possible_agents, common)
        rewards |= {numbers[agent]: reward for agent, reward in turn.rewards.items() if agent in numbers}
        cut_off = [agent for agent in turn.cut_off if over and agent in seating.numbers]
        truncated = {numbers[agent] for agent in cut_off}
        ended = list(seating.numbers) if over and not self._roster.turn_based else cut_off
        seen, infos = self._observe(turn, ended, numbers)
        self.rewards, self.infos = turn.rewards, infos
        terminations = {seat: over and seat not in truncated for seat in self.possible_agents}
        truncations = {seat: seat in truncated for seat in self.possible_agents}
        self.agents = [] if over else self.agents
        return seen, rewards, terminations, truncations, infos

    def show(self, turn: Turn, is_first: bool) -> tuple[np.ndarray, np.ndarray]:
        """The seats' observations and masks for a `turn` of the environment, which somebody else steps."""
        if is_first:
            self._seating.update([], self._spaces_of)
        self._seating.update(turn.present, self._spaces_of)
        return np.stack(list(self._observe(turn, [], {})[0].values())), self._legal[:, self.options]

    def translate(self, actions: Any) -> dict[Hashable, Any]:
        """From an action for each seat to those of the environment's own agents."""
        return self._seating.read(self._joint(actions), self._acting)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _joint(self, actions: dict[int, Any]) -> np.ndarray:
        """(rows, slots, K + C), as `Seating` reads them."""
        given = np.reshape([actions[seat] for seat in self.possible_agents], (len(self._legal), -1))
        if self._controls:
            scores = np.zeros(self._legal.shape)
            if self._scored:
                scores[:, self.options] = given[:, self._controls :]
            controls = np.arctanh(given[:, : self._controls].astype(float).clip(-1 + 1e-9, 1 - 1e-9))
        else:
            scores, controls = np.arange(self._legal.shape[-1]) == given[..., None], given[:, :0]
        choices = np.where(self._legal, scores, -np.inf).argmax(-1)
        spec = self._roster.spec
        joint = np.zeros((len(spec.teams), spec.agents, spec.features.action_size))
        joint[self._places] = np.concatenate([choices, controls], 1)
        return joint

    def _observe(self, turn: Turn, ended: list[Hashable], numbers: dict[Hashable, int]) -> tuple[dict, dict]:
        seating, seen = self._seating, self._driver.look(ended) | turn.seen
        self._acting, self._legal = list(turn.seen), np.zeros((len(self.possible_agents), *self.options.shape), bool)
        if self._box:
            each = self._nothing.copy()
        else:
            view = self._roster.spec.blank(1)
            seating.write(view, 0, seen, turn.infos)
            each = self._flat(view)[self._places]
        for agent, value in seen.items():
            seat, member = seating.numbers[agent], seating.spaces[agent]
            try:
                if self._box:
                    each[seat] = np.reshape(member.bare(value), self._box.shape)
                if agent in turn.seen:
                    member.write_mask(self._legal[seat], value, turn.infos.get(agent) or {})
            except MISFIT as error:
                raise misfit(agent, member, error) from error
        self._legal[..., 0] |= ~self._legal.any(-1)
        infos: dict[int, dict] = {seat: {} for seat in self.possible_agents}
        for agent, seat in numbers.items():
            infos[seat] = {**(turn.infos.get(agent) or {}), "agent": agent}
        for seat, mask in enumerate(self._legal[:, self.options].astype(np.int8)):
            infos[seat]["action_mask"] = mask
        return dict(enumerate(each)), infos

    def observations(self, view: View[np.ndarray]) -> np.ndarray:
        """(B, N, features): what this environment would show the agents of a batch, flattened. Not for images."""
        return view.own if self._box else self._flat(view)

    def _flat(self, view: View[np.ndarray]) -> np.ndarray:
        """(B, N, features), ending in a one-hot of the seat if it is taken."""
        pictures = view.pictures / 255 if view.pictures.dtype == np.uint8 else view.pictures
        parts = [part.reshape(*view.alive.shape, -1) for part in (view.own, pictures, view.entities, view.entity_mask)]
        seats = np.tile(self._seat_codes, (len(view.alive) // len(self._seat_codes), 1, 1))
        return np.concatenate([*parts, seats * view.alive[..., None]], 2, dtype=np.float32)
