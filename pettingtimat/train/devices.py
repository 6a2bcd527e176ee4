"""The device that a run trains on, and its precision."""

import torch

from .. import ranks
from ..wrappers.errors import UsageError


def device_named(name: str) -> torch.device:
    """Under `torchrun`, plain cuda is the rank's own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = f"cuda:{ranks.local_rank()}" if name == "cuda" and ranks.count() > 1 else name
        device = torch.empty(0, device=chosen).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"torch can't use the device {name!r} on this machine: cpu and auto always work") from error
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def has_fast_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
