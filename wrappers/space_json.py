"""A team's spaces as plain JSON data, so that a checkpoint can play without its environment."""

from typing import Any

import numpy as np
from gymnasium import spaces

from .errors import UsageError
from .spaces import AgentSpaces, TeamSpaces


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
            return {"kind": "multi_discrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.MultiBinary():
            return {"kind": "multi_binary", "shape": space.shape}
        case spaces.Tuple():
            return {"kind": "tuple", "parts": [_describe(part) for part in space.spaces]}
        case spaces.Dict():
            return {"kind": "dict", "parts": [[key, _describe(part)] for key, part in space.spaces.items()]}
    raise UsageError(
        f"observation space {space} is not supported: "
        "use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them"
    )


def _rebuild(data: dict[str, Any]) -> spaces.Space:
    match data["kind"]:
        case "box":
            low, high = (np.full(data["shape"], data[end], data["dtype"]) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=data["dtype"])
        case "discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "multi_discrete":
            return spaces.MultiDiscrete(data["n"], start=data["start"])
        case "multi_binary":
            return spaces.MultiBinary(data["shape"])
        case "tuple":
            return spaces.Tuple(map(_rebuild, data["parts"]))
        case "dict":
            return spaces.Dict([(key, _rebuild(part)) for key, part in data["parts"]])
    raise ValueError(f"unknown kind of space {data['kind']!r}")


def describe_team(team: TeamSpaces) -> dict[str, Any]:
    """Agent ids become text, and spaces that several agents share are listed once."""
    distinct: list[list[dict[str, Any]]] = []
    agents = []
    for agent, member in team.members.items():
        pair = [_describe(member.observation), _describe(member.action)]
        if pair not in distinct:
            distinct.append(pair)
        agents.append([str(agent), distinct.index(pair)])
    return {"spaces": distinct, "agents": agents}


def rebuild_team(data: dict[str, Any]) -> TeamSpaces:
    distinct = [AgentSpaces(*map(_rebuild, pair)) for pair in data["spaces"]]
    return TeamSpaces({agent: distinct[index] for agent, index in data["agents"]})
