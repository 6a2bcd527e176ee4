"""What a resumed run may change, and what it must keep."""

import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..wrappers.errors import UsageError
from .folder import RunFolder

_SUBJECT = ("env", "env_arg", "files")
_SPLIT = ("seed", "held_out", "best")  # offline, these decide which episodes were never trained on


def check_settings(folder: RunFolder, identity: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """It keeps its subject and its network."""
    if not (saved := folder.saved_settings):
        return
    identity = {**identity, **{name: settings[name] for name in _SPLIT if "files" in saved and name in settings}}
    identity["teams"] = settings.get("teams")
    for name in (*_SUBJECT, *identity):
        if saved.get(name) != identity.get(name):
            raise conflict(folder, f"has {name} = {saved.get(name)!r}, not {identity.get(name)!r}")


def check_checkpoint(folder: RunFolder, live: Mapping[str, Tensor], marks: Mapping[str, Any]) -> None:
    """`marks` tell the agents and the files' contents, which no setting does."""
    if folder.checkpoint is None:
        return
    tensors, counters = folder.checkpoint
    if {name: tensor.shape for name, tensor in live.items()} != {name: t.shape for name, t in tensors.items()}:
        raise conflict(folder, "trained another network")
    for name, mark in marks.items():
        if counters.get(name) != mark:
            raise conflict(folder, f"had other {name}")


def report_changes(saved: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    for name, value in settings.items() if saved else ():
        if saved.get(name) != value:
            print(f"resuming with {name} = {value!r} in place of {saved.get(name)!r}", file=sys.stderr)


def conflict(folder: RunFolder, what: str) -> UsageError:
    return UsageError(f"the run in {folder.path} {what}: resume it as it was, or {folder.way_out}")
