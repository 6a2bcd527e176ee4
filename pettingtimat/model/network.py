"""What the actor and the trainers ask of a network: TIMAT's, or a baseline's."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..settings import NetworkSettings
from ..wrappers.contract import State, StateFeatures, TeamSpec
from .distribution import Distribution, Noise
from .frame import Frame, Stretch
from .normaliser import Normaliser


class Percept(NamedTuple):
    """What a network makes of one step of B rows, before anybody chooses."""

    detail: Any  # for its own `choose`
    values: Tensor | None  # (B, 1) for teams or (B, N) for agents, in units of the returns' spread; needs a state
    memory: np.ndarray | None = None  # the `Trail`'s next


class Scores(NamedTuple):
    """What a network makes of a stretch, for the L agents that were alive in it."""

    distribution: Distribution  # (L,), each given the actions of its predecessors
    spots: np.ndarray  # (L,) their places among the stretch's T S N
    values: Tensor | None  # (T S, 1) or (T S, N), as in a `Percept`


class Network(nn.Module):
    """Acting and training give the same probabilities, for the same weights."""

    settings_class: ClassVar[type[NetworkSettings]]
    stretch: ClassVar[int]  # the most steps that train together
    values_agents: ClassVar[bool]  # whether its critic values each agent, and not the team
    critic: nn.Module | None  # online only

    def __init__(self, spec: TeamSpec, settings: NetworkSettings) -> None:
        super().__init__()
        self.spec, self.features, self.settings = spec, spec.features, settings
        self.critic = None
        self.state_features: StateFeatures | None = None
        self.return_scale = Normaliser(1)
        self.memory = 0  # M

    @property
    def device(self) -> torch.device:
        return self.return_scale.mean.device

    @property
    def earlier(self) -> int:
        """P: the frames before a stretch that it reads."""
        return 0

    def add_critic(self, state: StateFeatures) -> None:
        """Give the network a critic for this state, unless it has one."""
        raise NotImplementedError

    def forward(self, stretch: Stretch, order: np.ndarray) -> Scores:
        """Score a stretch in which the agents decided in `order`."""
        raise NotImplementedError

    def perceive(self, frame: Frame, state: State[np.ndarray] | None, order: np.ndarray, cache: Any) -> Percept:
        raise NotImplementedError

    def choose(self, detail: Any, noise: Noise, scored: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """(B, N, K + C) actions and, if `scored`, their (B, N) log-probabilities."""
        raise NotImplementedError

    def new_cache(self, rows: int, agents: int, old: Any) -> Any:
        """What an actor keeps for `perceive`, which depends on the weights; with all that an `old`, smaller one has."""

    def refresh(self, cache: Any, frames: Frame, latest: np.ndarray) -> None:
        """Fill `cache` again after the weights have changed, from each row's `latest` (P, B) frames."""

    def lacks_scales(self) -> bool:
        """Whether it has normalisers of its inputs, and they have seen nothing yet."""
        return False

    def hold_scales(self) -> None:
        """Keep the inputs' normalisers as they are, if they have seen anything: moving them would change the policy."""
        for module in self.modules():
            if isinstance(module, Normaliser) and module is not self.return_scale:
                module.held.copy_(module.count > 0)

    def update_scales(self, frames: Frame, state: State[np.ndarray] | None = None) -> None:
        """Show (any number, N) frames to the normalisers of the inputs, if there are any."""
