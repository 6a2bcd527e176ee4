"""What only playing shows of an environment: its unlisted agents, its state, and whether its rewards are opposed."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from .contract import Features
from .driver import Driver, Env, Turn, is_turn_based, listed_agents
from .limits import HEADROOM
from .rivalry import ENOUGH_CLASHES, Pair, Rewards, cancelling, nearly_shared, opposed
from .roster import Roster, is_listed, largest, spaces_of
from .seating import misfit
from .spaces.agent import MISFIT, AgentSpaces
from .spaces.state import StateSpace, space_of_state
from .teams import Teams, stem, team_of

ROUNDS = 2000  # about one rollout's worth
_QUICK_ROUNDS = 100  # enough, where every reward is shared
_ALIKE_ROUNDS = 300  # enough, where rewards are nearly shared; rare clashes are still watched for in training
_MOST_SORTS = 64
_SIZES = ("own", "entity", "plain_actions", "choices", "controls")


def random_play(env: Env, seed: int = 0) -> Iterator[tuple[Turn, dict[Hashable, AgentSpaces], bool]]:
    """Endless turns of random legal play, each with its agents' spaces and whether it starts an episode."""
    driver, rng = Driver(env), np.random.default_rng(seed)
    spaces: dict[Hashable, AgentSpaces] = {}
    listed = is_listed(env)
    for episode in count():
        turn, starts = driver.reset(None if episode else seed), True
        spaces = spaces if listed else {}
        while True:
            spaces |= {agent: spaces_of(env, agent) for agent in turn.present if agent not in spaces}
            yield turn, spaces, starts
            if not turn.playing:
                break
            actions = {}
            for agent, seen in turn.seen.items():
                try:
                    mask = spaces[agent].mask(seen, turn.infos.get(agent) or {})
                    actions[agent] = spaces[agent].actions.random(mask, rng)
                except MISFIT as error:
                    raise misfit(agent, spaces[agent], error) from error
            turn, starts = driver.step(actions), False


@dataclass
class Findings:
    """By default, those of an environment that is known without playing it."""

    state: Any = None  # its space
    state_fault: str | None = None  # why a state that seems to exist is not used
    masks_in_infos: bool = False
    time_limit: int | None = None  # an agent's actions in every episode, if all were cut off at one
    shared_reward: bool = True  # all agents are always paid the same
    rivals: list[Pair] = field(default_factory=list)
    members: dict[Hashable, AgentSpaces] = field(default_factory=dict)
    kinds: set[AgentSpaces] = field(default_factory=set)  # one id may change its spaces
    crowds: set[frozenset] = field(default_factory=set)  # agents that were in play together

    def roster(self, env: Env, teams: Teams | None) -> Roster:
        """For an environment without `possible_agents`."""
        words = teams if isinstance(teams, list) else []
        most: Counter[int] = Counter()
        for crowd in self.crowds:
            most |= Counter(team_of(agent, words) for agent in crowd)
        stated = getattr(env, "max_num_agents", 0)
        room = [most[team] and (stated or HEADROOM * most[team]) for team in range(max(len(words), 1))]
        members = dict(sorted(self.members.items(), key=lambda item: (len(str(item[0])), str(item[0]))))
        if len(members) > sum(room):  # too many for a seat each, so one of each sort stands for the others
            sorts = {(stem(agent), spaces.features): agent for agent, spaces in reversed(members.items())}
            members = {agent: members[agent] for agent in list(sorts.values())[:_MOST_SORTS]}
        roster = Roster(members, teams, turn_based=is_turn_based(env), room=room)
        each = [kind.features for kind in self.kinds]
        sizes = {name: _roomy(getattr(one, name) for one in each) for name in _SIZES}
        entities = _roomy(kind.entities for kind in self.kinds)
        actions = _roomy(kind.actions.widest for kind in self.kinds)
        return roster.padded(Features(**sizes, picture=largest(each).picture), entities, actions)


def _roomy(sizes: Iterable[int]) -> int:
    """A size that has varied may vary further."""
    distinct = set(sizes)
    return max(distinct) * (HEADROOM if len(distinct) > 1 else 1)


def survey(env: Env) -> Findings:
    """Play at random, from a fixed seed, for up to `ROUNDS` actions of each agent; or longer, on a hint of rivalry."""
    found, listed = Findings(), listed_agents(env) if is_listed(env) else []
    episodes: list[list[Rewards]] = []
    # Players who take turns are seldom paid in the same step, unless one has beaten the other.
    clashes = 2 if is_turn_based(env) else ENOUGH_CLASHES
    ends: set[int | None] = set()
    rounds, budget, shared, paid = 0.0, ROUNDS, True, len(listed) == 1
    for turn, spaces, starts in random_play(env):
        if starts:
            episodes.append([])
        else:
            episodes[-1].append(turn.rewards)
        is_new = rounds < _QUICK_ROUNDS or frozenset(turn.present) not in found.crowds
        if turn.cut_off or (turn.playing and is_new):  # the moments at which training reads the state
            _note_state(found, env, first=starts and len(episodes) == 1)
        _note_agents(found, turn, spaces)
        if not turn.playing:
            turns = len(turn.cut_off) if is_turn_based(env) else 1
            ends.add(math.ceil(len(episodes[-1]) / turns) if turn.cut_off else None)
        rounds += len(turn.seen) / max(len(turn.present), 1)
        shared, paid = shared and len(set(turn.rewards.values())) < 2, paid or any(turn.rewards.values())
        # Opponents may share a cost for each step, and differ only at the end.
        if listed and shared and paid and rounds >= _QUICK_ROUNDS * (1 if len(episodes) > 2 else 3):
            break
        if listed and not turn.playing and _ALIKE_ROUNDS <= rounds < 2 * _ALIKE_ROUNDS and nearly_shared(episodes):
            break
        if rounds >= budget:
            steps = [rewards for episode in episodes for rewards in episode]
            if budget >= 5 * ROUNDS or cancelling(steps, clashes) or not cancelling(steps, 1):
                break
            budget += ROUNDS
    found.rivals, found.time_limit = opposed(episodes, clashes), ends.pop() if len(ends) == 1 else None
    found.shared_reward = shared and paid
    return found


def _note_agents(found: Findings, turn: Turn, spaces: dict[Hashable, AgentSpaces]) -> None:
    found.crowds.add(frozenset(turn.present))
    for agent in turn.present:
        found.members[agent] = spaces[agent]
        found.kinds.add(spaces[agent])
    for agent, seen in turn.seen.items():
        if spaces[agent].mask(seen, {}) is None and (turn.infos.get(agent) or {}).get("action_mask") is not None:
            found.masks_in_infos = True


def _note_state(found: Findings, env: Env, first: bool) -> None:
    """The critic does without a state that is missing, fails, or changes its shape."""
    if found.state is None and not first:
        return
    try:
        space = space_of_state(env)
        if first:
            StateSpace(space)
        elif space.shape != found.state.shape:
            raise ValueError(f"its shape changes from {found.state.shape} to {space.shape}")
        found.state = space
    except NotImplementedError:
        found.state = None
    except Exception as error:  # whatever the environment raises
        found.state, found.state_fault = None, str(error) or type(error).__name__
