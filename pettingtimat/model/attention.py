"""Attention in which each query has its own short list of keys, so that nothing is padded or masked."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .distribution import FORBIDDEN
from .kernel import numbers, tight_kernel

_NO_BIAS = np.zeros((0, 0), np.float32)


class Reach(NamedTuple):
    """Query q sees the keys `members[starts[q]:ends[q]]`. A key's lag counts back from the last of them."""

    members: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    longest: int  # no query sees more


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, reach: Reach, heads: int, bias: Tensor | None = None
) -> Tensor:
    """(L, heads width) queries meet the first `width` features of the keys. Each head gives a mix of the values.

    `bias` (longest, heads) is added to the scores, by lag. Seeing nothing gives zeros.
    """
    if not queries.is_cpu:
        return attend_by_torch(queries, keys, values, reach, heads, bias)
    if torch.is_grad_enabled():
        return _Attend.apply(reach, heads, queries, keys, values, bias)
    return _attended(reach, *_arrays(heads, queries, keys, values, bias))[0]


def attend_by_torch(
    queries: Tensor, keys: Tensor, values: Tensor, reach: Reach, heads: int, bias: Tensor | None = None
) -> Tensor:
    """On padded lists, which suits a GPU. On a CPU it is many times slower than the kernels below."""
    places = reach.ends[:, None] - 1 - np.arange(reach.longest)
    seen = torch.as_tensor(places >= reach.starts[:, None], device=keys.device)[:, None]
    chosen = torch.as_tensor(reach.members[places.clip(0)], device=keys.device)
    mask = torch.where(seen, 0.0 if bias is None else bias.T, FORBIDDEN)
    each = queries.float().unflatten(1, (heads, -1))
    chosen_keys, chosen_values = keys[chosen, : each.shape[2]].float(), values[chosen].float()
    with torch.autocast(keys.device.type, enabled=False):
        attended = F.scaled_dot_product_attention(each, chosen_keys, chosen_values, mask)
    return (attended * seen[..., :1]).flatten(1)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, reach: Reach, heads: int, *inputs: Tensor | None) -> Tensor:
        context.save_for_backward(*inputs)
        attended, context.weights = _attended(reach, *_arrays(heads, *inputs))
        context.reach, context.shares_keys = reach, inputs[1] is inputs[2]
        return attended

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weights, reach = context.weights, context.reach
        queries, keys, values, bias = _arrays(weights.shape[1], *context.saved_tensors)
        to_queries, to_keys, to_bias = (np.zeros(part.shape, np.float32) for part in (queries, keys, bias))
        to_values = to_keys if context.shares_keys else np.zeros(values.shape, np.float32)
        _backward(
            queries, keys, values, *reach[:3], weights, numbers(gradient).reshape(*weights.shape[:2], values.shape[1]),
            to_queries, to_keys, to_values, to_bias, np.empty(reach.longest, np.float32),
        )  # fmt: skip
        others = to_keys, None if context.shares_keys else to_values, to_bias if bias.size else None
        slopes = (None if slope is None else torch.from_numpy(slope) for slope in others)
        return None, None, torch.from_numpy(to_queries).flatten(1), *slopes


def _arrays(heads: int, queries: Any, keys: Any, values: Any, bias: Any) -> tuple[np.ndarray, ...]:
    """As the kernels take them."""
    each, key_numbers = numbers(queries).reshape(-1, heads, queries.shape[1] // heads), numbers(keys)
    value_numbers = key_numbers if keys is values else numbers(values)
    return each, key_numbers, value_numbers, _NO_BIAS if bias is None else numbers(bias)


def _attended(
    reach: Reach, queries: np.ndarray, keys: np.ndarray, values: np.ndarray, bias: np.ndarray
) -> tuple[Tensor, np.ndarray]:
    count, heads, _ = queries.shape
    attended = np.zeros((count, heads, values.shape[1]), np.float32)
    weights = np.empty((count, heads, reach.longest), np.float32)
    _forward(queries, keys, values, bias, *reach[:3], weights, attended)
    return torch.from_numpy(attended.reshape(count, heads * values.shape[1])), weights


@tight_kernel
def _dot(first: np.ndarray, second: np.ndarray) -> np.float32:
    """Over the length of the `first`."""
    total = np.float32(0)
    for column in range(len(first)):
        total += first[column] * second[column]
    return total


@tight_kernel
def _add(total: np.ndarray, weight: np.float32, row: np.ndarray) -> None:
    for column in range(min(len(total), len(row))):
        total[column] += weight * row[column]


@tight_kernel
def _forward(
    queries: np.ndarray, keys: np.ndarray, values: np.ndarray, bias: np.ndarray,
    members: np.ndarray, starts: np.ndarray, ends: np.ndarray, weights: np.ndarray, attended: np.ndarray,
) -> None:  # fmt: skip
    scale = np.float32(queries.shape[2] ** -0.5)
    for query, head in np.ndindex(queries.shape[:2]):
        asked, mixed = queries[query, head], attended[query, head]
        shares, last, count = weights[query, head], ends[query] - 1, ends[query] - starts[query]
        best, total = np.float32(-np.inf), np.float32(0)
        for lag in range(count):
            shares[lag] = scale * _dot(asked, keys[members[last - lag]])
            if len(bias):
                shares[lag] += bias[lag, head]
            best = max(best, shares[lag])
        for lag in range(count):
            shares[lag] = np.exp(shares[lag] - best)
            total += shares[lag]
        for lag in range(count):
            shares[lag] /= total
            _add(mixed, shares[lag], values[members[last - lag]])


@tight_kernel
def _backward(
    queries: np.ndarray, keys: np.ndarray, values: np.ndarray,
    members: np.ndarray, starts: np.ndarray, ends: np.ndarray, weights: np.ndarray, gradient: np.ndarray,
    to_queries: np.ndarray, to_keys: np.ndarray, to_values: np.ndarray, to_bias: np.ndarray, to_shares: np.ndarray,
) -> None:  # fmt: skip
    scale = np.float32(queries.shape[2] ** -0.5)
    for query, head in np.ndindex(queries.shape[:2]):
        asked, to_asked = queries[query, head], to_queries[query, head]
        shares, to_mixed = weights[query, head], gradient[query, head]
        last, count, mean = ends[query] - 1, ends[query] - starts[query], np.float32(0)
        for lag in range(count):
            to_shares[lag] = _dot(to_mixed, values[members[last - lag]])
            mean += shares[lag] * to_shares[lag]
        for lag in range(count):
            member, to_score = members[last - lag], shares[lag] * (to_shares[lag] - mean)
            _add(to_values[member], shares[lag], to_mixed)
            _add(to_keys[member], scale * to_score, asked)
            _add(to_asked, scale * to_score, keys[member])
            if len(to_bias):
                to_bias[lag, head] += to_score
