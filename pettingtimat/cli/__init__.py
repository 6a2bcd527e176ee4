"""The `pettingtimat` command."""

import faulthandler
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from ..interrupts import stoppable
from ..wrappers.errors import IN_ENVIRONMENT, Terminated, UsageError
from ..wrappers.watchdog import STDERR, watching
from .arguments import parse

_HOMES = {"envs": ".inspection", "check": ".inspection", "info": ".info"}


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> int | None:
        command, options = parse(argv)
        # `commands` loads torch, which --help, a mistyped flag and a look at environments shouldn't wait for.
        home = import_module(_HOMES.get(command, ".commands"), __name__)
        if not faulthandler.is_enabled():  # it shows where an environment has crashed in native code
            faulthandler.enable(STDERR)
        with watching(options.get("env_timeout")):
            return getattr(home, f"run_{command}")(options)

    return as_command("pettingtimat", run)


def as_command(name: str, run: Callable[[], int | None]) -> int:
    """The exit status of `run`. A user's mistake is one line, and an environment's own error has its traceback."""

    def report(text: str, error: BaseException) -> None:
        print(f"{name}: {' '.join(text.split())}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)

    try:
        with stoppable():
            return run() or 0
    except (UsageError, OSError, FloatingPointError, MemoryError) as error:
        if IN_ENVIRONMENT in getattr(error, "__notes__", ()):
            raise
        report(f"error: {str(error) or 'out of memory'}", error)
        return 2
    except KeyboardInterrupt as error:
        report("interrupted", error)
        return 130
    except Terminated as error:
        report(f"stopped by {error.signal.name}", error)
        return 128 + error.signal
