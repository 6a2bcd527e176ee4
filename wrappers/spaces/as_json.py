"""The agents' spaces as plain JSON data, so that a checkpoint can play without its environment."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from ..contract import Features
from ..limits import MAX_VALUES, refuse_over
from ..roster import Roster
from .agent import AgentSpaces


def _bound(values: np.ndarray) -> Any:
    return values.flat[0].item() if values.size and (values == values.flat[0]).all() else values.tolist()


def _describe(space: spaces.Space) -> dict[str, Any]:
    match space:
        case spaces.Box():
            bounds = {"low": _bound(space.low), "high": _bound(space.high)}
            return {"kind": "box", "shape": space.shape, "dtype": str(space.dtype), **bounds}
        case spaces.Discrete():
            return {"kind": "discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            dtype = {"dtype": str(space.dtype)}
            return {"kind": "multi_discrete", "n": space.nvec.tolist(), "start": space.start.tolist(), **dtype}
        case spaces.MultiBinary():
            return {"kind": "multi_binary", "shape": space.shape}
        case spaces.Tuple():
            return {"kind": "tuple", "parts": [_describe(part) for part in space.spaces]}
        case spaces.Dict():
            return {"kind": "dict", "parts": [[key, _describe(part)] for key, part in space.spaces.items()]}
    raise TypeError(f"{space} has no description")


def _rebuild(data: dict[str, Any]) -> spaces.Space:
    match data["kind"]:
        case "box":
            low, high = (np.full(data["shape"], data[end], data["dtype"]) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=data["dtype"])
        case "discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "multi_discrete":
            return spaces.MultiDiscrete(data["n"], data["dtype"], start=data["start"])
        case "multi_binary":
            return spaces.MultiBinary(data["shape"])
        case "tuple":
            return spaces.Tuple(map(_rebuild, data["parts"]))
        case "dict":
            return spaces.Dict([(key, _rebuild(part)) for key, part in data["parts"]])
    raise ValueError(f"unknown kind of space {data['kind']!r}")


def _refuse_large(pairs: list[list[dict[str, Any]]]) -> None:
    """A few bytes can describe a space whose bounds would fill the memory."""

    def size(data: dict[str, Any]) -> int:
        if "parts" in data:
            return sum(size(part[1] if data["kind"] == "dict" else part) for part in data["parts"])
        return abs(math.prod(map(int, data.get("shape", ()))))

    refuse_over(MAX_VALUES, sum(size(space) for pair in pairs for space in pair), "values in the agents' spaces")


def describe_roster(roster: Roster) -> dict[str, Any]:
    """Agent ids become text, and spaces that several agents share are listed once."""
    distinct: list[list[dict[str, Any]]] = []
    agents = []
    for agent, member in roster.members.items():
        pair = [_describe(member.observation), _describe(member.action)]
        if pair not in distinct:
            distinct.append(pair)
        agents.append([str(agent), distinct.index(pair)])
    _refuse_large(distinct)
    room = None if roster.listed else [roster.room[team] for team in sorted(roster.room)]
    return {"spaces": distinct, "agents": agents, "teams": roster.teams, "turn_based": roster.turn_based, "room": room}


def rebuild_roster(data: dict[str, Any], features: Features) -> Roster:
    _refuse_large(data["spaces"])
    distinct = [AgentSpaces(*map(_rebuild, pair)) for pair in data["spaces"]]
    members = {agent: distinct[index] for agent, index in data["agents"]}
    roster = Roster(members, data["teams"], turn_based=data["turn_based"], room=data["room"])
    return roster if roster.listed and roster.spec.features == features else roster.padded(features)
