"""The `pettingtimat` command."""

import os
import sys
from collections.abc import Sequence

from ..wrappers.errors import UsageError
from .arguments import parse


def main(argv: Sequence[str] | None = None) -> int:
    try:
        command, options = parse(argv)
        from . import commands  # loads torch, which --help and a mistyped flag shouldn't wait for

        sys.path.append(os.curdir)  # so that `my_envs:make` finds the user's own file
        getattr(commands, f"run_{command}")(options)
    except (UsageError, OSError, FloatingPointError) as error:
        print(f"pettingtimat: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("pettingtimat: interrupted", file=sys.stderr)
        return 130
    return 0
