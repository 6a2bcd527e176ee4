"""Observations and actions as (steps, agents, ...) arrays in the agents' own spaces, turned into `Episodes`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ..wrappers.contract import View
from ..wrappers.errors import UsageError
from ..wrappers.roster import Roster
from ..wrappers.spaces.agent import MISFIT, AgentSpaces
from .episodes import Episodes, refuse


def logged_episodes(
    roster: Roster,
    seen: Any,
    actions: Any,
    masks: np.ndarray | None,
    present: np.ndarray,
    episode: np.ndarray,
    where: object,
) -> Episodes:
    """`seen` and `actions` may be dicts of arrays. Whatever an agent has while it is not `present` is never read."""
    features, view = roster.spec.features, roster.spec.blank(len(episode))
    played = np.zeros((*view.alive.shape, features.action_size), np.float32)
    for slot, member in zip(range(present.shape[1]), roster.members.values(), strict=False):
        steps, outside = np.flatnonzero(present[:, slot]), np.zeros(len(episode), bool)
        try:
            _write(view, member, (steps, slot), seen, masks, features.choices)
            choices, controls, fits = member.actions.encode(_at(actions, (steps, slot)), len(steps))
        except MISFIT as error:
            raise UsageError(
                f"{where}: episode {episode[0]} doesn't fit {member.observation} and {member.action}: {error}"
            ) from error
        outside[steps] = ~fits
        refuse(where, episode, outside, f"an action outside {member.action}")
        played[steps, slot, : choices.shape[1]] = choices
        played[steps, slot, features.choices : features.choices + controls.shape[1]] = controls
        view.role[steps, slot] = 0 if features.entity else slot
    return Episodes.of(view, played, episode)


def _write(
    view: View[np.ndarray], member: AgentSpaces, places: tuple[np.ndarray, int], seen: Any, masks: Any, choices: int
) -> None:
    steps, slot = places
    is_vector = isinstance(member.observation, spaces.Box) and not member.inputs.pictures
    if not (is_vector and (masks is None or isinstance(member.action, spaces.Discrete))):
        for step in steps:
            info = {} if masks is None else {"action_mask": masks[step, slot]}
            member.write(view, (step, slot), choices, _at(seen, (step, slot)), info)
    elif len(steps):  # the common case, without Python for each step
        size, options = member.inputs.size, member.actions.options
        view.own[steps, slot, :size] = seen[places].reshape(len(steps), -1)[:, :size]
        legal = np.zeros((choices, view.action_mask.shape[2] // choices), bool)
        member.write_mask(legal, None, {})
        view.action_mask[places] = legal.ravel()
        if masks is not None:
            given = masks[places].reshape(len(steps), options.size) != 0
            view.action_mask[steps, slot, : options.size] = given | ~given.any(1, keepdims=True)
        view.control_mask[steps, slot, : member.actions.controls] = view.alive[places] = True


def _at(arrays: Any, place: Any) -> Any:
    return {key: _at(part, place) for key, part in arrays.items()} if isinstance(arrays, Mapping) else arrays[place]
