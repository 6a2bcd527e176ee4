"""Files of tensors with a versioned description and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from .atomic import write_atomically
from .wrappers.errors import MALFORMED, UsageError, refuse_newer

FORMAT_VERSION = 1
_KEY = "pettingtimat"
_LONGEST_HEADER = 100_000_000  # as safetensors has it


def write_tensors(path: Path, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    for name, tensor in copies.items():
        if tensor.isnan().any():  # a user's block may have infinities, in a mask
            raise FloatingPointError(f"{name} has NaN, so {path} was not written")
    described = {"format": FORMAT_VERSION, **description}
    metadata = {_KEY: json.dumps(described | {"checksum": _checksum(copies, described)})}
    write_atomically(path, safetensors.torch.save(copies, metadata))


def read_tensors(
    path: Path, advice: str = "give a run folder or its policy.safetensors"
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        # Not `safe_open`: it opens the path twice, and a trainer may replace the file in between.
        with path.open("rb") as file:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER)))
            description = json.loads(header["__metadata__"][_KEY])
            refuse_newer(path, int(description["format"]), FORMAT_VERSION)
            file.seek(0)
            tensors = safetensors.torch.load(file.read())
    except UsageError:
        raise
    except (safetensors.SafetensorError, *MALFORMED) as error:
        raise UsageError(f"{path} is not a pettingtimat checkpoint, or is damaged: {advice}") from error
    if description.pop("checksum", None) != _checksum(tensors, description):
        raise UsageError(f"{path} is damaged, or was edited after it was saved: copy it again, or {advice}")
    return tensors, description


def _checksum(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> int:
    total = zlib.crc32(json.dumps(description).encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(json.dumps([name, tensor.shape, tensor.is_floating_point()]).encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().tobytes(), total)
    return total
