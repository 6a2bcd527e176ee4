"""Stepping a parallel or a turn-based environment, with one kind of result."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from .errors import UsageError
from .watchdog import watched

Env: TypeAlias = ParallelEnv | AECEnv  # the AEC ones are turn-based: any other is made parallel
_LARGEST_REWARD = float(np.finfo(np.float32).max)


class Turn(NamedTuple):
    """What a reset or a step led to. Observations are the environment's own objects, good until its next step."""

    present: list[Hashable]  # the environment's `agents`
    playing: list[Hashable]  # those that are neither terminated nor truncated; with none, the episode is over
    seen: dict[Hashable, Any]  # the observations of those that act next
    infos: Mapping
    rewards: dict[Hashable, float]
    cut_off: list[Hashable]  # those whose episode was stopped, though it could have gone on


class Driver:
    def __init__(self, env: Env) -> None:
        self.env, self.turn_based = env, is_turn_based(env)
        self._listed = set(listed_agents(env))
        self._inner = env.unwrapped if isinstance(env.unwrapped, Env) and env.unwrapped is not env else None
        self.observations: Mapping = {}
        self.steps = 0  # in this episode

    @watched
    def reset(self, seed: int | None, options: dict | None = None) -> Turn:
        self.steps = 0
        if self.turn_based:
            # PettingZoo notes whose turn follows a finished agent's, and a reset before then would leave that note.
            vars(self.env.unwrapped).pop("_skip_agent_selection", None)
        seed = seed and seed % 2**31  # OpenSpiel, behind Hanabi, takes nothing larger
        first = self.env.reset(seed=seed, options=options) if options else self.env.reset(seed=seed)
        if not len(getattr(self.env, "agents", ())):
            raise UsageError("the environment has no agents after reset(): set self.agents to a list of them there")
        if self.turn_based:
            return self._next_turn({})
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[0], Mapping)):
            raise UsageError(
                f"reset() must return (observations, infos), two dicts by agent, not a {type(first).__name__}"
            )
        self.observations, agents = first[0], list(self.env.agents)
        return Turn(agents, agents, self._seen(agents), first[1] or {}, {}, [])

    @watched
    def step(self, actions: dict[Hashable, Any]) -> Turn:
        env, self.steps = self.env, self.steps + 1
        if self.turn_based:
            env.step(actions[env.agent_selection])
            return self._next_turn(self._numbers(env.rewards, env.agents))
        before = list(env.agents)
        result = env.step(actions)
        if not (isinstance(result, tuple) and len(result) == 5 and all(hasattr(part, "get") for part in result[:4])):
            raise UsageError("step() must return five dicts: observations, rewards, terminations, truncations, infos")
        self.observations, rewards, terminations, truncations, infos = result
        present = list(env.agents)
        playing = [agent for agent in present if not (terminations.get(agent) or truncations.get(agent))]
        if not len(getattr(self._inner, "agents", playing)):  # SuperSuit's black_death_v3 hides the end
            playing = []
        cut_off = _cut_off(before, terminations, truncations, infos or {})
        seen = self._seen(present) if playing else {}
        return Turn(present, playing, seen, infos or {}, self._numbers(rewards, before + present), cut_off)

    def look(self, agents: list[Hashable]) -> dict[Hashable, Any]:
        """The latest observations of those `agents` that have one, whether they act next or not."""
        kept = {agent: self.observations[agent] for agent in agents if agent in self.observations}
        others = [agent for agent in agents if self.turn_based and agent not in kept and agent in self.env.agents]
        return kept | {agent: self.env.observe(agent) for agent in others}

    def _seen(self, agents: list[Hashable]) -> dict[Hashable, Any]:
        try:
            return {agent: self.observations[agent] for agent in agents}
        except KeyError as error:
            raise UsageError(
                f"{error} is in env.agents but has no observation: give it one, or take it out of env.agents"
            ) from error

    def _numbers(self, rewards: Mapping, present: list[Hashable]) -> dict[Hashable, float]:
        """Without keys that name no agent."""
        try:
            numbers = {
                agent: float(np.asarray(reward).item())
                for agent, reward in rewards.items()
                if agent in self._listed or agent in present
            }
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"each agent's reward must be one number, but the environment gave {dict(rewards)}"
            ) from error
        for agent, reward in numbers.items():
            if not abs(reward) < _LARGEST_REWARD:
                raise UsageError(
                    f"the environment gave {agent!r} a reward of {reward} {at_step(self.steps)}, "
                    "which is not finite in float32"
                )
        return numbers

    def _next_turn(self, rewards: dict[Hashable, float]) -> Turn:
        env = self.env
        infos = dict(env.infos)
        cut_off = _cut_off(env.agents, env.terminations, env.truncations, infos)
        self.observations = {agent: env.observe(agent) for agent in cut_off}  # they are about to be removed
        passes = 0
        while (playing := unfinished(env)) and env.agent_selection not in playing:
            if env.agent_selection not in env.agents:
                # PettingZoo's generated_agents examples can select a removed agent, and then nobody can move.
                self.observations = {**self.observations, **{agent: env.observe(agent) for agent in playing}}
                return Turn([], [], {}, infos | env.infos, rewards, cut_off + playing)
            if (passes := passes + 1) > 2 * len(infos) + 2:
                raise UsageError(
                    f"{env.agent_selection!r} has finished and stays selected: "
                    "for a finished agent, step() must return self._was_dead_step(action)"
                )
            env.step(None)
        seen = {env.agent_selection: env.observe(env.agent_selection)} if playing else {}
        return Turn(playing, playing, seen, infos | env.infos, rewards, cut_off)


def at_step(steps: int) -> str:
    return f"at step {steps:,} of an episode" if steps else "at step 0 of an episode, on reset"


def unfinished(env: AECEnv) -> list[Hashable]:
    return [agent for agent in env.agents if not (env.terminations[agent] or env.truncations[agent])]


def is_turn_based(env: Env) -> bool:
    return isinstance(env, AECEnv)


def listed_agents(env: Env) -> list[Hashable]:
    agents = getattr(env, "possible_agents", None)
    return [] if agents is None else list(agents)


def layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers, outermost first, and then what they wrap."""
    while hasattr(env, "unwrapped"):
        yield env
        env = None if env is env.unwrapped else vars(env).get("env", vars(env).get("aec_env"))


def _cut_off(agents: list[Hashable], terminations: Mapping, truncations: Mapping, infos: Mapping) -> list[Hashable]:
    """A battle that is lost on time is over. Valued as if it went on, it would pay a team to stall."""
    stopped = (agent for agent in agents if truncations.get(agent) and not terminations.get(agent))
    return [agent for agent in stopped if "battle_won" not in (infos.get(agent) or {})]
