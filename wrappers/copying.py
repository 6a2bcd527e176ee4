"""Copies of a user's environment that behave as it does."""

import copy
import gc
import inspect
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gymnasium.utils import EzPickle

from .driver import Env

_PLAIN = bool | int | float | str


def copier(env: Env) -> Callable[[], Env] | None:
    """None if `env` can't be copied, or if a copy's closures would go on reading the original."""
    copied: dict[int, Any] = {}
    try:
        copy.deepcopy(env, copied)
    except (TypeError, RuntimeError, ValueError, AttributeError, copy.Error, pickle.PicklingError):
        return None
    held = gc.get_referents(*copied.get(id(copied), []), vars(env.unwrapped))  # `deepcopy` lists the originals there
    held += gc.get_referents(*(value for value in held if isinstance(value, tuple)))
    for function in filter(inspect.isfunction, held):
        captured = [*gc.get_referents(*function.__closure__ or ()), *(function.__defaults__ or ())]
        if any(id(value) in copied for value in captured):
            return None
    return partial(_copy, env)


def _copy(env: Env) -> Env:
    duplicate = copy.deepcopy(env)
    if isinstance(env.unwrapped, EzPickle):
        _carry_over(env.unwrapped, duplicate.unwrapped, depth=3)
    return duplicate


def _carry_over(original: Any, duplicate: Any, depth: int) -> None:
    """`EzPickle` copies by calling the constructor again, which would lose a change such as `env.max_cycles = 5`."""
    theirs = vars(duplicate)
    for name, value in vars(original).items():
        if name.startswith("_") or name not in theirs:
            continue
        if isinstance(value, _PLAIN) and isinstance(theirs[name], _PLAIN | None):
            theirs[name] = value
        elif depth > 1:
            for pair in _alike(value, theirs[name]):
                _carry_over(*pair, depth - 1)


def _alike(first: Any, second: Any) -> Iterator[tuple[Any, Any]]:
    pairs = (
        zip(first, second, strict=False) if isinstance(first, list) and isinstance(second, list) else [(first, second)]
    )
    for one, other in pairs:
        if one is not other and type(one) is type(other) and isinstance(getattr(one, "__dict__", None), dict):
            yield one, other
