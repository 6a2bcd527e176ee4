"""Rows without padding, in consecutive groups: a team's living agents, or the entities that an agent sees."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .kernel import numbers, tight_kernel


class Groups(NamedTuple):
    bounds: np.ndarray  # (groups + 1,) group g has the rows from bounds[g] up to bounds[g + 1]

    @property
    def sizes(self) -> np.ndarray:
        return self.bounds[1:] - self.bounds[:-1]

    def mean(self, rows: Tensor, floor: float = -np.inf) -> Tensor:
        """(rows, D) -> (groups, D), after raising each value to at least `floor`. An empty group's is zero."""
        if not rows.is_cpu:
            return self.mean_by_torch(rows, floor)
        return _Mean.apply(rows, self.bounds, floor) if rows.requires_grad else _mean(rows, self.bounds, floor)

    def mean_by_torch(self, rows: Tensor, floor: float) -> Tensor:
        """It suits a GPU. On a CPU its passes over the rows take a quarter of an update."""
        each, starts = (
            torch.arange(len(rows), device=rows.device),
            torch.as_tensor(self.bounds[:-1], device=rows.device),
        )
        return F.embedding_bag(each, rows.float().clamp(min=floor), starts)

    def spread(self, values: Tensor) -> Tensor:
        """(groups, D) -> (rows, D): each row gets its group's."""
        return values[np.arange(len(values)).repeat(self.sizes)]


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, bounds: np.ndarray, floor: float) -> Tensor:
        context.save_for_backward(rows)
        context.bounds, context.floor = bounds, floor
        return _mean(rows, bounds, floor)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        rows = numbers(context.saved_tensors[0])
        _backward(rows, context.bounds, context.floor, numbers(gradient), to_rows := np.empty_like(rows))
        return torch.from_numpy(to_rows), None, None


def _mean(rows: Tensor, bounds: np.ndarray, floor: float) -> Tensor:
    _forward(numbers(rows), bounds, floor, means := np.zeros((len(bounds) - 1, rows.shape[1]), np.float32))
    return torch.from_numpy(means)


@tight_kernel
def _forward(rows: np.ndarray, bounds: np.ndarray, floor: float, means: np.ndarray) -> None:
    least = np.float32(floor)
    for group in range(len(means)):
        mean, share = means[group], np.float32(1 / max(bounds[group + 1] - bounds[group], 1))
        for row in rows[bounds[group] : bounds[group + 1]]:
            for column in range(len(row)):
                mean[column] += share * (least if row[column] < least else row[column])


@tight_kernel
def _backward(rows: np.ndarray, bounds: np.ndarray, floor: float, gradient: np.ndarray, to_rows: np.ndarray) -> None:
    least = np.float32(floor)
    for group in range(len(gradient)):
        to_mean, share = gradient[group], np.float32(1 / max(bounds[group + 1] - bounds[group], 1))
        for number in range(bounds[group], bounds[group + 1]):
            row, to_row = rows[number], to_rows[number]
            for column in range(len(row)):
                to_row[column] = to_mean[column] * (share if row[column] > least else np.float32(0))
