"""The errors that users see."""

import signal
from collections.abc import Iterable
from difflib import get_close_matches

# What comes of reading a description that is not as we write it.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError, AssertionError)
IN_ENVIRONMENT = "This was raised inside the environment."  # a note on its own exceptions


class UsageError(ValueError):
    """A wrong name, path, setting or environment. The message is one line: the cause and what would work."""


class EnvError(RuntimeError):
    """An environment hung or exited, or failed in a worker process."""


class Terminated(SystemExit):
    """A signal asked the process to end. Its status is the one that a shell would report."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal = signal.Signals(number)


def unknown(kind: str, name: str, known: Iterable[str], advice: str = "") -> UsageError:
    """The error for a name that is not among `known`, with the nearest names or else all of them."""
    choices = sorted(known)
    by_last_part = [choice for choice in choices if name and choice.lower().partition("/")[2].startswith(name.lower())]
    nearest = by_last_part[:3] or get_close_matches(name, choices, n=3)
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else f"choose from {', '.join(choices)}."
    return UsageError(f"unknown {kind} {name!r}: {hint} {advice}".strip())


def refuse_newer(path: object, version: int, newest: int) -> None:
    if version > newest:
        raise UsageError(f"{path} has format {version}, and this release reads up to {newest}: upgrade pettingtimat")
