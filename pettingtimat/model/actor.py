"""Acting step by step, with whatever each agent carries from one step to the next."""

from typing import NamedTuple

import numpy as np
import torch

from ..wrappers.contract import Moment, State, View
from .distribution import Noise
from .frame import Frame, Trail, targets_of
from .network import Network


class Decision(NamedTuple):
    frame: Frame  # the input
    actions: np.ndarray  # (B, N, K + C)
    log_probs: np.ndarray | None  # (B, N); like the values, only where a state was given
    values: np.ndarray | None  # as in a `Percept`


class Actor:
    """Plays `rows` rows with `network`, and holds their histories."""

    def __init__(self, network: Network, rows: int, agents: int, seed: int) -> None:
        self.network = network.eval()  # for good, in online training: dropout would corrupt the probability ratios
        self._noises = Noise(np.random.default_rng(seed)), Noise(None)
        self.trail = Trail.fresh((0, 0), network.features, network.memory)
        self.cache = None
        self.grow(rows, agents)

    def act(
        self,
        view: View[np.ndarray],
        *,
        deterministic: bool,
        order: np.ndarray | None = None,
        state: State[np.ndarray] | None = None,
    ) -> Decision:
        """Somebody must be alive. With a `state`, the decision has all that training needs."""
        frame, network = Frame.of(view, self.trail), self.network
        with torch.inference_mode():
            percept = network.perceive(frame, state, self._slot_order if order is None else order, self.cache)
            actions, log_probs = network.choose(percept.detail, self._noises[bool(deterministic)], state is not None)
        memory = frame.memory if percept.memory is None else percept.memory
        trail = Trail((frame.age + 1) * view.alive, actions, targets_of(view.action_entity, actions), memory)
        if len(actions) > 1 and (waiting := ~view.alive.any(1)).any():
            trail = Trail(*(part.copy() for part in trail))
            for new, old in zip(trail, self.trail, strict=True):
                new[waiting] = old[waiting]
        self.trail = trail
        return Decision(frame, actions, log_probs, None if percept.values is None else percept.values.numpy(force=True))

    def overrule(self, view: View[np.ndarray], actions: np.ndarray) -> None:
        """These were played in place of what `act` has just chosen."""
        trail, acted = self.trail, view.alive
        self.trail = trail._replace(
            last_action=np.where(acted[..., None], actions, trail.last_action),
            last_target=np.where(acted, targets_of(view.action_entity, actions), trail.last_target),
        )

    @torch.inference_mode()
    def values(self, moment: Moment, rows: np.ndarray | None = None) -> np.ndarray:
        """If `moment` came next, in all rows or those that are true in `rows`. The next `act` is not affected."""
        view, state = moment if rows is None else moment.scattered(rows)
        values = self.network.perceive(Frame.of(view, self.trail), state, self._slot_order, self.cache).values
        assert values is not None
        return values.numpy(force=True)[slice(None) if rows is None else rows]

    def forget(self, left: np.ndarray) -> None:
        """Start new histories in the slots that their agents have `left` (B, N)."""
        self.trail = self.trail._replace(age=self.trail.age * ~left)

    def grow(self, rows: int, agents: int) -> None:
        """Add empty rows and slots."""
        old, network = self.trail, self.network
        self.trail = Trail.fresh((rows, agents), network.features, network.memory)
        for new, part in zip(self.trail, old, strict=True):
            new[: len(part), : part.shape[1]] = part
        self.cache, self._slot_order = network.new_cache(rows, agents, self.cache), np.arange(agents)

    @torch.inference_mode()
    def refresh(self, frames: Frame, latest: np.ndarray) -> None:
        """After the weights have changed. `latest` (P, B) are the places of each row's last frames."""
        self.network.refresh(self.cache, frames, latest)
