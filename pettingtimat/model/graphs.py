"""On a GPU the decoder's turns are hundreds of tiny kernels, which a CUDA graph launches in one call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .turns import Outlook, Readout, Seats, take_turns


class TurnTaker:
    """`take_turns`, from a graph for each set of shapes. What it returns is good until the next call."""

    def __init__(self) -> None:
        self._graphs: dict[tuple, tuple[list[Tensor], Callable[[], list[Tensor]]]] = {}

    def __call__(self, readout: Readout, outlook: Outlook, seats: Seats, entities: int, scored: bool) -> list[Tensor]:
        if outlook.own.is_cuda:
            return self.replayed(readout, outlook, seats, entities, scored)
        return take_turns(readout, outlook, seats, entities, scored)

    def replayed(self, readout: Readout, outlook: Outlook, seats: Seats, entities: int, scored: bool) -> list[Tensor]:
        spare = (1 << len(readout.tokens).bit_length()) - len(readout.tokens)  # so that a few sizes serve all
        given: tuple[Any, ...] = readout._replace(tokens=F.pad(readout.tokens, (0, 0, 0, spare))), outlook, seats
        key = entities, scored, *(part.shape for part in _tensors(given))
        if key not in self._graphs:
            kept = [group._make(None if part is None else part.clone() for part in group) for group in given]
            self._graphs[key] = _tensors(kept), capture(partial(take_turns, *kept, entities, scored), outlook.own)
        inputs, replay = self._graphs[key]
        torch._foreach_copy_(inputs, _tensors(given))
        return replay()


def capture(call: Callable[[], list[Tensor]], like: Tensor) -> Callable[[], list[Tensor]]:
    """A function that repeats `call` on whatever its tensors then hold, on the GPU that `like` is on."""
    with torch.cuda.device(like.device):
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
