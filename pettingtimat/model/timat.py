"""The blocks, joined as in the paper's Figure 1."""

import torch
from torch import Tensor, nn

from ..settings import ModelSettings
from ..wrappers.contract import Features, State, StateFeatures
from ..wrappers.errors import UsageError
from .critic import CriticBlock
from .decoder import ActionDecoder
from .distribution import Distribution
from .encoder import ObsEncoder
from .entities import EntityEmbedding
from .frame import Frame
from .layers import Normaliser, marked
from .obs_block import ObsBlock
from .pictures import PictureEncoder

BLOCKS = ("pictures", "entities", "obs_block", "encoder", "decoder", "critic")


class Network(nn.Module):
    """No weight's shape depends on the number of agents, entities or targets, or on the context."""

    def __init__(self, features: Features, settings: ModelSettings) -> None:
        super().__init__()
        self.features, self.settings = features, settings
        self.own_scale = Normaliser(features.own)
        self.entity_scale = Normaliser(features.entity)
        self.pictures = PictureEncoder(features.picture, settings.width) if any(features.picture) else None
        self.entities = EntityEmbedding(features, settings)
        self.obs_block = ObsBlock(settings)
        self.encoder = ObsEncoder(settings)
        self.decoder = ActionDecoder(features, settings)
        self.critic: CriticBlock | None = None  # online only
        self.state_features: StateFeatures | None = None
        self.return_scale = Normaliser(1)

    @property
    def device(self) -> torch.device:
        return self.return_scale.mean.device

    def add_critic(self, state: StateFeatures) -> None:
        """Give the network a Critic Block for this state, unless it has one or the user has put one in."""
        if self.critic is None or self.state_features not in (None, state):
            if self.critic is not None and type(self.critic) is not CriticBlock:
                raise UsageError(f"this critic reads {self.state_features}, not {state}: set policy.critic = None")
            self.critic = CriticBlock(state, self.settings).to(self.device)
        self.state_features = state

    def scaled(self, frame: Frame) -> Frame:
        """The frame as the blocks take it: standardised, and with each picture as D more of its agent's features."""
        own = self.own_scale(frame.own)
        if self.pictures:
            seen = own.new_zeros(*frame.alive.shape, self.settings.width)
            seen[frame.alive] = self.pictures(frame.pictures[frame.alive])
            own = torch.cat([own, seen], -1)
        return frame._replace(own=own, entities=self.entity_scale(frame.entities))

    def update_scales(self, frame: Frame) -> None:
        """Let the normalisers see `frame`, without its padding and its dead."""
        self.own_scale.update(marked(frame.own, frame.alive))
        self.entity_scale.update(marked(frame.entities, frame.entity_mask & frame.alive[..., None]))
        if self.pictures:
            self.pictures.update_scale(frame.pictures.flatten(0, -4), frame.alive.flatten())

    def encode(self, tokens: Tensor, age: Tensor, alive: Tensor) -> Tensor:
        """(context - 1 + T, B, N, D) tokens -> (T B, N, D), for the last T steps, whose `age` is given."""
        histories = self.obs_block(tokens, age.clamp(max=self.settings.context - 1))
        return self.encoder(histories.flatten(0, 1), alive.flatten(0, 1))

    def forward(self, stretch: Frame, actions: Tensor, order: Tensor) -> tuple[Distribution, Tensor]:
        """Score the (T, B, N, K + C) `actions` of the last T steps of a (context - 1 + T, B, N) `stretch`.

        Returns (T B, N) distributions and the (T B, N, D) encoder output. Each step is embedded once.
        """
        stretch = self.scaled(stretch)
        recent = stretch.map(lambda part: part[-len(actions) :])
        encoded = self.encode(self.entities(stretch), recent.age, recent.alive)
        return self.decoder(encoded, recent.map(lambda part: part.flatten(0, 1)), actions.flatten(0, 1), order), encoded

    def value(self, encoded: Tensor, alive: Tensor, state: State[Tensor]) -> Tensor:
        """(B,) values, in the environment's own units."""
        assert self.critic is not None
        return self.return_scale.restore(self.critic(encoded, alive, state))
