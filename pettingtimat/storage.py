"""Files of tensors with a versioned description."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from .atomic import write_atomically
from .wrappers.errors import UsageError, refuse_newer

FORMAT_VERSION = 1
_KEY = "pettingtimat"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
    metadata = {_KEY: json.dumps({"format": FORMAT_VERSION, **description})}
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})[_KEY])
            version = int(description["format"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise UsageError(
            f"{path} is not a pettingtimat checkpoint, or is damaged: give a run folder or its policy.safetensors"
        ) from error
    refuse_newer(path, version, FORMAT_VERSION)
    return tensors, description
