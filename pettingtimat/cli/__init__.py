"""The `pettingtimat` command."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ..wrappers.errors import UsageError
from .arguments import parse


def main(argv: Sequence[str] | None = None) -> int:
    try:
        command, options = parse(argv)
        sys.path.append(os.curdir)  # so that `my_envs:make` finds the user's own file
        # `commands` loads torch, which --help, a mistyped flag and a look at environments shouldn't wait for.
        home = import_module(".inspection" if command in ("envs", "check") else ".commands", __name__)
        return getattr(home, f"run_{command}")(options) or 0
    except (UsageError, OSError, FloatingPointError) as error:
        print(f"pettingtimat: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("pettingtimat: interrupted", file=sys.stderr)
        return 130
