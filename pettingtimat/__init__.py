"""TIMAT team policies for PettingZoo environments and SMAC."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .wrappers.registry import register_smac

if TYPE_CHECKING:
    from .collecting.collect import collect
    from .data.own_episodes import write_dataset
    from .loading import load
    from .policy import MAPPO, MAT, TIMAT
    from .train.evaluate import evaluate
    from .train.happo import HAPPO
    from .train.offline import Offline
    from .wrappers.bridges.sb3 import vec_env
    from .wrappers.bridges.team_env import TeamEnv
    from .wrappers.errors import EnvError, UsageError
    from .wrappers.names import make

__all__ = [
    "HAPPO", "MAPPO", "MAT", "TIMAT", "EnvError", "Offline", "TeamEnv", "UsageError", "collect", "evaluate", "load",
    "make", "vec_env", "write_dataset",
]  # fmt: skip

# Imported on first use, so that the wrappers and `--help` don't wait for torch.
_HOMES = {
    "HAPPO": ".train.happo",
    "MAPPO": ".policy",
    "MAT": ".policy",
    "TIMAT": ".policy",
    "Offline": ".train.offline",
    "EnvError": ".wrappers.errors",
    "UsageError": ".wrappers.errors",
    "collect": ".collecting.collect",
    "write_dataset": ".data.own_episodes",
    "evaluate": ".train.evaluate",
    "load": ".loading",
    "make": ".wrappers.names",
    "TeamEnv": ".wrappers.bridges.team_env",
    "vec_env": ".wrappers.bridges.sb3",
}

register_smac()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
