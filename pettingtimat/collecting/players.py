"""Whoever chooses the actions that are recorded."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ..model.actor import Actor
from ..policy import Policy
from ..wrappers.bridges.uniform import UniformEnv
from ..wrappers.contract import EnvBatch, TeamSpec, View
from ..wrappers.driver import Turn
from ..wrappers.errors import UsageError
from ..wrappers.parallel import Table
from ..wrappers.spaces.actions import random_actions
from ..wrappers.spaces.agent import MISFIT

Decide = Callable[[Turn, bool], Mapping[Hashable, Any]]  # is also told whether the episode has just begun


class Player:
    """This one plays at random."""

    def __init__(self, spec: TeamSpec, seed: int) -> None:
        self.spec, self.rng = spec, np.random.default_rng(seed)

    def play(self, view: View[np.ndarray], noise: float) -> np.ndarray:
        """(B, N, K + C) actions, each of which is a random one with the chance `noise`."""
        actions = self._choose(view)
        if noise:
            actions = np.where(self.rng.random((*view.alive.shape, 1)) < noise, self._at_random(view), actions)
        return actions

    def forget(self, left: np.ndarray) -> None:
        """As an `Actor` does."""

    def _choose(self, view: View[np.ndarray]) -> np.ndarray:
        return self._at_random(view)

    def _at_random(self, view: View[np.ndarray]) -> np.ndarray:
        return random_actions(view, self.spec.features.choices, self.rng)


class PolicyPlayer(Player):
    def __init__(self, policy: Policy, envs: EnvBatch, seeds: np.ndarray, deterministic: bool) -> None:
        super().__init__(envs.spec, seeds[0])
        self.actor = Actor(policy, envs.size * len(envs.spec.teams), envs.spec.agents, seeds[1])
        self.deterministic = deterministic

    def play(self, view: View[np.ndarray], noise: float) -> np.ndarray:
        actions = super().play(view, noise)
        if noise:
            self.actor.overrule(view, actions)
        return actions

    def forget(self, left: np.ndarray) -> None:
        self.actor.forget(left)

    def _choose(self, view: View[np.ndarray]) -> np.ndarray:
        return self.actor.act(view, deterministic=self.deterministic).actions


class DictPlayer(Player):
    """Plays one environment from PettingZoo's own dicts."""

    def __init__(self, decide: Decide, table: Table, seed: int) -> None:
        super().__init__(table.roster.spec, seed)
        self.decide, self.table = decide, table

    def _choose(self, view: View[np.ndarray]) -> np.ndarray:
        table, features = self.table, self.spec.features
        given = self.decide(table.turn, table.driver.steps == 0)
        actions = np.zeros((*view.alive.shape, features.action_size), np.float32)
        for agent in table.turn.seen:
            if not isinstance(given, Mapping) or agent not in given:
                raise UsageError(f"the player gave no action for {agent!r}: return a dict with one for each agent")
            space, place = table.seating.spaces[agent].actions, table.seating.seat(agent)[:2]
            refusal = f"the player chose {given[agent]!r} for {agent!r} at step {table.driver.steps}"
            try:
                (choices,), (controls,), (fits,) = space.encode(given[agent], 1)
            except MISFIT as error:
                raise UsageError(f"{refusal}, which is not in {space.space}") from error
            legal = view.action_mask[place].reshape(features.choices, -1)
            if not (fits and legal[np.arange(len(choices)), choices.astype(int)].all()):
                raise UsageError(f"{refusal}, which " + ("its mask forbids" if fits else f"is not in {space.space}"))
            actions[place][: len(choices)] = choices
            actions[place][features.choices : features.choices + len(controls)] = controls
        return actions


def from_callable(player: Any) -> Decide:
    """`player(observations, infos)`. If it has a `reset`, that is called before each episode."""
    owner = getattr(player, "__self__", player)

    def decide(turn: Turn, is_first: bool) -> Mapping[Hashable, Any]:
        if is_first and hasattr(owner, "reset") and not hasattr(owner, "unwrapped"):  # a method of the environment's
            owner.reset()
        return player(turn.seen, turn.infos)

    return decide


class Sb3Model:
    """One that was trained through `vec_env`, on a `TeamEnv`, or on the agents' own spaces."""

    def __init__(self, model: Any, table: Table, deterministic: bool) -> None:
        self.model, self.table, self.deterministic = model, table, deterministic
        self.uniform, self._state = UniformEnv(table.env, table.roster), None
        self._takes_masks = "action_masks" in inspect.signature(model.predict).parameters
        seen, action = self.uniform.observation_space(0), self.uniform.action_space(0)
        seats, theirs = len(self.uniform.possible_agents), (model.observation_space, model.action_space)
        self._is_team = model.observation_space.shape == (seats, *(seen.shape or ()))
        self._is_raw = not (self._is_team or (_same_shape(theirs[0], seen) and theirs[1] == action))
        members = table.roster.members.values()
        if self._is_raw and not all(_same_shape(theirs[0], m.observation) and theirs[1] == m.action for m in members):
            raise UsageError(
                f"the model has the spaces {theirs[0]} and {theirs[1]}, and this environment gives each agent "
                f"{seen} and {action}: collect from the one that it was trained on"
            )

    def __call__(self, turn: Turn, is_first: bool) -> Mapping[Hashable, Any]:
        seen, masks = self.uniform.show(turn, is_first)
        if self._is_raw:
            if is_first:
                self._states: dict[Hashable, Any] = {}
            return {agent: self._own_action(agent, each, masks) for agent, each in turn.seen.items()}
        if self._is_team:
            masks = masks.ravel()
        actions, self._state = self._predict(seen, masks, None if is_first else self._state)
        return self.uniform.translate(np.reshape(actions, (len(seen), -1)))

    def _own_action(self, agent: Hashable, seen: Any, masks: np.ndarray) -> Any:
        mask = masks[self.table.seating.numbers[agent]]
        action, self._states[agent] = self._predict(seen, mask, self._states.get(agent))
        return action

    def _predict(self, seen: Any, masks: np.ndarray, state: Any) -> tuple[Any, Any]:
        extra = {"action_masks": masks} if self._takes_masks else {}
        return self.model.predict(seen, state, deterministic=self.deterministic, **extra)


def _same_shape(theirs: spaces.Space, ours: spaces.Space) -> bool:
    """SB3 moves an image's channels to the front."""
    shape = ours.shape or ()
    return type(theirs) is type(ours) and (theirs.shape or ()) in (shape, (*shape[-1:], *shape[:-1]))
