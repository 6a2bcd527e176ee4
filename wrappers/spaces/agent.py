"""One agent's Gymnasium spaces, and the copying of its observation into padded arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ..contract import Features, View
from ..errors import UsageError
from .actions import Actions
from .inputs import Inputs
from .leaves import leaves

MISFIT = (KeyError, ValueError, IndexError, TypeError)  # what `write` raises for a wrong observation


class AgentSpaces:
    def __init__(self, observation: spaces.Space, action: spaces.Space) -> None:
        self.observation, self.action = observation, action
        keys = dict(observation.spaces) if isinstance(observation, spaces.Dict) else {}
        self.actions = actions = Actions(action, keys.get("action_mask"))
        rows = keys.get("entities")
        self.entities, entity = rows.shape if isinstance(rows, spaces.Box) and len(rows.shape) == 2 else (0, 0)
        special = ["action_mask"] * bool(len(actions.counts))
        special += ["entities", "entity_mask", "action_entity"] * bool(self.entities)
        self.structure = {key: keys[key] for key in special if key in keys}
        self._check_structure()
        parts = leaves(observation)
        self.inputs = Inputs((path, leaf) for path, leaf in parts if not (keys and path[0] in self.structure))
        self.features = Features(
            self.inputs.size, entity, self._plain_actions(), max(len(actions.counts), 1), actions.controls,
            self.inputs.picture,
        )  # fmt: skip
        self._is_dict = isinstance(observation, spaces.Dict)

    @property
    def aims(self) -> bool:
        return "action_entity" in self.structure

    def _check_structure(self) -> None:
        sizes = {"entity_mask": self.entities}
        if isinstance(self.action, spaces.Discrete):
            sizes |= {"action_mask": self.actions.widest, "action_entity": self.actions.widest}
        elif self.aims:
            raise UsageError(f"'action_entity' needs a Discrete action space, not {self.action}")
        for key, size in sizes.items():
            if key in self.structure and np.prod(self.structure[key].shape or size) != size:
                raise UsageError(f"{key!r} must have shape ({size},), not {self.structure[key].shape}")

    def _plain_actions(self) -> int:
        """The leading actions that the space bounds at -1, or all actions if it singles out none."""
        targets = self.structure.get("action_entity")
        declared = int(np.cumprod(targets.high < 0).sum()) if isinstance(targets, spaces.Box) else 0
        return declared or self.actions.widest

    def bare(self, seen: Any) -> Any:
        """PettingZoo's tutorial wraps an observation and its mask in a dict that the space doesn't declare."""
        return seen["observation"] if isinstance(seen, dict) and not self._is_dict else seen

    def mask(self, seen: Any, info: Mapping[str, Any]) -> Any:
        """The action mask as the environment gave it, or None."""
        if "action_mask" in self.structure:
            return seen["action_mask"]
        return seen["action_mask"] if isinstance(seen, dict) and "action_mask" in seen else info.get("action_mask")

    def write(self, view: View[np.ndarray], place: tuple[int, int], choices: int, seen: Any, info: Mapping) -> None:
        """Copy one observation into its row and slot of a blank view, whose actions have `choices` parts."""
        self.inputs.write(self.bare(seen), view.own[place], view.pictures[place])
        self.write_mask(view.action_mask[place].reshape(choices, -1), seen, info)
        if self.actions.controls:
            view.control_mask[place][: self.actions.controls] = True
        if self.entities:
            self._write_entities(view, place, seen)
        view.alive[place] = True

    def write_mask(self, grid: np.ndarray, seen: Any, info: Mapping) -> None:
        """Fill a blank (K, A) `grid` with the legal options."""
        legal = self.actions.legal(self.mask(seen, info))
        grid[: len(legal), : legal.shape[1]] = legal
        if len(legal) < len(grid):
            grid[len(legal) :, 0] = True  # a choice that this agent lacks has one option, and so no effect

    def _write_entities(self, view: View[np.ndarray], place: tuple[int, int], seen: Mapping) -> None:
        shape = self.entities, self.features.entity
        visible, widest = view.entity_mask[place][: shape[0]], self.actions.widest
        visible[:] = np.asarray(seen["entity_mask"]).reshape(shape[0]) if "entity_mask" in self.structure else True
        # Padding may hold anything, NaN included, so it is never copied.
        rows = np.asarray(seen["entities"]).reshape(shape)
        np.copyto(view.entities[place][: shape[0], : shape[1]], rows, "unsafe", visible[:, None])
        if self.aims:
            view.action_entity[place][:widest] = np.asarray(seen["action_entity"]).reshape(widest)

    def resized(self, seen: Any) -> "AgentSpaces":
        """These spaces, with as many entities and targeted actions as `seen` has."""
        if not self.entities:
            return self
        assert isinstance(self.observation, spaces.Dict)
        shapes = {key: np.shape(seen[key]) for key in self.structure}
        if all(shape == self.structure[key].shape for key, shape in shapes.items()):
            return self
        shapes["entities"] = shapes["entities"][0], self.features.entity
        parts = {**self.observation.spaces, **{key: spaces.Box(-1, np.inf, shape) for key, shape in shapes.items()}}
        if not self.aims:
            return AgentSpaces(spaces.Dict(list(parts.items())), self.action)
        (count,) = shapes["action_entity"]
        last_row = np.where(np.arange(count) < self.features.plain_actions, -1, shapes["entities"][0])
        parts["action_entity"] = spaces.Box(np.full(count, -1), last_row, dtype=np.int64)
        start = getattr(self.action, "start", 0)
        return AgentSpaces(spaces.Dict(list(parts.items())), spaces.Discrete(count, start=start))
