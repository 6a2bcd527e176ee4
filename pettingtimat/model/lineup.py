"""Which agents of a stretch get a token, and which tokens each attends to. The dead get none."""

from typing import NamedTuple

import numpy as np

from .attention import Reach
from .frame import Frame, Stretch
from .groups import Groups
from .kernel import kernel


class Lineup(NamedTuple):
    """L tokens for the agents that act, team after team and in their order."""

    sources: np.ndarray  # (L,) each token's place among the frames' agents
    spots: np.ndarray  # (L,) its place among the stretch's T S N
    teams: Groups
    mates: Reach  # its team
    predecessors: Reach

    @classmethod
    def of(cls, frames: Frame, places: np.ndarray, order: np.ndarray) -> "Lineup":
        """Of the frames at `places`."""
        sources, spots, bounds, starts, ends = _line_up(frames.alive, places.ravel(), order)
        each, agents = np.arange(len(spots)), len(order)
        mates, predecessors = Reach(each, starts, ends, agents), Reach(each, starts, each, agents)
        return cls(sources, spots, Groups(bounds), mates, predecessors)

    def with_history(self, stretch: Stretch, context: int) -> tuple[np.ndarray, Reach]:
        """The sources, followed by those of the earlier steps that some agent can reach; and each token's history."""
        places, earlier = np.concatenate([stretch.earlier, stretch.present]), len(stretch.earlier)
        sources, members, starts, ends = _histories(
            stretch.frames.age, places, earlier, self.sources, self.spots, context
        )
        return sources, Reach(members, starts, ends, context)


@kernel
def _line_up(alive: np.ndarray, present: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, ...]:
    agents = len(order)
    sources, spots, starts, ends = np.empty((4, len(present) * agents), np.int64)
    bounds, count = np.zeros(len(present) + 1, np.int64), 0
    for team, place in enumerate(present):
        for agent in order:
            if alive[place, agent]:
                sources[count], spots[count] = place * agents + agent, team * agents + agent
                count += 1
        bounds[team + 1] = count
        for token in range(bounds[team], count):
            starts[token], ends[token] = bounds[team], count
    return sources[:count], spots[:count], bounds, starts[:count], ends[:count]


@kernel
def _histories(
    age: np.ndarray, places: np.ndarray, earlier: int, acting: np.ndarray, spots: np.ndarray, context: int
) -> tuple[np.ndarray, ...]:
    steps, agents = len(places) - earlier, age.shape[1]
    lanes = places.shape[1] * agents
    tokens = np.full(steps * lanes, -1)
    sources, members = np.empty((2, len(spots) + earlier * lanes), np.int64)
    starts, ends = np.empty((2, len(spots)), np.int64)
    for token, spot in enumerate(spots):
        tokens[spot], sources[token] = token, acting[token]
    count, listed = len(spots), 0
    for lane in range(lanes):
        run, agent, first = lane // agents, lane % agents, listed
        if tokens[lane] >= 0:
            for step in range(earlier - min(age[places[earlier, run], agent], earlier), earlier):
                sources[count], members[listed] = places[step, run] * agents + agent, count
                count, listed = count + 1, listed + 1
        for step in range(steps):
            token = tokens[step * lanes + lane]
            if token >= 0:
                back = min(age[places[earlier + step, run], agent], context - 1)
                members[listed], starts[token], ends[token] = token, max(listed - back, first), listed + 1
                listed += 1
    return sources[:count], members[:listed], starts, ends
