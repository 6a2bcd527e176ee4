"""Playing a batch of environments, and serving what happened in stretches of time."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..model.actor import Actor
from ..model.frame import Frame
from ..model.timat import Network
from ..seeds import derive, derive_one
from ..wrappers.contract import EnvBatch, Moment, State
from ..wrappers.tally import Tally
from .advantages import Outcomes, gae

STRETCH = 32  # steps that train together; attention over time costs the square of this


class Minibatch(NamedTuple):
    """Stretches side by side. Past `actions`, time and stretch share one axis, as in the network's output."""

    stretch: Frame  # (context - 1 + T, B, N)
    actions: Tensor  # (T, B, N, K + C)
    alive: Tensor  # (T B, N)
    log_probs: Tensor  # (T B, N)
    state: State[Tensor]
    advantages: Tensor  # (T B,)
    returns: Tensor  # (T B,)


class Rollout:
    """At least `batch` steps of `envs`, with the `context - 1` frames before them."""

    def __init__(self, network: Network, envs: EnvBatch, batch: int, seed: int, start: int = 0) -> None:
        self.network, self.envs, self.tally = network, envs, Tally(envs)
        self.moment = envs.reset(derive(seed, "train", start, envs.size))
        self.rows, agents = self.moment.view.alive.shape
        self.actor = Actor(network, self.rows, agents, derive_one(seed, "actions", start))
        wanted = math.ceil(batch / envs.size)
        stretches = math.ceil(wanted / STRETCH)
        self.stretch = math.ceil(wanted / stretches)
        self.length, self.earlier = stretches * self.stretch, network.settings.context - 1
        self.steps = self.length * envs.size

        def series(like: Tensor, extra: int = 0) -> Tensor:
            return like.new_zeros(self.length + extra, *like.shape)

        self.frames = Frame.of(self.moment.view, self.actor.trail).map(lambda part: series(part, self.earlier))
        self.states = State(*map(series, self._state(self.moment)))
        self.actions = series(self.actor.trail.last_action)
        self.log_probs = series(self.actor.trail.age).float()
        self._latest: Tensor | None = None

    def collect(self, order: Tensor, gamma: float, lam: float) -> None:
        """Play on from where the last rollout stopped, with the agents deciding in `order`."""
        if self._latest is not None:
            for part in self.frames:
                part[: self.earlier] = _take(part, self._latest).unflatten(0, self._latest.shape)
        self.actor.refresh(self.frames.map(lambda part: part[: self.earlier]))
        values = self.log_probs.new_zeros(self.length + 1, self.rows)
        final_values, steps = torch.zeros_like(values[1:]), []
        for now in range(self.length):
            decision = self.actor.act(self.moment.view, deterministic=False, order=order)
            for series, part in zip(self.frames, decision.frame, strict=True):
                series[self.earlier + now] = part
            for series, part in zip(self.states, self._state(self.moment), strict=True):
                series[now] = part
            self.actions[now], self.log_probs[now] = decision.actions, decision.log_probs
            values[now] = self._value(decision.encoded, self.moment)

            step = self.envs.step(decision.actions.cpu().numpy())
            steps.append((step.reward.astype(np.float32), step.done, step.heir))
            if step.final is not None:
                cut_off = torch.as_tensor(step.truncated, device=values.device)
                final_values[now, cut_off] = self._value(self.actor.peek(step.final.view, cut_off), step.final)
            self.actor.forget(step.left)
            self.tally.add(step)
            self.moment = step.next
        values[-1] = self._value(self.actor.peek(self.moment.view, slice(None)), self.moment)
        next_up = torch.as_tensor(self.moment.view.alive, device=values.device)
        acted = torch.cat([self.frames.alive[self.earlier :], next_up[None]]).any(-1)
        self.acted = acted[:-1]
        rewards, done, heirs = (
            torch.as_tensor(np.stack(part), device=values.device) for part in zip(*steps, strict=True)
        )
        self.advantages = gae(Outcomes(rewards, done, final_values, heirs), values, acted, gamma, lam)
        self.returns = self.advantages + values[:-1]
        self._line_up()

    def _line_up(self) -> None:
        """Close the gaps in which rows waited, so that a stretch holds consecutive steps of its own row."""
        device, counts = self.acted.device, self.acted.sum(0)
        earlier, rows = torch.arange(self.earlier, device=device)[:, None], torch.arange(self.rows, device=device)
        times = torch.cat(
            [earlier.expand(-1, self.rows), self.earlier + (~self.acted).byte().argsort(dim=0, stable=True)]
        )
        self._timeline = times * self.rows + rows  # places in the frames, with time and row flattened
        self._latest = self._timeline.gather(0, counts + earlier)
        firsts = torch.arange(0, self.length, self.stretch, device=device)[:, None]
        self._firsts = (firsts * self.rows + rows)[firsts < counts]
        self.stretches = len(self._firsts)

    def minibatch(self, stretches: Tensor) -> Minibatch:
        """The stretches with these numbers, from 0 to `self.stretches`."""
        device = self.actions.device
        later = self.rows * torch.arange(self.earlier + self.stretch, device=device)[:, None]
        index = self._timeline.flatten()[self._firsts[stretches.to(device)] + later]
        take = partial(_take, places=index[self.earlier :] - self.earlier * self.rows)
        stretch = self.frames.map(lambda part: _take(part, index).unflatten(0, index.shape))
        return Minibatch(
            stretch=stretch,
            actions=take(self.actions).unflatten(0, (self.stretch, -1)),
            alive=stretch.alive[self.earlier :].flatten(0, 1),
            log_probs=take(self.log_probs),
            state=State(*map(take, self.states)),
            advantages=take(self.advantages),
            returns=take(self.returns),
        )

    def update_scales(self) -> None:
        """Show this rollout to the network's normalisers. Only after its update: they are frozen until then."""
        assert self.network.critic is not None
        self.network.update_scales(self.frames.map(lambda part: part[self.earlier :]))
        self.network.critic.update_scale(State(*(part.flatten(0, 1) for part in self.states)))

    def _state(self, moment: Moment) -> State[Tensor]:
        return State(*(torch.as_tensor(part, device=self.network.device) for part in moment.state))

    @torch.no_grad()
    def _value(self, encoded: Tensor, moment: Moment) -> Tensor:
        alive = torch.as_tensor(moment.view.alive, device=encoded.device)
        return self.network.value(encoded, alive, self._state(moment))


def _take(series: Tensor, places: Tensor) -> Tensor:
    return series.flatten(0, 1).index_select(0, places.flatten())
