"""The `pettingtimat` command."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from ..wrappers.errors import UsageError
from .arguments import parse

_HOMES = {"envs": ".inspection", "check": ".inspection", "info": ".info"}


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> int | None:
        command, options = parse(argv)
        # `commands` loads torch, which --help, a mistyped flag and a look at environments shouldn't wait for.
        home = import_module(_HOMES.get(command, ".commands"), __name__)
        return getattr(home, f"run_{command}")(options)

    return as_command("pettingtimat", run)


def as_command(name: str, run: Callable[[], int | None]) -> int:
    """The exit status of `run`. A user's mistake is one line, and no traceback."""
    try:
        sys.path.append(os.curdir)  # so that `my_envs:make` finds the user's own file
        return run() or 0
    except (UsageError, OSError, FloatingPointError) as error:
        print(f"{name}: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"{name}: interrupted", file=sys.stderr)
        return 130
