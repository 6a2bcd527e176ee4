"""The processes of one `torchrun` job. A process on its own is a job of one rank, and communicates nothing."""

import atexit
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor

from .wrappers.cores import torchrun_number
from .wrappers.errors import UsageError

Value = TypeVar("Value")
_SHARED_ERRORS = (UsageError, OSError, RuntimeError)
_PATIENCE = timedelta(hours=12)  # the others wait while the first evaluates, which takes long in a real game


def count() -> int:
    return torchrun_number("WORLD_SIZE", 1)


def rank() -> int:
    return torchrun_number("RANK", 0)


def share(total: int, what: str) -> int:
    """Each rank's equal part of `total`."""
    if total % count():
        raise UsageError(f"{what} is {total:,}, which {count()} ranks can't share equally: give a multiple of that")
    return total // count()


def averaged(values: Tensor) -> Tensor:
    """The mean over the ranks, in place, and the same to the last bit in each."""
    if _joined():
        distributed.all_reduce(values)
        values /= count()
    return values


def gathered(value: Value) -> list[Value]:
    """Every rank's `value`, in their order."""
    values = [value] * count()
    if _joined():
        distributed.all_gather_object(values, value)
    return values


def from_first(find: Callable[[], Value]) -> Value:
    """What `find` returns in the first rank, which alone calls it. If it fails, it fails in all."""
    if not _joined():
        return find()
    found: list[Any] = [None]
    if rank() == 0:
        try:
            found = [find()]
        except _SHARED_ERRORS as error:
            found = [error]
    distributed.broadcast_object_list(found)
    if isinstance(found[0], _SHARED_ERRORS):
        raise found[0]
    return found[0]


def moments(samples: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """The number, mean and variance of all ranks' (any, features) `samples`."""
    values = torch.from_numpy(samples).double()
    mean = values.sum(0) / max(len(values), 1)
    parts = gathered((len(values), mean.numpy(), (values - mean).square_().sum(0).numpy()))
    number = sum(size for size, _, _ in parts)
    centre = np.sum([size * mean for size, mean, _ in parts], 0) / max(number, 1)
    squares = np.sum([squares + size * (mean - centre) ** 2 for size, mean, squares in parts], 0)
    return number, centre, squares / max(number, 1)


def _joined() -> bool:
    if count() > 1 and not distributed.is_initialized():
        both = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if both else "gloo", timeout=_PATIENCE)
        atexit.register(distributed.destroy_process_group)
    return count() > 1
