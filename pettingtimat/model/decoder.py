"""The Action Decoder: agents choose one after another, each knowing what its predecessors chose."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import ModelSettings
from ..wrappers.contract import Features
from .distribution import Distribution
from .entities import action_code, code_size
from .frame import Frame
from .layers import FORBIDDEN, Attention, linear

_FIRST_LOG_SPREAD, _LOG_SPREADS = -0.5, (-5.0, 1.0)


def predecessors(order: Tensor, alive: Tensor) -> Tensor:
    """(B, N, N): whether agent k is alive and comes before agent m in `order`, at [b, m, k]."""
    rank = order.argsort()
    return (rank[None] < rank[:, None]) & alive[:, None]


class TargetHead(nn.Module):
    """The logit of an action that aims at an entity, from that entity's row. It runs on legal actions only."""

    def __init__(self, features: int, settings: ModelSettings) -> None:
        super().__init__()
        self.agent = linear(settings.width, settings.entity_width, 0.5)
        self.row = linear(features + 2, settings.entity_width, 2.0)
        self.score = linear(settings.entity_width, 1, 0.1)

    def forward(self, logits: Tensor, decoded: Tensor, frame: Frame, taken: Tensor) -> Tensor:
        """Overwrite `logits` (B, Q, 1, A) where they aim. `taken` (B, Q, N) holds the predecessors' targets."""
        aimed = (frame.action_mask & (frame.action_entity >= 0) & frame.alive[..., None]).flatten().nonzero()[:, 0]
        agent, target = aimed // logits.shape[-1], frame.action_entity.flatten()[aimed]
        row = agent * frame.entities.shape[-2] + target
        seen = frame.entity_mask.flatten()[row, None]
        rows = torch.where(seen, frame.entities.flatten(0, -2).index_select(0, row), 0)
        crowd = (taken.flatten(0, 1).index_select(0, agent) == target[:, None]).sum(1)
        again = frame.last_target.flatten()[agent] == target
        hidden = self.row(torch.cat([rows, crowd.log1p()[:, None], again[:, None]], 1))
        hidden = hidden + self.agent(decoded).flatten(0, 1).index_select(0, agent)
        return logits.flatten().index_copy(0, aimed, self.score(hidden.relu_())[:, 0]).view_as(logits)


class ActionDecoder(nn.Module):
    def __init__(self, features: Features, settings: ModelSettings) -> None:
        super().__init__()
        self.features = features
        self.action = linear(code_size(features), settings.width, settings.width**0.5 / 2)
        self.attention = Attention(settings.width, settings.heads)
        self.plain_head = linear(settings.width, features.choices * features.plain_actions, 0.01)
        self.target_head = TargetHead(features.entity, settings) if features.entity else None
        self.control_head = linear(settings.width, 2 * features.controls, 0.01) if features.controls else None

    def forward(self, encoded: Tensor, frame: Frame, actions: Tensor, order: Tensor) -> Distribution:
        """Each of (B, N) agents' distribution, given the `actions` of those before it in `order`."""
        tokens, targets = self._decisions(encoded, frame, actions)
        return self._distribution(encoded, frame, tokens, targets, predecessors(order, frame.alive))

    def generate(
        self, encoded: Tensor, frame: Frame, order: Tensor, choose: Callable[[Distribution], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """(B, N, K + C) actions and their (B, N) log-probabilities, at the cost of one position an agent."""
        before = predecessors(order, frame.alive)
        tokens, log_probs = torch.zeros_like(encoded), encoded.new_zeros(frame.alive.shape)
        actions, targets = torch.zeros_like(frame.last_action), torch.full_like(frame.age, -1)
        anywhere = frame.alive.any(0).tolist()
        for agent in order.tolist():
            if not anywhere[agent]:
                continue
            turn = slice(agent, agent + 1)
            mine, query = Frame(*(part[:, turn] for part in frame)), encoded[:, turn].contiguous()
            options = self._distribution(query, mine, tokens, targets, before[:, turn])
            actions[:, turn] = chosen = choose(options)
            log_probs[:, turn] = options.log_prob(chosen)
            tokens[:, turn], targets[:, turn] = self._decisions(query, mine, chosen)
        return actions, log_probs

    def _decisions(self, encoded: Tensor, frame: Frame, actions: Tensor) -> tuple[Tensor, Tensor]:
        """What later agents attend to: who chose, and what. Also the entity that each aimed at."""
        targets = frame.target_of(actions)
        code = torch.where(frame.alive[..., None], action_code(frame, actions, targets, self.features), 0)
        return encoded + self.action(code), targets

    def _distribution(
        self, queries: Tensor, frame: Frame, tokens: Tensor, targets: Tensor, before: Tensor
    ) -> Distribution:
        decoded, choices = self.attention(queries, tokens, before), (self.features.choices, -1)
        legal, logits = frame.action_mask.unflatten(-1, choices), self.plain_head(decoded).unflatten(-1, choices)
        logits = F.pad(logits, (0, legal.shape[-1] - logits.shape[-1]))
        if self.target_head and frame.action_entity.shape[-1]:
            logits = self.target_head(logits, decoded, frame, torch.where(before, targets[:, None], -1))
        mean = log_spread = decoded[..., :0]
        if self.control_head:
            mean, log_spread = self.control_head(decoded).chunk(2, -1)
            log_spread = (log_spread + _FIRST_LOG_SPREAD).clamp(*_LOG_SPREADS)
        log_probs = torch.where(legal, logits, FORBIDDEN).log_softmax(-1)
        return Distribution(log_probs, mean, log_spread, frame.control_mask)
