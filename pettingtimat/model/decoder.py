"""The Action Decoder: agents choose one after another, each knowing what its predecessors chose.

An agent's encoded observation is its query, its predecessors' are the keys, and their actions are the values.
So the attention's weights and all the wide layers are known before anyone chooses, and a turn is a few small calls.
"""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import ModelSettings
from ..wrappers.contract import Features
from .attention import attend
from .distribution import Distribution, Noise
from .graphs import replay_turns
from .kernel import kernel
from .layers import linear
from .lineup import Lineup
from .packing import Options
from .turns import Outlook, Readout, Seats, respond, spoken, take_turns


class TargetHead(nn.Module):
    """An action that aims at an entity, from that entity's row. It runs on legal actions only."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.row, self.terms = linear(features + 1, width, 2.0), linear(width, 3, 0.1)

    def forward(self, agents: Tensor, options: Options) -> tuple[Tensor, ...]:
        """The actions' (Q, H) tokens; then the base, slope and curve of an `Outlook`."""
        on_device = partial(torch.as_tensor, device=agents.device)
        tokens = self.row(on_device(options.rows)).add_(agents.index_select(0, on_device(options.aimers))).relu_()
        terms = torch.zeros(options.barrier.size, 3, device=agents.device)
        terms.index_copy_(0, on_device(options.aimed), self.terms(tokens).float())
        return tokens, *terms.view(*options.barrier.shape, 3).unbind(3)


class ActionDecoder(nn.Module):
    def __init__(self, features: Features, settings: ModelSettings) -> None:
        super().__init__()
        self.features, self.heads, width, narrow = features, settings.heads, settings.width, settings.entity_width
        self.query, self.key = linear(width, settings.heads * narrow, 1, False), linear(width, narrow, 0.5, False)
        self.own, self.heard = linear(width, width, 2**0.5, False), linear(settings.heads * narrow, width, 1, False)
        self.plain_head = linear(width, features.choices * features.plain_actions, 0.01, bias=False)
        self.plain_tokens = nn.Parameter(torch.randn(features.choices * features.plain_actions, narrow))
        self.target_head = TargetHead(features.entity, narrow) if features.entity else None
        self.control_head = linear(width, 2 * features.controls, 0.01) if features.controls else None
        self.control_tokens = nn.Parameter(torch.randn(features.controls, narrow)) if features.controls else None

    @torch.no_grad()
    def ignore(self, own: Tensor, entity: Tensor) -> None:
        """As `EntityEmbedding.ignore`."""
        if self.target_head:
            self.target_head.row.weight[:, : len(entity)] *= ~entity

    def forward(self, encoded: Tensor, options: Options, lineup: Lineup, actions: np.ndarray) -> Distribution:
        """Each of L agents' distribution, given the (L, K + C) `actions` of those before it."""
        on_device, choices = partial(torch.as_tensor, device=encoded.device), self.features.choices
        queries, keys, outlook, readout = self._prepare(encoded, options, options.barrier)
        entries, crowds = _followed(actions, options.entries, options.targets, lineup.teams.bounds, options.entities)
        said = spoken(readout, on_device(entries), on_device(actions[:, choices:])).flatten(1)
        heard = attend(queries, keys, said, lineup.predecessors, self.heads)
        return _distribution(options, *respond(outlook, readout, heard, on_device(crowds)))

    def generate(
        self, encoded: Tensor, options: Options, lineup: Lineup, noise: Noise, scored: bool
    ) -> tuple[Tensor, Distribution | None]:
        """(L, K + C) actions, at the cost of one position an agent; and, if `scored`, what they were drawn from."""
        on_device, before = partial(torch.as_tensor, device=encoded.device), lineup.predecessors
        luck = noise.for_logits(options.barrier.shape)
        queries, keys, outlook, readout = self._prepare(encoded, options, options.barrier + luck)
        seats, places, turn_codes = _seating(lineup.teams.bounds)
        turns, seat_list = len(seats), on_device(seats.ravel())

        def seated(part: Tensor) -> Tensor:
            if seats.size == turns:  # one team, which is in its order already
                return part.unsqueeze(1)
            return part.index_select(0, seat_list).view(*seats.shape, *part.shape[1:])

        weights = attend(queries, keys, on_device(turn_codes), before, self.heads).view(len(places), -1, 1, turns, 1)
        aims, controls = outlook.slope is not None, options.controls[seats] if self.features.controls else None
        rest = Seats(
            entries=on_device(options.entries[seats]),
            targets=on_device(options.targets[seats]) if aims else None,
            shifts=None if controls is None else on_device(noise.for_controls(controls.shape)),
            control_mask=None if controls is None else on_device(controls),
            weights=seated(weights),
        )
        outlook = Outlook._make(None if part is None else seated(part) for part in outlook)
        results = (replay_turns if encoded.is_cuda else take_turns)(readout, outlook, rest, options.entities, scored)
        actions, *response = (part.index_select(0, on_device(places)) for part in results)
        return actions, _distribution(options, response[0] - on_device(luck), *response[1:]) if scored else None

    def _prepare(self, encoded: Tensor, options: Options, base: np.ndarray) -> tuple[Tensor, Tensor, Outlook, Readout]:
        """The attention's queries and keys, and the rest that no action changes."""
        on_device, (_, choices, actions) = partial(torch.as_tensor, device=encoded.device), base.shape
        keys, plain = self.key(encoded), self.plain_head.weight
        tokens: Tensor = self.plain_tokens
        if spare := actions - self.features.plain_actions:
            plain = F.pad(plain.view(choices, -1, plain.shape[1]), (0, 0, 0, spare)).flatten(0, 1)
        outlook = Outlook(self.own(encoded), on_device(base))
        if options.entities and (target_head := self.target_head):
            aimed, own_base, slope, curve = target_head(keys, options)
            tokens = torch.cat([tokens, aimed])
            outlook = Outlook(outlook.own, outlook.base + own_base, slope, curve, on_device(options.plain))
        head = self.control_head
        controls = (head.weight.T, head.bias, self.control_tokens) if head else ()
        return self.query(encoded), keys, outlook, Readout(self.heard.weight.T, plain.T, tokens, *controls)


def _distribution(options: Options, logits: Tensor, *gaussian: Tensor) -> Distribution:
    mask = torch.as_tensor(options.controls, device=logits.device)
    mean, log_spread = gaussian or (mask.float(), mask.float())
    plain = torch.as_tensor(options.plain, device=logits.device) if options.entities else None
    return Distribution(logits.log_softmax(-1), mean, log_spread, mask, plain)


@kernel
def _followed(
    actions: np.ndarray, entries: np.ndarray, targets: np.ndarray, bounds: np.ndarray, entities: int
) -> tuple[np.ndarray, np.ndarray]:
    """The (L, K, 1) entries that were chosen, and how many predecessors chose each action's target."""
    chosen, crowds = np.empty((*entries.shape[:2], 1), np.int64), np.zeros(entries.shape, np.float32)
    counts = np.empty(entities + 1, np.float32)
    for team in range(len(bounds) - 1):
        counts[:] = 0
        for token in range(bounds[team], bounds[team + 1]):
            for choice in range(entries.shape[1]):
                chosen[token, choice, 0] = entries[token, choice, int(actions[token, choice])]
            for action in range(entries.shape[2] if entities else 0):
                crowds[token, 0, action] = counts[targets[token, 0, action]]
            counts[targets[token, 0, int(actions[token, 0])]] += 1
    return chosen, crowds


@kernel
def _seating(bounds: np.ndarray) -> tuple[np.ndarray, ...]:
    """The token in each of (turns, B) seats, each token's place among those, and its turn as a one-hot.

    The last seats of a smaller team hold token 0 again, and nobody hears what it chooses there.
    """
    turns, teams = np.diff(bounds).max(), len(bounds) - 1
    seats, places = np.zeros((turns, teams), np.int64), np.empty(bounds[-1], np.int64)
    codes = np.zeros((bounds[-1], turns), np.float32)
    for team in range(teams):
        for turn, token in enumerate(range(bounds[team], bounds[team + 1])):
            seats[turn, team], places[token], codes[token, turn] = token, turn * teams + team, 1
    return seats, places, codes
