"""Finding an agent's spaces from its id and its observation, where there is no environment to ask."""

from collections.abc import Hashable, Mapping
from typing import Any

from .errors import UsageError
from .roster import Roster
from .spaces.agent import MISFIT, AgentSpaces
from .teams import stem


def recognised(
    roster: Roster, agent: Hashable, seen: Any, info: Mapping, known: AgentSpaces | None
) -> AgentSpaces | None:
    """The `known` spaces, or a member's, resized to the entities in `seen`. None if `seen` is nobody's."""
    own = known or roster.members.get(agent) or roster.members.get(str(agent))
    if own is not None:
        try:
            return own.resized(seen)
        except MISFIT:
            return own  # writing it says what is wrong
    kin = [spaces for member, spaces in roster.members.items() if stem(member) == stem(agent)]
    for candidates in (kin, roster.members.values()):
        fitting = [spaces for each in dict.fromkeys(candidates) if (spaces := _fitted(each, seen, info))]
        if any(spaces.action != fitting[0].action for spaces in fitting):
            raise UsageError(
                f"{agent!r} is new, and its observation fits agents with different actions: "
                f"name it like one of {', '.join(map(str, roster.members))}, or give bind() the environment"
            )
        if fitting:
            return fitting[0]
    return None


def no_agent_error(roster: Roster, key: Hashable) -> UsageError:
    example, spaces = next(iter(roster.members.items()))
    return UsageError(
        f"the value under {key!r} is no observation that this policy knows: "
        f"give a dict by agent, such as {example!r}, whose space is {spaces.observation}"
    )


def _fitted(spaces: AgentSpaces, seen: Any, info: Mapping) -> AgentSpaces | None:
    try:
        spaces = spaces.resized(seen)
        spec = Roster({0: spaces}).spec
        spaces.write(spec.blank(1), (0, 0), spec.features.choices, seen, info)
    except MISFIT:
        return None
    return spaces
