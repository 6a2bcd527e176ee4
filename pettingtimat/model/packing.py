"""Padded frames -> the standardised numbers that the layers read, for living agents, seen entities and legal aims."""

from typing import NamedTuple

import numpy as np

from ..wrappers.contract import Features
from .distribution import FORBIDDEN
from .frame import Frame, merged
from .groups import Groups
from .kernel import kernel, tight_kernel
from .normaliser import Normaliser

# Waves of doubling length: they let identical agents hold roles, in a team of any size. Role 0 is zeros.
_ANGLES = np.arange(1024)[:, None] * 2 / 2 ** np.arange(8)
_ROLE_CODES = np.concatenate([np.sin(_ANGLES), np.cos(_ANGLES) - 1], -1, dtype=np.float32) / 2


class Sights(NamedTuple):
    """What each token is made from."""

    own: np.ndarray  # (tokens, own_size): features, role, last action with its target's row, and entities in sight
    rows: np.ndarray  # (any, G) the entities in sight
    groups: Groups  # which token sees them
    numbers: np.ndarray  # (tokens, E) each entity's place in `rows`, or -1


class Options(NamedTuple):
    """What each of L agents can do. Q of their legal actions aim at an entity."""

    barrier: np.ndarray  # (L, K, A) 0, or FORBIDDEN
    plain: np.ndarray  # (L, K, A) 1 where the action aims at nothing, and otherwise 0
    entries: np.ndarray  # (L, K, A) a plain action's number among K plain_actions; those that aim count on from there
    targets: np.ndarray  # (L, K, A) the entity row plus 1, or 0
    aimed: np.ndarray  # (Q,) places among L K A
    aimers: np.ndarray  # (Q,) the agents
    rows: np.ndarray  # (Q, G + 1) the target, in zeros if it is out of sight; and whether it was the last one too
    controls: np.ndarray  # (L, C) the control mask
    entities: int  # E, or 0 if no action can aim


def own_size(features: Features) -> int:
    last_action = features.choices * (features.plain_actions + 1) + features.controls + features.entity
    return features.own + _ROLE_CODES.shape[1] + last_action + bool(features.entity)


def pack_sights(
    frames: Frame, sources: np.ndarray, features: Features, own_scale: Normaliser, entity_scale: Normaliser
) -> Sights:
    picks, bounds, numbers = _in_sight(sources, merged(frames.entity_mask))
    rows = entity_scale.standardise(merged(merged(frames.entities)).take(picks, 0))
    own = np.zeros((len(sources), own_size(features)), np.float32)
    own[:, : features.own] = own_scale.standardise(merged(frames.own).take(sources, 0))
    _fill_own(
        own, features.own, sources, frames.role.ravel(), _ROLE_CODES, frames.age.ravel(), merged(frames.last_action),
        frames.last_target.ravel(), rows, bounds, numbers, features.choices, features.plain_actions,
    )  # fmt: skip
    return Sights(own, rows, Groups(bounds), numbers)


def pack_options(frames: Frame, sources: np.ndarray, features: Features, sights: Sights) -> Options:
    """For the first of the tokens in `sights`, which have these `sources`."""
    legal, aims = merged(frames.action_mask), merged(frames.action_entity)
    shape = len(sources), features.choices, legal.shape[1] // features.choices
    barrier, plain, (entries, targets) = np.empty(shape, "f"), np.empty(shape, "f"), np.empty((2, *shape), np.int64)
    found = np.empty((2, len(sources) * aims.shape[1]), np.int64)
    count = _fill_choices(sources, legal, aims, features.plain_actions, barrier, plain, entries, targets, found)
    aimed, aimers, rows = found[0, :count], found[1, :count], np.zeros((count, features.entity + 1), np.float32)
    last_targets = frames.age.ravel(), frames.last_target.ravel()
    _fill_aimed(rows, aimed, aimers, targets.ravel(), sources, *last_targets, sights.rows, sights.numbers)
    controls, entities = merged(frames.control_mask).take(sources, 0), sights.numbers.shape[1] if aims.size else 0
    return Options(barrier, plain, entries, targets, aimed, aimers, rows, controls, entities)


@kernel
def _in_sight(sources: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, ...]:
    entities, count = seen.shape[1], 0
    picks, bounds = np.empty(len(sources) * entities + 1, np.int64), np.zeros(len(sources) + 1, np.int64)
    numbers = np.empty((len(sources), entities), np.int32)
    for token, source in enumerate(sources):
        for entity in range(entities):
            picks[count], numbers[token, entity] = source * entities + entity, count if seen[source, entity] else -1
            count += seen[source, entity]
        bounds[token + 1] = count
    return picks[:count], bounds, numbers


@tight_kernel
def _copy(out: np.ndarray, values: np.ndarray) -> None:
    for column in range(len(values)):
        out[column] = values[column]


@tight_kernel
def _fill_own(
    outs: np.ndarray, first: int, sources: np.ndarray, role: np.ndarray, codes: np.ndarray, age: np.ndarray,
    last_action: np.ndarray, last_target: np.ndarray, rows: np.ndarray, bounds: np.ndarray, numbers: np.ndarray,
    choices: int, plain_actions: int,
) -> None:  # fmt: skip
    first_kind = first + codes.shape[1]
    first_control = first_kind + choices * (plain_actions + 1)
    first_row = first_control + last_action.shape[1] - choices
    for token, source in enumerate(sources):
        out, action, target = outs[token], last_action[source], last_target[source]
        _copy(out[first:], codes[role[source] % len(codes)])
        if rows.shape[1]:
            out[-1] = np.log(np.float32(1 + bounds[token + 1] - bounds[token])) / 2
        if age[source] == 0:
            continue
        for choice in range(choices):  # a plain choice counts by its index, and one that aimed by its target's row
            kind = plain_actions if target >= 0 and choice == 0 else min(int(action[choice]), plain_actions)
            out[first_kind + choice * (plain_actions + 1) + kind] = 1
        for control in range(len(action) - choices):
            out[first_control + control] = np.tanh(action[choices + control])
        if 0 <= target < numbers.shape[1] and numbers[token, target] >= 0:
            _copy(out[first_row:], rows[numbers[token, target]])


@tight_kernel
def _fill_choices(
    sources: np.ndarray, legal: np.ndarray, aims: np.ndarray, plain_actions: int,
    barrier: np.ndarray, plain: np.ndarray, entries: np.ndarray, targets: np.ndarray, found: np.ndarray,
) -> int:  # fmt: skip
    (_, choices, actions), count = barrier.shape, 0
    for token, source in enumerate(sources):
        for choice in range(choices):
            for action in range(actions):
                option, allowed = (token, choice, action), legal[source, choice * actions + action]
                target = aims[source, action] if allowed and choice == 0 and aims.shape[1] else -1
                barrier[option], plain[option], targets[option] = 0 if allowed else FORBIDDEN, target < 0, target + 1
                entries[option] = choice * plain_actions + min(action, plain_actions - 1)
                if target >= 0:
                    entries[option] = choices * plain_actions + count
                    found[0, count], found[1, count] = token * choices * actions + action, token
                    count += 1
    return count


@tight_kernel
def _fill_aimed(
    outs: np.ndarray, aimed: np.ndarray, aimers: np.ndarray, targets: np.ndarray, sources: np.ndarray,
    age: np.ndarray, last_target: np.ndarray, rows: np.ndarray, numbers: np.ndarray,
) -> None:  # fmt: skip
    for number, token in enumerate(aimers):
        source, target = sources[token], targets[aimed[number]] - 1
        if numbers[token, target] >= 0:
            _copy(outs[number], rows[numbers[token, target]])
        outs[number, -1] = age[source] > 0 and last_target[source] == target
