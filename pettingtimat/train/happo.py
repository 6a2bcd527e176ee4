"""Online TIMAT: HAPPO on one shared network."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from os import PathLike
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor

from ..policy import TIMAT, as_policy
from ..seeds import derive_one, seeded_weights
from ..settings import EnvSettings, HappoSettings
from ..wrappers.tally import return_columns
from ..wrappers.task import EnvLike, Task
from .advantages import usual_gamma
from .cpu import acting_threads
from .evaluate import evaluate
from .folder import Row
from .mastery import Mastery
from .objective import clipped_objective, happo_factor, log_ratios
from .rollout import Minibatch, Rollout
from .run import Run

_COLUMNS = (
    "episodes", "mean_return", "win_rate", "mean_length", "eval_episodes", "eval_mean_return", "eval_win_rate",
    "policy_loss", "value_loss", "entropy", "kl", "updates",
)  # fmt: skip
_SLOWER, _FASTER, _SLOWEST = 0.7, 1.1, 0.01
_EVAL_EPISODES, _EVAL_SHARE = 64, 0.2


class HAPPO:
    """Trains `policy` on `env`, in place. `settings` are those of `HappoSettings`.

    With `out`, the run is kept in that folder, and with `resume` it goes on from the checkpoint there.
    `callback` is given each row of the metrics.
    """

    def __init__(
        self,
        policy: TIMAT | str | PathLike,
        env: EnvLike | Task,
        *,
        out: str | PathLike | None = None,
        resume: bool = False,
        progress: bool = True,
        callback: Callable[[Row], object] | None = None,
        **settings: Any,
    ) -> None:
        self.policy, task = as_policy(policy), Task.of(env)
        recipe = task.storable_recipe
        subject = {"env": recipe.name, "env_arg": recipe.written_args()} if recipe else {}
        teams = settings.pop("teams", None)
        if teams is not None or self.policy.teams:  # otherwise, a resumed run's own
            settings["teams"] = self.policy.teams if teams is None else teams
        self.run = Run(self.policy, HappoSettings, settings, subject, out, resume, progress, callback)
        self.settings = self.run.settings
        self.task = self.policy.fitted(task, self.settings.teams)
        self.task.refuse_rivals()
        self.policy.adopt(self.task)
        self.policy.team_reward = self.settings.team_reward
        self.policy.masks_in_infos = self.task.findings().masks_in_infos
        self.gamma = (
            usual_gamma(self.task.findings().time_limit) if self.settings.gamma is None else self.settings.gamma
        )
        with seeded_weights(self.settings.seed, "critic"):
            self.policy.add_critic(self.task.state.sizes)
        other_teams = return_columns(len(self.task.roster.team_names()))[1:]
        self.run.prepare((*_COLUMNS, *other_teams), str(recipe or "training" + " (simulator)" * task.simulated))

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
            self._mastery = Mastery(envs.size)
            with run.learning(steps):
                while run.unfinished():
                    self._iterate(rollout)
        return self

    def _iterate(self, rollout: Rollout) -> None:
        settings, run = self.settings, self.run
        order = torch.randperm(self.task.roster.spec.agents, generator=run.generator).to(self.policy.device)
        with acting_threads(rollout.log_probs[0].numel()):
            rollout.collect(order, self.gamma, settings.gae_lambda)
        # One team's perfect record would be another's reason to learn.
        self._resting = not any(self.task.roster.spec.teams) and self._mastery.reached(rollout.tally.returns())
        row = rollout.tally.take() | self._update(rollout, order)
        if not self._resting:
            rollout.update_scales()
        # An instance that can't be copied is in the middle of an episode, so it can't be evaluated on.
        if run.advance(rollout.steps, settings.evals) and self.task.new:
            row |= self._evaluate(row)
        run.log(row)

    def _update(self, rollout: Rollout, order: Tensor) -> Row:
        self.policy.return_scale.update(rollout.returns[rollout.acted][:, None])
        spread, mean = torch.std_mean(rollout.advantages[rollout.acted], correction=0)
        rollout.advantages = (rollout.advantages - mean) / (spread + 1e-8)
        logged: dict[str, list[float]] = defaultdict(list)
        overshot = False
        # One turn for each agent, or a single turn for all at once.
        for agents in order[:, None] if self.settings.sequential else order[None]:
            fixed = self._factors(rollout, order) if self.settings.sequential else None
            for stretches in self._shuffled(rollout):
                factor = None if fixed is None else fixed[:, stretches].flatten(0, 1)
                loss, figures = self._loss(rollout.minibatch(stretches), order, agents, factor)
                if figures["kl"] > self.settings.max_kl:
                    overshot = True
                    break
                self.run.descend(loss)
                for name, figure in figures.items():
                    logged[name].append(figure)
        # The step that went too far has been taken, so only shorter steps can prevent the next.
        self.run.pace = max(self.run.pace * _SLOWER, _SLOWEST) if overshot else min(self.run.pace * _FASTER, 1)
        return {"updates": len(logged.get("kl", []))} | {name: fmean(all_) for name, all_ in logged.items()}

    def _loss(
        self, batch: Minibatch, order: Tensor, agents: Tensor, factor: Tensor | None
    ) -> tuple[Tensor, dict[str, float]]:
        """The loss of `agents`. Without a `factor`, it comes from the present weights."""
        settings, policy = self.settings, self.policy
        assert policy.critic is not None
        with torch.set_grad_enabled(not self._resting):  # then only the critic learns
            present, encoded = policy(batch.stretch, batch.actions, order)
        log_ratio = log_ratios(present, batch.actions, batch.log_probs, batch.alive)
        factor = happo_factor(log_ratio, order, settings.max_factor) if factor is None else factor
        learners = batch.alive[:, agents]

        def mean(each: Tensor) -> Tensor:
            return (each[:, agents] * learners).sum() / learners.sum().clamp(min=1)

        policy_loss = -mean(clipped_objective(log_ratio, factor, batch.advantages, settings.clip))
        entropy = mean(present.entropy())
        values = policy.critic(encoded, batch.alive, batch.state)
        value_loss = (values - policy.return_scale(batch.returns))[batch.alive.any(1)].square().mean()
        bonus = settings.entropy + settings.rival_entropy * self.run.share_left * any(self.task.roster.spec.teams)
        loss = policy_loss - bonus * entropy + settings.value_weight * value_loss
        kl = mean(log_ratio.detach().expm1() - log_ratio.detach())
        figures = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "kl": kl}
        return loss, {name: figure.item() for name, figure in figures.items()}

    @torch.no_grad()
    def _factors(self, rollout: Rollout, order: Tensor) -> Tensor:
        """(T, stretches, N) factors under the present weights: shared weights move every agent's ratio."""
        factors = []
        for stretches in self._split(torch.arange(rollout.stretches)):
            batch = rollout.minibatch(stretches)
            present, _ = self.policy(batch.stretch, batch.actions, order)
            log_ratio = log_ratios(present, batch.actions, batch.log_probs, batch.alive)
            factors.append(happo_factor(log_ratio, order, self.settings.max_factor).view(batch.actions.shape[:3]))
        return torch.cat(factors, 1)

    def _shuffled(self, rollout: Rollout) -> Iterator[Tensor]:
        for _ in range(self.settings.epochs):
            yield from self._split(torch.randperm(rollout.stretches, generator=self.run.generator))

    def _split(self, stretches: Tensor) -> tuple[Tensor, ...]:
        return stretches.tensor_split(min(self.settings.minibatches, len(stretches)))

    def _evaluate(self, latest: Row) -> Row:
        settings, run = self.settings, self.run
        lengths = [row["mean_length"] for row in (*run.metrics, latest) if row["mean_length"]][-10:]
        length = min(fmean(lengths or [settings.max_steps]), settings.max_steps)
        affordable = round(_EVAL_SHARE * (run.goal - run.start) / settings.evals / length)
        episodes = settings.eval_episodes or min(max(affordable, 1), _EVAL_EPISODES)
        shared = {name: getattr(settings, name) for name in EnvSettings.names()}
        with run.paused():
            seed = derive_one(settings.seed, "evaluation", run.step)
            result = evaluate(self.policy, self.task, episodes, seed=seed, **shared)
        return {"eval_episodes": episodes, "eval_mean_return": result.mean_return, "eval_win_rate": result.win_rate}
