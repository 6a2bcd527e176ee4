"""The error for input that the user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """A wrong name, path, setting or environment. The message is one line: the cause and what would work."""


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
