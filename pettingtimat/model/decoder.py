"""The Action Decoder: agents choose one after another, each knowing what its predecessors chose."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import ModelSettings
from ..wrappers.contract import Features
from .entities import action_code
from .frame import Frame
from .layers import FORBIDDEN, Attention, linear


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
        """Overwrite `logits` (B, Q, A) where they aim. `taken` (B, Q, N) holds the predecessors' targets."""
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
        self.plain_actions = features.plain_actions
        self.action = linear(features.plain_actions + 1 + features.entity, settings.width, settings.width**0.5 / 2)
        self.attention = Attention(settings.width, settings.heads)
        self.plain_head = linear(settings.width, features.plain_actions, 0.01)
        self.target_head = TargetHead(features.entity, settings) if features.entity else None

    def forward(self, encoded: Tensor, frame: Frame, actions: Tensor, order: Tensor) -> Tensor:
        """(B, N, A) log-probabilities, each agent's given the `actions` (B, N) of those before it in `order`."""
        tokens, targets = self._decisions(encoded, frame, actions)
        return self._log_probs(encoded, frame, tokens, targets, predecessors(order, frame.alive))

    def generate(
        self, encoded: Tensor, frame: Frame, order: Tensor, choose: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """(B, N) actions and their log-probabilities, at the cost of one position an agent."""
        before = predecessors(order, frame.alive)
        tokens, log_probs = torch.zeros_like(encoded), encoded.new_zeros(frame.alive.shape)
        actions, targets = torch.zeros_like(frame.age), torch.full_like(frame.age, -1)
        anywhere = frame.alive.any(0).tolist()
        for agent in order.tolist():
            if not anywhere[agent]:
                continue
            turn = slice(agent, agent + 1)
            mine, query = Frame(*(part[:, turn] for part in frame)), encoded[:, turn].contiguous()
            options = self._log_probs(query, mine, tokens, targets, before[:, turn])
            actions[:, turn] = chosen = choose(options)
            log_probs[:, turn] = options.gather(-1, chosen[..., None])[..., 0]
            tokens[:, turn], targets[:, turn] = self._decisions(query, mine, chosen)
        return actions, log_probs

    def _decisions(self, encoded: Tensor, frame: Frame, actions: Tensor) -> tuple[Tensor, Tensor]:
        """What later agents attend to: who chose, and what. Also the entity that each aimed at."""
        targets = frame.target_of(actions)
        code = torch.where(frame.alive[..., None], action_code(frame, actions, targets, self.plain_actions), 0)
        return encoded + self.action(code), targets

    def _log_probs(self, queries: Tensor, frame: Frame, tokens: Tensor, targets: Tensor, before: Tensor) -> Tensor:
        decoded = self.attention(queries, tokens, before)
        logits = F.pad(self.plain_head(decoded), (0, frame.action_mask.shape[-1] - self.plain_actions))
        if self.target_head:
            logits = self.target_head(logits, decoded, frame, torch.where(before, targets[:, None], -1))
        return torch.where(frame.action_mask, logits, FORBIDDEN).log_softmax(-1)
