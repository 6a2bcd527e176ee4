"""The simple spaces inside nested Dicts and Tuples."""

from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

from gymnasium import spaces

from ..errors import UsageError

Path: TypeAlias = tuple[Hashable, ...]
Leaf: TypeAlias = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    """Each simple space, with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from leaves(part, (*path, key))
    elif isinstance(space, Leaf):
        yield path, space
    else:
        raise UsageError(
            f"the space {space!r} is not supported: use Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, "
            "or a Dict or Tuple of them, and pad whatever varies in length"
        )


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def nested(space: spaces.Space, values: Iterator[Any]) -> Any:
    """An element of `space`, from a value for each of its leaves."""
    if isinstance(space, spaces.Dict):
        return {key: nested(part, values) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(part, values) for part in space.spaces)
    return next(values)
