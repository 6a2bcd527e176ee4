"""SMAC's own vectors, for the baselines and for libraries that want a Box."""

import numpy as np

from ..contract import Features, TeamSpec, View
from .layout import NO_OP, RELATIVE, Layout


class FlatFormat:
    """With `ally_actions`, an observation ends in a one-hot of the last action of each ally in sight."""

    def __init__(self, layout: Layout, ally_actions: bool) -> None:
        self.layout, self.ally_actions = layout, ally_actions
        size = layout.obs_size + ally_actions * (layout.allies - 1) * layout.actions
        self.spec = TeamSpec(layout.allies, 0, layout.actions, aims=False, features=Features(size, 0, layout.actions))

    def observations(self, flat: np.ndarray, last_actions: np.ndarray) -> np.ndarray:
        """From SMAC's (B, N, obs_size), and (B, N) last actions, which are -1 at an episode's start."""
        if not self.ally_actions:
            return flat
        layout, whole = self.layout, np.zeros((*flat.shape[:2], self.spec.features.own), np.float32)
        whole[..., : layout.obs_size] = flat
        in_sight = flat[..., layout.obs_allies : layout.obs_own : RELATIVE + layout.ally_vitals] > 0
        battles, agents, others = (in_sight & (last_actions[:, :1, None] >= 0)).nonzero()
        actions = last_actions[battles, others + (others >= agents)]
        whole[battles, agents, layout.obs_size + others * layout.actions + actions] = 1
        return whole

    def view(self, observations: np.ndarray, legal: np.ndarray) -> View[np.ndarray]:
        """From what `observations` gave, and (B, N, actions) bool masks."""
        alive = ~legal[..., NO_OP]
        role = np.arange(alive.shape[1]) * alive
        blank = self.spec.blank(len(alive))
        return blank._replace(own=observations, action_mask=legal & alive[..., None], role=role, alive=alive)
