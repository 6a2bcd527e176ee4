"""The part of the Action Decoder that depends on earlier agents' actions, for all agents at once or turn by turn.

These are functions of tensors alone, with no shape or branch that depends on a value, so a CUDA graph can hold them.
"""

from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor

_FIRST_LOG_SPREAD, _LOG_SPREADS = -0.5, (-5.0, 1.0)


class Readout(NamedTuple):
    """Weights, and the tokens of the actions that can be chosen."""

    heard: Tensor  # (heads H, D)
    plain: Tensor  # (D, K A)
    tokens: Tensor  # (entries, H)
    controls: Tensor | None = None  # (D, 2 C)
    control_bias: Tensor | None = None
    control_tokens: Tensor | None = None  # (C, H)


class Outlook(NamedTuple):
    """What is known of each agent before anyone has chosen.

    With c the log of one more than the predecessors that chose an action's target, the action's logit is
    `base + slope c + curve c²`: enough to join an attack, and to leave it when the target is sure to fall.
    """

    own: Tensor  # (L, D)
    base: Tensor  # (L, K, A)
    slope: Tensor | None = None
    curve: Tensor | None = None
    plain: Tensor | None = None  # 1 where the action aims at nothing, and gets its logit from the plain head


class Seats(NamedTuple):
    """What else a turn needs."""

    entries: Tensor  # (L, K, A), as in `Options`
    targets: Tensor | None
    shifts: Tensor | None  # (L, C) the controls' noise
    control_mask: Tensor | None
    weights: Tensor  # (L, heads, 1, turns, 1) of its attention


def respond(outlook: Outlook, readout: Readout, heard: Tensor, crowds: Tensor | None) -> tuple[Tensor, ...]:
    """Logits and, with controls, their mean and log spread; after attending to `heard` (L, heads H)."""
    own, base, slope, curve, plain = outlook
    decoded = torch.addmm(own, heard, readout.heard).relu_()
    logits = decoded.mm(readout.plain).view_as(base)
    if slope is None or curve is None or plain is None or crowds is None:
        logits = base + logits
    else:
        crowds = crowds.log1p()
        logits = base.addcmul(plain, logits).addcmul_(slope.addcmul(curve, crowds), crowds)
    if readout.controls is None or readout.control_bias is None:
        return (logits,)
    mean, log_spread = torch.addmm(readout.control_bias, decoded, readout.controls).float().chunk(2, -1)
    return logits, mean, (log_spread + _FIRST_LOG_SPREAD).clamp(*_LOG_SPREADS)


def spoken(readout: Readout, entries: Tensor, controls: Tensor | None) -> Tensor:
    """(L, 1, 1, H): what later agents attend to, from the chosen (L, K, 1) `entries` and (L, C) `controls`."""
    said = torch.embedding(readout.tokens, entries)
    if entries.shape[1] > 1:
        said = said.sum(1, keepdim=True)
    if controls is None or readout.control_tokens is None:
        return said
    return said + (controls.tanh() @ readout.control_tokens)[:, None, None]


def take_turns(readout: Readout, outlook: Outlook, seats: Seats, entities: int, scored: bool) -> list[Tensor]:
    """With (turns, B) in place of L. Returns the actions and, if `scored`, all that `respond` said."""
    turns, rows, heads = seats.weights.shape[:3]
    heard = outlook.own.new_zeros(turns, rows, heads, 1, readout.tokens.shape[1])
    counts = heard.new_zeros(rows, outlook.base.shape[2], entities + 1)
    one, taken = torch.ones_like(counts), []
    each = zip(*map(_turns, (*outlook, *seats[:-1], heard.flatten(2))), seats.weights.unbind(4), strict=False)
    for *mine, entries, targets, shifts, control_mask, heard_by_me, attention_to_me in each:
        crowds = None if targets is None else counts.gather(2, targets)
        logits, *gaussian = respond(Outlook(*mine), readout, heard_by_me, crowds)
        choices = logits.argmax(2, keepdim=True)
        controls = gaussian[0].addcmul(gaussian[1].exp(), shifts).mul_(control_mask) if gaussian else None
        taken.append((choices, controls, logits, *gaussian))
        if len(taken) < turns:
            heard.addcmul_(attention_to_me, spoken(readout, entries.gather(2, choices), controls))
            if targets is not None:
                counts.scatter_add_(2, targets.gather(2, choices), one)
    all_choices, all_controls, *responses = zip(*taken, strict=True)
    actions = torch.cat(all_choices)[..., 0].float()
    if seats.shifts is not None:
        actions = torch.cat([actions, torch.cat(all_controls)], 1)
    return [actions, *map(torch.cat, responses if scored else ())]


def _turns(part: Tensor | None) -> Iterable[Any]:
    return repeat(None) if part is None else part.unbind()
