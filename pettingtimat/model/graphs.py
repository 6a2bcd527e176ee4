"""On a GPU the decoder's turns are hundreds of tiny kernels, which a CUDA graph launches in one call."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .turns import Outlook, Readout, Seats, take_turns

# A graph has its own copy of every input, weights included, so it serves any network. Each thread has its own, since
# a replay overwrites the last results. None is dropped, which could free a cuBLAS workspace that others still use.
_GRAPHS: dict[tuple, tuple[list[Tensor], Callable[[], list[Tensor]]]] = {}


def replay_turns(readout: Readout, outlook: Outlook, seats: Seats, entities: int, scored: bool) -> list[Tensor]:
    """`take_turns`, from a graph for each set of shapes. What it returns is good until the next call."""
    spare = (1 << len(readout.tokens).bit_length()) - len(readout.tokens)  # so that a few sizes serve all
    given: Any = readout._replace(tokens=F.pad(readout.tokens, (0, 0, 0, spare))), outlook, seats
    shapes = (None if part is None else part.shape for group in given for part in group)
    key = threading.get_ident(), outlook.own.device, entities, scored, *shapes
    if key not in _GRAPHS:
        kept: Any = [group._make(None if part is None else part.clone() for part in group) for group in given]
        call = partial(take_turns, kept[0], kept[1], kept[2], entities=entities, scored=scored)
        _GRAPHS[key] = _tensors(kept), capture(call, outlook.own.device)
    inputs, replay = _GRAPHS[key]
    torch._foreach_copy_(inputs, _tensors(given))
    return replay()


def capture(call: Callable[[], list[Tensor]], device: torch.device) -> Callable[[], list[Tensor]]:
    """A function that repeats `call` on whatever its tensors then hold."""
    with torch.cuda.device(device):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            call()  # cuBLAS sets itself up at first use, which a graph can't hold
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):  # NCCL has threads of its own
            results = call()

    def replay() -> list[Tensor]:
        graph.replay()
        return results

    return replay


def _tensors(groups: Any) -> list[Tensor]:
    return [part for group in groups for part in group if part is not None]
