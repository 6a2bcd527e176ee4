"""The blocks, joined as in the paper's Figure 1."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..settings import ModelSettings
from ..wrappers.contract import State, StateFeatures, TeamSpec
from ..wrappers.errors import UsageError
from .critic import CriticBlock
from .decoder import ActionDecoder
from .distribution import Noise
from .encoder import ObsEncoder
from .entities import EntityEmbedding
from .frame import Frame, Stretch, merged
from .history import History
from .lineup import Lineup
from .network import Network, Percept, Scores
from .normaliser import Normaliser, even_sample
from .obs_block import ObsBlock
from .packing import Sights, pack_options, pack_sights
from .pictures import PictureEncoder

FITTED_BLOCKS = ("pictures", "entities", "decoder", "critic")  # their shapes follow the environment's
_SCALE_SAMPLE = 1024  # agents whose entities the normaliser sees in each update


class _Encoded(NamedTuple):
    frame: Frame
    lineup: Lineup
    sights: Sights
    tokens: Tensor


class TimatNetwork(Network):
    """No weight's shape depends on the number of agents, entities or targets, or on the context."""

    settings_class, stretch, values_agents = ModelSettings, 32, False
    settings: ModelSettings

    def __init__(self, spec: TeamSpec, settings: ModelSettings) -> None:
        super().__init__(spec, settings)
        features = spec.features
        self.own_scale, self.entity_scale = Normaliser(features.own), Normaliser(features.entity)
        self.pictures = PictureEncoder(features.picture, settings.width) if any(features.picture) else None
        self.entities = EntityEmbedding(features, settings)
        self.obs_block = ObsBlock(settings)
        self.encoder = ObsEncoder(settings)
        self.decoder = ActionDecoder(features, settings)

    @property
    def earlier(self) -> int:
        return self.settings.context - 1

    def add_critic(self, state: StateFeatures) -> None:
        if self.critic is None or self.state_features not in (None, state):
            if self.critic is not None and type(self.critic) is not CriticBlock:
                raise UsageError(f"this critic reads {self.state_features}, not {state}: set policy.critic = None")
            self.critic = CriticBlock(state, self.settings).to(self.device)
            self.return_scale = Normaliser(1).to(self.device)
        self.state_features = state

    def refit(self, spec: TeamSpec) -> None:
        """Make new layers for the features of `spec`. The attention over time, agents and predecessors stays."""
        new, old = TimatNetwork(spec, self.settings).to(self.device), self.decoder
        for name in ("query", "key", "own", "heard"):
            setattr(new.decoder, name, getattr(old, name))
        for name in ("spec", "features", "own_scale", "entity_scale", "state_features", *FITTED_BLOCKS):
            setattr(self, name, getattr(new, name))

    def forward(self, stretch: Stretch, order: np.ndarray) -> Scores:
        """Each step is embedded once, however many later steps attend to it."""
        frames, lineup = stretch.frames, Lineup.of(stretch.frames, stretch.present, order)
        sources, history = lineup.with_history(stretch, self.settings.context)
        tokens, sights = self._embed(frames, sources)
        encoded = self.encoder(self.obs_block(tokens[: len(lineup.spots)], tokens, history), lineup)
        options = pack_options(frames, lineup.sources, self.features, sights)
        distribution = self.decoder(encoded, options, lineup, merged(stretch.actions)[lineup.spots])
        return Scores(distribution, lineup.spots, self._values(encoded, lineup, stretch.state))

    def perceive(self, frame: Frame, state: State[np.ndarray] | None, order: np.ndarray, cache: History) -> Percept:
        lineup = Lineup.of(frame, np.arange(len(frame.alive)), order)
        tokens, sights = self._embed(frame, lineup.sources)
        reach = cache.add(tokens, lineup.spots, frame.age.take(lineup.spots))
        encoded = self.encoder(self.obs_block(tokens, cache.tokens, reach), lineup)
        return Percept(_Encoded(frame, lineup, sights, encoded), self._values(encoded, lineup, state))

    def choose(self, detail: _Encoded, noise: Noise, scored: bool) -> tuple[np.ndarray, np.ndarray | None]:
        frame, lineup, sights, encoded = detail
        options = pack_options(frame, lineup.sources, self.features, sights)
        chosen, drawn_from = self.decoder.generate(encoded, options, lineup, noise, scored)
        actions = np.zeros(frame.last_action.shape, np.float32)
        merged(actions)[lineup.spots] = chosen.numpy(force=True)
        if drawn_from is None:
            return actions, None
        log_probs = np.zeros(frame.alive.shape, np.float32)
        log_probs.put(lineup.spots, drawn_from.log_prob(chosen).numpy(force=True))
        return actions, log_probs

    def new_cache(self, rows: int, agents: int, old: History | None) -> History:
        shape = rows, agents, self.settings.context, self.settings.width
        return History(shape, self.device, old)

    def refresh(self, cache: History, frames: Frame, latest: np.ndarray) -> None:
        if not len(latest):
            return
        # Only an agent's present life counts: an earlier one's tokens would take the same places in its ring.
        lags = np.arange(len(latest))[::-1, None, None]
        steps, rows, agents = (frames.alive[latest[-1]] & (lags <= frames.age[latest[-1]])).nonzero()
        sources, team = latest[steps, rows] * frames.alive.shape[1] + agents, frames.alive.shape[1]
        cache.put(self._embed(frames, sources)[0], rows * team + agents, frames.age.take(sources))

    def lacks_scales(self) -> bool:
        return bool(self.own_scale.count == 0)

    def update_scales(self, frames: Frame, state: State[np.ndarray] | None = None) -> None:
        """Without the padding and the dead."""
        first = self.lacks_scales()
        self.own_scale.update(frames.own[frames.alive])
        some = even_sample(frames.alive, _SCALE_SAMPLE)
        self.entity_scale.update(merged(frames.entities)[some][merged(frames.entity_mask)[some]])
        # A constant teaches its weights nothing. Left random, they would add noise once it varies, as on another map.
        for block in (self.entities, self.decoder) if first else ():
            if ignore := getattr(block, "ignore", None):
                ignore(self.own_scale.constant(), self.entity_scale.constant())
        if self.pictures:
            self.pictures.update_scale(merged(frames.pictures), frames.alive)
        update = getattr(self.critic, "update_scale", None)  # a user's critic may have none
        if state is not None and update:
            update(state)

    def _embed(self, frames: Frame, sources: np.ndarray) -> tuple[Tensor, Sights]:
        sights, pictures = pack_sights(frames, sources, self.features, self.own_scale, self.entity_scale), self.pictures
        return self.entities(sights, pictures(merged(frames.pictures)[sources]) if pictures else None), sights

    def _values(self, encoded: Tensor, lineup: Lineup, state: State[np.ndarray] | None) -> Tensor | None:
        return None if state is None or self.critic is None else self.critic(encoded, lineup.teams, state)
