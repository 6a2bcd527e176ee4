"""Online TIMAT: HAPPO on one shared network."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from os import PathLike
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor

from ..policy import TIMAT, as_policy
from ..seeds import derive_one, seeded_weights
from ..settings import HappoSettings
from ..wrappers.task import EnvLike, Task
from .cpu import acting_threads
from .evaluate import evaluate
from .folder import Row
from .objective import clipped_objective, happo_factor, log_ratios
from .rollout import Minibatch, Rollout
from .run import Run

_COLUMNS = (
    "episodes", "mean_return", "win_rate", "mean_length", "eval_mean_return", "eval_win_rate",
    "policy_loss", "value_loss", "entropy", "kl", "updates",
)  # fmt: skip


class HAPPO:
    """Trains `policy` on `env`, in place. `settings` are those of `HappoSettings`.

    With `out`, the run is kept in that folder, and with `resume` it goes on from the checkpoint there.
    """

    def __init__(
        self,
        policy: TIMAT | str | PathLike,
        env: EnvLike | Task,
        *,
        out: str | PathLike | None = None,
        resume: bool = False,
        progress: bool = True,
        **settings: Any,
    ) -> None:
        self.policy, self.task = as_policy(policy), Task.of(env)
        self.policy.adopt(self.task)
        recipe = self.policy.recipe
        subject = {"env": recipe.name, "env_arg": recipe.written_args()} if recipe else {}
        self.run = Run(self.policy, HappoSettings, settings, subject, out, resume, progress)
        self.settings = self.run.settings
        self.policy.team_reward = self.settings.team_reward
        with seeded_weights(self.settings.seed, "critic"):
            self.policy.add_critic(self.task.state.sizes)
        self.run.prepare(_COLUMNS, str(recipe or "training" + " (simulator)" * self.task.simulated))

    @property
    def metrics(self) -> list[Row]:
        """The rows of `metrics.csv`."""
        return self.run.metrics

    def learn(self, steps: int) -> Self:
        """Train for `steps` environment steps, in whole rollouts. Those of a resumed run count toward them."""
        settings, run = self.settings, self.run
        summed = settings.team_reward == "sum"
        with closing(self.task.batch(settings.envs, settings.batch, settings.workers, sum_rewards=summed)) as envs:
            rollout = Rollout(self.policy, envs, settings.batch, settings.seed, run.step)
            with run.learning(steps):
                while run.unfinished():
                    self._iterate(rollout)
        return self

    def _iterate(self, rollout: Rollout) -> None:
        settings, run = self.settings, self.run
        order = torch.randperm(self.task.team.spec.agents, generator=run.generator).to(self.policy.device)
        with acting_threads(rollout.actions[0].numel()):
            rollout.collect(order, settings.gamma, settings.gae_lambda)
        self._note_masks(rollout)
        row = rollout.tally.take() | self._update(rollout, order)
        rollout.update_scales()
        # An instance that can't be copied is in the middle of an episode, so it can't be evaluated on.
        if run.advance(rollout.steps, settings.evals) and self.task.copyable:
            row |= self._evaluate()
        run.log(row)

    def _note_masks(self, rollout: Rollout) -> None:
        """Only play shows that an environment keeps masks in its infos, which a bound team must then be given."""
        for slot, member in enumerate(self.task.team.members.values()):
            if "action_mask" not in member.keys and not self.policy.masks_in_infos:
                masks = rollout.frames.action_mask[:, :, slot, : member.action.n][rollout.frames.alive[:, :, slot]]
                self.policy.masks_in_infos = not masks.all()

    def _update(self, rollout: Rollout, order: Tensor) -> Row:
        self.policy.return_scale.update(rollout.returns.view(-1, 1))
        spread, mean = torch.std_mean(rollout.advantages, correction=0)
        rollout.advantages = (rollout.advantages - mean) / (spread + 1e-8)
        logged: dict[str, list[float]] = defaultdict(list)
        # One turn for each agent, or a single turn for all at once.
        for agents in order[:, None] if self.settings.sequential else order[None]:
            fixed = self._factors(rollout, order) if self.settings.sequential else None
            for stretches in self._shuffled(rollout):
                factor = None if fixed is None else fixed[:, stretches].flatten(0, 1)
                loss, figures = self._loss(rollout.minibatch(stretches), order, agents, factor)
                if figures["kl"] > self.settings.max_kl:
                    break
                self.run.descend(loss)
                for name, figure in figures.items():
                    logged[name].append(figure)
        return {"updates": len(logged.get("kl", []))} | {name: fmean(all_) for name, all_ in logged.items()}

    def _loss(
        self, batch: Minibatch, order: Tensor, agents: Tensor, factor: Tensor | None
    ) -> tuple[Tensor, dict[str, float]]:
        """The loss of `agents`. Without a `factor`, it comes from the present weights."""
        settings, policy = self.settings, self.policy
        assert policy.critic is not None
        log_probs, encoded = policy(batch.stretch, batch.actions, order)
        log_ratio = log_ratios(log_probs, batch.actions, batch.log_probs, batch.alive)
        factor = happo_factor(log_ratio, order, settings.max_factor) if factor is None else factor
        learners = batch.alive[:, agents]

        def mean(each: Tensor) -> Tensor:
            return (each[:, agents] * learners).sum() / learners.sum().clamp(min=1)

        policy_loss = -mean(clipped_objective(log_ratio, factor, batch.advantages, settings.clip))
        entropy = -mean((log_probs.exp() * log_probs).sum(-1))
        values = policy.critic(encoded, batch.alive, batch.state)
        value_loss = (values - policy.return_scale(batch.returns)).square().mean()
        loss = policy_loss - settings.entropy * entropy + settings.value_weight * value_loss
        kl = mean(log_ratio.detach().expm1() - log_ratio.detach())
        figures = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "kl": kl}
        return loss, {name: figure.item() for name, figure in figures.items()}

    @torch.no_grad()
    def _factors(self, rollout: Rollout, order: Tensor) -> Tensor:
        """(T, stretches, N) factors under the present weights: shared weights move every agent's ratio."""
        factors = []
        for stretches in self._split(torch.arange(rollout.stretches)):
            batch = rollout.minibatch(stretches)
            log_probs, _ = self.policy(batch.stretch, batch.actions, order)
            log_ratio = log_ratios(log_probs, batch.actions, batch.log_probs, batch.alive)
            factors.append(happo_factor(log_ratio, order, self.settings.max_factor).view_as(batch.actions))
        return torch.cat(factors, 1)

    def _shuffled(self, rollout: Rollout) -> Iterator[Tensor]:
        for _ in range(self.settings.epochs):
            yield from self._split(torch.randperm(rollout.stretches, generator=self.run.generator))

    def _split(self, stretches: Tensor) -> tuple[Tensor, ...]:
        return stretches.tensor_split(min(self.settings.minibatches, len(stretches)))

    def _evaluate(self) -> Row:
        settings = self.settings
        seed = derive_one(settings.seed, "evaluation", self.run.step)
        with self.run.paused():
            result = evaluate(
                self.policy, self.task, settings.eval_episodes, seed=seed, envs=settings.envs, workers=settings.workers
            )
        return {"eval_mean_return": result.mean_return, "eval_win_rate": result.win_rate}
