"""Who has which seat in one environment just now: PettingZoo's dicts to padded arrays, and back."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .contract import View
from .driver import at_step
from .errors import UsageError
from .roster import Roster, Seat, largest
from .spaces.agent import MISFIT, AgentSpaces
from .teams import EACH


class Seating:
    """An agent takes its own seat if it has one, and else a vacant one. Only if it `grows` are seats added."""

    def __init__(self, roster: Roster, grows: bool = False) -> None:
        self.roster, self.grows = roster, grows
        self.numbers: dict[Hashable, int] = {}
        self.spaces: dict[Hashable, AgentSpaces] = {}

    def seat(self, agent: Hashable) -> Seat:
        return self.roster.seats[self.numbers[agent]]

    def update(self, present: Collection[Hashable], spaces_of: Callable[[Hashable], AgentSpaces]) -> list[Seat]:
        """Seat exactly the agents that are `present`. Returns the seats that others have left."""
        staying = set(present)
        if staying == self.numbers.keys():
            return []
        gone = [agent for agent in self.numbers if agent not in staying]
        vacated = [self.seat(agent) for agent in gone]
        for agent in gone:
            del self.numbers[agent], self.spaces[agent]
        taken = set(self.numbers.values())
        newcomers = [agent for agent in present if agent not in self.numbers]
        for agent in sorted(newcomers, key=lambda agent: self._home(agent) is None):
            spaces, number = spaces_of(agent), self._home(agent)
            if spaces is not self.roster.members.get(agent):
                self._make_room(agent, spaces)
            if number is None or number in taken:
                number = self._vacancy(agent, spaces, taken)
            self.numbers[agent], self.spaces[agent] = number, spaces
            taken.add(number)
        return vacated

    def _home(self, agent: Hashable) -> int | None:
        homes = self.roster.homes
        return homes[agent] if agent in homes else homes.get(str(agent))  # a checkpoint keeps ids as text

    def _vacancy(self, agent: Hashable, spaces: AgentSpaces, taken: set[int]) -> int:
        roster, team = self.roster, self.roster.team_of(agent)
        owners = {number: roster.members[owner] for owner, number in roster.homes.items()}
        free = [
            number
            for number, seat in enumerate(roster.seats)
            if number not in taken and (seat.team == team or roster.teams == EACH)
        ]
        # A seat carries a role, which means most to the kind of agent that was trained in it.
        alike = [number for number in free if owners.get(number, spaces).features == spaces.features]
        if alike or (free and not self.grows):
            return (alike or free)[0]
        if self.grows:
            return roster.add_seat(team)
        raise UsageError(
            f"{agent!r} finds all {len(roster.seats)} places taken, which is more than random play led us to expect: "
            "set the environment's max_num_agents, or list its possible_agents"
        )

    def _make_room(self, agent: Hashable, spaces: AgentSpaces) -> None:
        spec = self.roster.spec
        if self.grows:
            entities, actions = max(spec.entities, spaces.entities), max(spec.actions, spaces.actions.widest)
            self.roster.spec = spec = replace(spec, entities=entities, actions=actions)
        sizes = spaces.features
        if spaces.aims:  # targets need no weights of their own
            sizes = replace(sizes, plain_actions=0)
        too_many = spaces.entities > spec.entities or spaces.actions.widest > spec.actions or spaces.aims > spec.aims
        if too_many or largest([spec.features, sizes]) != spec.features:
            raise UsageError(
                f"{agent!r} has larger spaces ({spaces.observation}, {spaces.action}) than the policy was built for: "
                "list it in the environment's possible_agents, and train a new policy"
            )

    def write(self, view: View[np.ndarray], first_row: int, observations: Mapping, infos: Mapping) -> None:
        """Fill this environment's rows of a blank view. The agents in `observations` are those that act."""
        features = self.roster.spec.features
        for agent, seen in observations.items():
            number, spaces = self.numbers[agent], self.spaces[agent]
            row, slot, _ = self.roster.seats[number]
            place = first_row + row, slot
            try:
                spaces.write(view, place, features.choices, seen, infos.get(agent) or {})
            except MISFIT as error:
                raise misfit(agent, spaces, error) from error
            view.role[place] = row if features.entity else number

    def check(self, view: View[np.ndarray], rows: slice, steps: int) -> None:
        """Raise if this environment's `rows` hold what no network can take, after `steps` of an episode."""
        view = View(*(part[rows] for part in view))
        for agent in () if is_sound(view) else self.numbers:
            row, slot, _ = self.seat(agent)
            if not is_sound(View(*(part[row, slot][None, None] for part in view))):
                raise UsageError(
                    f"the environment gave {agent!r} an observation with NaN or infinity {at_step(steps)}"
                    + f", or an 'action_entity' that is not -1 or a row below {view.entities.shape[2]}"
                    * self.spaces[agent].aims
                )

    def read(self, actions: np.ndarray, agents: Collection[Hashable]) -> dict[Hashable, Any]:
        """This environment's rows of actions, as the dict that `step` takes."""
        choices, chosen = self.roster.spec.features.choices, {}
        for agent in agents:
            action = actions[self.seat(agent)[:2]]
            chosen[agent] = self.spaces[agent].actions.read(action[:choices], action[choices:])
        return chosen


def is_sound(view: View[np.ndarray]) -> bool:
    aims = view.action_entity
    if aims.size and not (aims.min() >= -1 and aims.max() < view.entities.shape[2]):
        return False
    return all_finite((view.own, view.entities, view.pictures))


def all_finite(arrays: Iterable[np.ndarray]) -> bool:
    return all(np.isfinite(part).all() for part in arrays if part.size and part.dtype != np.uint8)


def misfit(agent: Hashable, spaces: AgentSpaces, error: Exception) -> UsageError:
    cause = f"it has no key {error}" if isinstance(error, KeyError) else str(error)
    return UsageError(
        f"the observation or action mask of {agent!r} does not fit its declared space: {cause}. "
        f"Make them agree with {spaces.observation} and {spaces.action}"
    )
