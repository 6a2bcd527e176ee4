"""TIMAT team policies for PettingZoo environments and SMAC."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .policy import TIMAT, load
    from .train.evaluate import evaluate
    from .train.happo import HAPPO
    from .train.offline import Offline
    from .wrappers.errors import UsageError
    from .wrappers.names import make

__all__ = ["HAPPO", "TIMAT", "Offline", "UsageError", "evaluate", "load", "make"]

# Imported on first use, so that the wrappers and `--help` don't wait for torch.
_HOMES = {
    "HAPPO": ".train.happo",
    "TIMAT": ".policy",
    "Offline": ".train.offline",
    "UsageError": ".wrappers.errors",
    "evaluate": ".train.evaluate",
    "load": ".policy",
    "make": ".wrappers.names",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
