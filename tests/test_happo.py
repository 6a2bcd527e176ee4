import numpy as np
import pytest
import torch
from support import QUICK, batch_of, lively_policy, same_weights
from toys import Cue, Noisy, Roles, Toy

import pettingtimat as pt
from pettingtimat.model.actor import Actor
from pettingtimat.model.distribution import FORBIDDEN, Distribution
from pettingtimat.model.network import Percept
from pettingtimat.train import happo
from pettingtimat.train.advantages import Outcomes, gae
from pettingtimat.train.mastery import Mastery
from pettingtimat.train.objective import clipped_objective, happo_factor, log_ratios
from pettingtimat.train.optimiser import Optimiser
from pettingtimat.train.rollout import Rollout
from pettingtimat.wrappers.contract import StateFeatures


def column(*values):
    return np.array(values)[:, None]


def test_gae_on_a_worked_example():
    # Errors: 1 + .5*2 - 1 = 1;  0 + .5*8 - 2 = 2 (cut off, final value 8);  3 + .5*4 - 3 = 2.
    rewards, values, acted = column(1.0, 0, 3), column(1.0, 2, 3, 4), column(True, True, True, True)
    outcomes = Outcomes(rewards, column(False, True, False), column(0.0, 8, 0)[..., None], column(0, 0, 0))
    advantages = gae(outcomes, values[..., None], acted, 0.5, 0.5)[..., 0]
    assert advantages[:, 0].tolist() == [1 + 0.25 * 2, 2, 2]


def test_what_comes_while_a_row_waits_belongs_to_its_last_action():
    # It acts at 0, 2 and 5. The episode ends at 3, and at the rollout's end it is still waiting.
    acted, done = column(*map(bool, [1, 0, 1, 0, 0, 1, 0])), column(*map(bool, [0, 0, 0, 1, 0, 0]))
    rewards, values = column(1.0, 2, 0, -4, 50, 7), column(1.0, 99, 2, 99, 99, 3, 99)
    advantages = gae(
        Outcomes(rewards, done, np.zeros((6, 1, 1)), np.zeros((6, 1))), values[..., None], acted, 0.5, 0.5
    )[..., 0]
    assert advantages[:, 0].tolist() == [(1 + 2 + 0.5 * 2 - 1) + 0.25 * -6, 0, -4 - 2, 0, 0, 0]


@pytest.mark.parametrize(
    ("length", "truncates", "gamma", "lam"),
    [(5, True, 0.9, 0.5), (25, True, 0.92, 0.52), (25, False, 0.99, 0.8), (280, True, 0.99, 0.8)],
)
def test_advantages_look_no_further_than_a_short_time_limit_unless_told(length, truncates, gamma, lam):
    env = Toy(length=length, truncates=truncates)
    usual, told = pt.HAPPO(pt.TIMAT(env), env), pt.HAPPO(pt.TIMAT(env), env, gamma=0, gae_lambda=0)
    assert (usual.courses[0].gamma, usual.courses[0].gae_lambda) == pytest.approx((gamma, lam))
    assert (told.courses[0].gamma, told.courses[0].gae_lambda) == (0, 0)


@pytest.mark.parametrize("seed", range(5))
def test_gae_with_lambda_one_is_the_discounted_return_less_the_value(seed):
    rng = np.random.default_rng(seed)
    rewards, values, done = rng.normal(size=20), rng.normal(size=21), rng.random(20) < 0.2
    finals = np.where(rng.random(20) < 0.5, rng.normal(size=20), 0)
    expected = []
    for start in range(20):
        end = next((step for step in range(start, 20) if done[step]), 19)
        path = [*rewards[start : end + 1], finals[end] if done[end] else values[20]]
        expected.append(sum(0.9**lag * reward for lag, reward in enumerate(path)) - values[start])
    outcomes = Outcomes(rewards[:, None], done[:, None], finals[:, None, None], np.zeros((20, 1)))
    ours = gae(outcomes, values[:, None, None], np.ones((21, 1), bool), 0.9, 1.0)
    np.testing.assert_allclose(ours[:, 0, 0], expected, atol=1e-5)


@pytest.mark.parametrize(("truncates", "value"), [(True, 10), (False, 1)])
def test_a_reward_of_one_is_worth_ten_if_cut_off_and_one_if_it_really_ends(truncates, value):
    env = Toy(length=5 if truncates else 1, truncates=truncates)
    policy = pt.TIMAT(env, width=16)
    pt.HAPPO(policy, env, **QUICK, gamma=0.9, gae_lambda=0.95).learn(6000)
    moment = batch_of(env, 1).reset(np.zeros(1))
    estimate = policy.return_scale.restore(Actor(policy, 1, 2, seed=0).values(moment))
    assert estimate.item() == pytest.approx(value, rel=0.05)


def test_truncation_bootstraps_from_the_final_observation_not_the_next_episodes_first():
    class Clock(Toy):
        def observe(self, agent):
            return np.full(3, self.time, np.float32)

    class ReadsTheClock(pt.TIMAT):
        def perceive(self, frame, *rest):
            return Percept(super().perceive(frame, *rest).detail, torch.as_tensor(frame.own[:, 0, :1]))

    rollout = Rollout(ReadsTheClock(Clock(length=3)), batch_of(Clock(length=3), 1), 4, seed=0, start=0, threads=1)
    rollout.collect(np.arange(2), gamma=0.5, lam=0.0)
    assert rollout.returns[:4, 0, 0].tolist() == [1 + 0.5 * time for time in (1, 2, 3, 1)]


@pytest.mark.parametrize("seed", range(5))
def test_happo_objective_equals_a_plain_agent_by_agent_reference(seed):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(30, 5, 4, generator=generator, requires_grad=True)
    log_probs, actions = logits.log_softmax(-1), torch.randint(4, (30, 5), generator=generator)
    old = log_probs.detach().gather(-1, actions[..., None])[..., 0] + 0.4 * torch.randn(30, 5, generator=generator)
    alive, advantages = torch.rand(30, 5, generator=generator) < 0.8, torch.randn(30, generator=generator)
    order = torch.randperm(5, generator=generator)

    expected = 0
    for row in range(30):
        product = 1.0
        for agent in order.tolist():
            if alive[row, agent]:
                ratio = (log_probs[row, agent, actions[row, agent]] - old[row, agent]).exp()
                weighted = min(max(product, 0.5), 2.0) * advantages[row]
                expected = expected + min(ratio * weighted, ratio.clamp(0.8, 1.2) * weighted)
                product *= ratio.item()

    log_ratio, spots = (log_probs.gather(-1, actions[..., None])[..., 0] - old)[alive], np.flatnonzero(alive)
    weighted = torch.as_tensor(happo_factor(log_ratio, spots, 30, order.numpy(), 2.0)) * advantages[:, None]
    ours = clipped_objective(log_ratio, weighted[alive], 0.2).sum()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits, retain_graph=True) for each in (ours, expected)))


def test_the_factor_stays_finite_over_a_hundred_agents():
    factor = happo_factor(torch.tensor([20.0] * 100 + [-1e9] * 100), np.arange(200), 2, np.arange(100), 2.0)
    np.testing.assert_allclose(factor, [[1] + [2] * 99, [1] + [0.5] * 99], rtol=1e-6)


def test_sequential_turns_use_predecessors_ratios_from_the_weights_at_the_turns_start(monkeypatch):
    trainer = pt.HAPPO(lively_policy(Noisy(agents=3)), Noisy(agents=3), **QUICK, sequential=True, max_kl=100)
    turns, loss = {}, happo.happo_loss

    def spy(policy, batch, factor, terms, settings):
        (agent,) = np.flatnonzero(terms.agent_weights)
        if agent not in turns:  # the turn's first step: the weights haven't moved since it began
            scores, ratios = policy(batch.stretch, terms.order), np.ones_like(factor)
            ratios.put(scores.spots, log_ratios(scores, batch).exp().detach())
            turns[agent] = factor[:, agent], ratios[:, list(turns)].prod(1).clip(0.5, 2)
            assert list(turns) == terms.order[: len(turns)].tolist()
        return loss(policy, batch, factor, terms, settings)

    monkeypatch.setattr(happo, "happo_loss", spy)
    trainer.learn(64)
    assert trainer.metrics[0]["updates"] == 3 * trainer.settings.epochs * trainer.settings.minibatches
    for used, expected in turns.values():
        np.testing.assert_allclose(used, expected, atol=1e-4)
    assert abs(used - 1).max() > 0.01


@pytest.mark.parametrize("sequential", [False, True])
def test_both_schemes_teach_identical_agents_different_roles(sequential):
    policy = pt.TIMAT(Roles, width=32)
    pt.HAPPO(policy, Roles, **QUICK, sequential=sequential).learn(3000)
    assert pt.evaluate(policy, Roles, 64).mean_return > 0.95


@pytest.mark.parametrize(("delay", "context"), [(2, 2), (2, 3), (5, 5), (5, 6)])
def test_a_cue_is_learned_only_when_the_context_reaches_it(delay, context):
    env = Cue(delay)
    policy = pt.TIMAT(env, context=context, width=32)
    pt.HAPPO(policy, env, **QUICK | {"envs": 8, "batch": 256}).learn(8000)
    score = pt.evaluate(policy, env, 400).mean_return
    assert score > 0.95 if context > delay else 0.4 < score < 0.6


def test_a_large_divergence_stops_the_update():
    trainer = pt.HAPPO(pt.TIMAT(Noisy), Noisy, **QUICK, lr=0.3, epochs=20).learn(64)
    assert 1 <= trainer.metrics[0]["updates"] < 10


def test_the_rate_falls_after_a_stopped_update_and_recovers_and_a_resumed_run_keeps_it(tmp_path):
    first = pt.HAPPO(pt.TIMAT(Noisy), Noisy, **QUICK, lr=0.004, max_kl=1e-6, out=tmp_path).learn(128)
    later = pt.HAPPO(pt.TIMAT(Noisy), Noisy, progress=False, max_kl=99, out=tmp_path, resume=True).learn(256)
    assert [row["lr"] for row in first.metrics] == pytest.approx([0.004, 0.002 * 0.7])
    assert [row["lr"] for row in later.metrics[2:]] == pytest.approx([0.002 * 0.49, 0.001 * 0.49 * 1.1])


def test_a_policy_rests_while_it_is_perfect_and_learns_again_when_it_is_not():
    class Fickle(Toy):
        wanted = 1

        def reward(self, actions):
            return float(actions["agent_0"] == Fickle.wanted)

    def note(row):
        moved = [not torch.equal(block[-1].weight, old) for block, old in zip(blocks, weights, strict=True)]
        seen.append((row["mean_return"] == 1, *moved))
        weights[:] = [block[-1].weight.clone() for block in blocks]
        Fickle.wanted = int(row["step"] < 1280)

    env, seen = Fickle(agents=1, length=1, truncates=False), []
    trainer = pt.HAPPO(pt.TIMAT(env, width=16), env, **QUICK, callback=note)
    blocks = [trainer.policy.encoder.attention.hidden], trainer.policy.critic.value
    weights = [block[-1].weight.clone() for block in blocks]
    trainer.learn(1536)
    assert set(seen) == {(True, False, True), (False, True, True)} and seen[-1] == (False, True, True)


def test_equal_returns_are_no_mastery_unless_some_were_worse_and_none_better():
    mastery = Mastery(envs=4)
    streams = [np.zeros(50), np.array([0, 2]), np.ones(50), np.full(10, 2), np.zeros(0), np.full(6, 2), np.zeros(0)]
    assert [mastery.reached(returns) for returns in streams] == [False] * 5 + [True] * 2


def test_the_seed_decides_the_weights_and_evaluation_does_not_disturb_them():
    def trained(seed, **settings):
        return (
            pt.HAPPO(pt.TIMAT("smacsim/3m", seed=seed), "smacsim/3m", **QUICK | settings, seed=seed).learn(200).policy
        )

    assert same_weights(trained(1), trained(1, evals=3, eval_episodes=2))
    assert not same_weights(trained(1), trained(2))


def test_each_call_of_learn_adds_its_steps_and_decays_the_rate():
    trainer = pt.HAPPO(pt.TIMAT(Toy), Toy, **QUICK, lr=0.004).learn(128).learn(128)
    assert [(row["step"], row["lr"]) for row in trainer.metrics] == [
        (64, 0.004),
        (128, 0.002),
        (192, 0.004),
        (256, 0.002),
    ]


def test_the_critic_comes_with_online_training_and_is_kept_across_maps():
    policy = pt.TIMAT("smacsim/3m")
    assert policy.critic is None
    critic = pt.HAPPO(policy, "smacsim/3m", **QUICK).policy.critic
    assert pt.HAPPO(policy, "smacsim/MMM2", **QUICK).learn(64).policy.critic is critic
    policy.add_critic(StateFeatures(features=7))
    assert policy.critic is not critic


def test_vectors_follow_adam_exactly():
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    optimiser, adam = Optimiser(ours), torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5)
    for inputs in torch.randn(10, 4, 3):
        optimiser.descend(optimiser.gradient(ours(inputs).square().sum()), 0.01, max_norm=0.5)
        adam.zero_grad()
        theirs(inputs).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (70, 33)])
def test_a_matrix_step_is_near_the_gradients_polar_factor(shape):
    layers = torch.nn.ModuleList(torch.nn.Linear(*shape[::-1]) for _ in range(3))
    slopes, optimiser = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)), Optimiser(layers)
    before, biases = torch.stack([layer.weight for layer in layers]), [layer.bias.clone() for layer in layers]
    optimiser.descend(optimiser.gradient((before * slopes).sum()), 0.1, 1e9)
    step = (before - torch.stack([layer.weight for layer in layers])) / (0.1 * 0.4 * max(shape) ** 0.5)
    left, _, right = torch.linalg.svd(slopes, full_matrices=False)
    torch.testing.assert_close(left.mT @ step @ right.mT, torch.eye(min(shape)).expand(3, -1, -1), atol=0.35, rtol=0)
    assert all(torch.equal(layer.bias, bias) for layer, bias in zip(layers, biases, strict=True))  # they were unused


def test_a_gradient_that_is_not_finite_never_reaches_the_weights():
    layer = torch.nn.Linear(16, 16)
    before, optimiser = layer.weight.clone(), Optimiser(layer)
    with pytest.raises(FloatingPointError):
        optimiser.descend(optimiser.gradient(layer(torch.full((16,), torch.nan)).sum()), 0.1, 1.0)
    assert torch.equal(layer.weight, before)


@pytest.mark.parametrize("seed", range(5))
def test_kind_entropy_counts_all_targets_as_one(seed):
    generator = torch.Generator().manual_seed(seed)
    logits = 3 * torch.randn(6, 1, 9, generator=generator)
    logits[0, :, 4:] = logits[1, :, :4] = FORBIDDEN  # one has no target, and one nothing else
    logits.requires_grad_()
    none, plain = torch.zeros(6, 0), (torch.arange(9) < 4).float().expand(6, 1, 9)
    entropy = Distribution(logits.log_softmax(-1), none, none, none, plain).kind_entropy()
    merged = torch.cat([logits[:, 0, :4], logits[:, 0, 4:].logsumexp(1, keepdim=True)], 1)
    expected = torch.distributions.Categorical(logits=merged).entropy()
    assert entropy.tolist() == pytest.approx(expected.tolist(), abs=1e-4)
    assert torch.allclose(*(torch.autograd.grad(each.sum(), logits)[0] for each in (entropy, expected)), atol=1e-4)


@pytest.mark.parametrize(("env", "entropy", "matters"), [("smacsim/3m", 0.002, True), (Roles, 0.02, False)])
def test_kind_entropy_and_a_smaller_bonus_are_for_actions_that_aim(env, entropy, matters):
    first, second = (pt.HAPPO(pt.TIMAT(env), env, **QUICK, kind_entropy=weight).learn(64) for weight in (0, 1))
    assert first.settings.entropy == entropy
    assert same_weights(first.policy, second.policy) != matters
