import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import batch_of, lively_policy, mid_battle
from toys import Churn, Mixed, Noisy, Shown

import pettingtimat as pt
from pettingtimat.model.actor import Actor
from pettingtimat.model.layers import Normaliser
from pettingtimat.train.rollout import Rollout
from pettingtimat.wrappers.smac.maps import standard_maps


def scores(policy, frame, actions, order=None):
    order = torch.arange(actions.shape[-1]) if order is None else order
    with torch.no_grad():
        return policy(frame, actions[..., None].float(), order)[0].log_probs[..., 0, :]


def test_weight_shapes_depend_on_neither_the_map_nor_the_context():
    small, large = pt.TIMAT("smacsim/3m", context=1), pt.TIMAT("smacsim/2c_vs_64zg", context=200)
    assert {k: v.shape for k, v in small.state_dict().items()} == {k: v.shape for k, v in large.state_dict().items()}


@pytest.mark.parametrize("name", [*standard_maps(), "random"])
def test_one_set_of_weights_plays_legally_on_every_map(name):
    envs = batch_of(f"smacsim/{name}", 2)
    view = envs.reset(np.arange(2)).view
    actor = Actor(lively_policy("smacsim/3m"), 2, view.alive.shape[1], seed=0)
    for _ in range(8):
        decision = actor.act(view, deterministic=False)
        assert np.take_along_axis(view.action_mask, decision.actions.long().numpy(), 2)[view.alive].all()
        assert decision.log_probs.isfinite().all()
        view = envs.step(decision.actions.numpy()).next.view


@pytest.mark.parametrize(
    ("env", "batch", "settings"),
    [
        ("smacsim/3m", 60, {"context": 4}),
        ("smacsim/MMM2", 150, {"context": 6, "heads": 2}),
        ("smacsim/random", 330, {"context": 1}),
        (Noisy, 9, {"context": 7}),  # the context is longer than a rollout
        (Noisy, 210, {"context": 40}),  # and a rollout is cut into several stretches
        (Mixed, 40, {"context": 3}),
        (Churn, 40, {"context": 3}),
        (lambda: Shown(spaces.Box(0, 255, (20, 30, 3), np.uint8), length=4), 20, {"context": 3}),
        ("classic/tictactoe", 20, {"context": 4, "teams": "each"}),
        ("classic/leduc_holdem", 230, {"context": 3, "teams": "each"}),  # a player may move twice running
        ("mpe/simple_tag", 40, {"context": 3, "teams": "adversary,agent"}),
    ],
)
def test_acting_and_training_agree_across_episodes_rollouts_and_updates(env, batch, settings):
    policy = lively_policy(env, **settings)
    task = policy.fitted(env)
    policy.add_critic(task.state.sizes)
    rollout, ended = Rollout(policy, task.batch(3, 3, 0, sum_rewards=False), batch, seed=0), 0
    generator = torch.Generator().manual_seed(0)
    for _ in range(6):
        order = torch.randperm(rollout.actions.shape[2], generator=generator)
        rollout.collect(order, 0.99, 0.95)
        ended += rollout.tally.take()["episodes"]
        sample = rollout.minibatch(torch.randperm(rollout.stretches, generator=generator))
        with torch.no_grad():
            chosen = policy(sample.stretch, sample.actions, order)[0].log_prob(sample.actions.flatten(0, 1))
        assert sample.alive.sum() == rollout.frames.alive[rollout.earlier :].sum()
        torch.testing.assert_close(chosen[sample.alive], sample.log_probs[sample.alive], atol=5e-4, rtol=0)
        rollout.update_scales()
        with torch.no_grad():  # as an update would, which leaves the cached history stale
            policy.entities.token.weight += 0.1 * torch.randn(policy.entities.token.weight.shape, generator=generator)
    assert ended > 0


@pytest.mark.parametrize("seed", range(4))
def test_an_agent_depends_on_earlier_agents_actions_and_not_on_later_ones(seed):
    policy, (frame, actions) = lively_policy("smacsim/8m", context=1), mid_battle("smacsim/8m", 8, seed=seed)
    order = torch.randperm(8, generator=torch.Generator().manual_seed(seed))
    changed = actions.clone()
    changed[..., order[3:]] = (changed[..., order[3:]] + 3) % 14
    before, after = scores(policy, frame, actions, order), scores(policy, frame, changed, order)
    assert torch.equal(before[:, order[:4]], after[:, order[:4]])
    assert not torch.allclose(before[:, order[4:]], after[:, order[4:]], atol=1e-3)


@pytest.mark.parametrize("junk", [1e6, float("nan")])
def test_junk_in_padded_slots_changes_nothing(junk):
    padded = lambda: pt.make("smacsim/5m_vs_6m", max_allies=8, max_enemies=9)  # noqa: E731
    policy, (frame, actions) = lively_policy(padded, context=1), mid_battle(padded, 15)
    dead = ~frame.alive
    assert dead.any()
    spoiled = frame.map(torch.clone)
    spoiled.entities[~frame.entity_mask | dead[..., None]] = junk
    spoiled.own[dead], spoiled.entity_mask[dead], spoiled.action_mask[dead] = junk, True, True
    spoiled.last_action[dead], spoiled.last_target[dead] = 7, 2
    clean, dirty = scores(policy, frame, actions), scores(policy, spoiled, torch.where(dead, 8, actions))
    assert torch.equal(clean[frame.alive[0]], dirty[frame.alive[0]])


def test_padding_to_a_larger_space_changes_no_probability():
    policy = lively_policy("smacsim/3m")
    plain, padded = pt.make("smacsim/3m"), pt.make("smacsim/3m", max_allies=7, max_enemies=9)
    teams, seen = ([policy.bind(env) for env in (plain, padded)], [env.reset(seed=0)[0] for env in (plain, padded)])
    while plain.agents:
        actions = [team.act(each, deterministic=True) for team, each in zip(teams, seen, strict=True)]
        assert actions[0] == actions[1]
        seen = [env.step(actions[0])[0] for env in (plain, padded)]


@pytest.mark.parametrize("seed", range(4))
def test_reordering_enemies_reorders_the_attack_logits(seed):
    policy, (frame, actions) = (lively_policy("smacsim/3s5z", context=1), mid_battle("smacsim/3s5z", 9, seed=seed))
    assert (actions >= 6).any() and (frame.last_target >= 0).any()
    source = torch.randperm(8, generator=torch.Generator().manual_seed(seed))  # new enemy k is old source[k]
    rows, columns = torch.cat([source, torch.arange(8, 16)]), torch.cat([torch.arange(6), 6 + source])
    moved = frame._replace(
        entities=frame.entities[..., rows, :],
        entity_mask=frame.entity_mask[..., rows],
        action_mask=frame.action_mask[..., columns],
        last_action=columns.argsort()[frame.last_action.long()].float(),
        last_target=torch.where(frame.last_target < 0, -1, rows.argsort()[frame.last_target]),
    )
    expected = scores(policy, frame, actions)[..., columns]
    torch.testing.assert_close(scores(policy, moved, columns.argsort()[actions]).exp(), expected.exp())


def test_history_reaches_back_context_steps_but_never_past_the_episodes_start():
    policy = lively_policy(Noisy, context=3)
    tokens, alive = torch.randn(6, 1, 2, 64), torch.ones(1, 1, 2, dtype=torch.bool)

    def felt(lag, age):
        changed, ages = tokens.clone(), torch.full((1, 1, 2), age)
        changed[-1 - lag] += torch.randn(2, 64)
        return not torch.equal(policy.encode(tokens, ages, alive), policy.encode(changed, ages, alive))

    assert [felt(lag, age=50) for lag in range(5)] == [True, True, True, False, False]
    assert [felt(lag, age=1) for lag in range(3)] == [True, True, False]


def test_an_agent_with_no_legal_action_stays_finite():
    frame, actions = mid_battle("smacsim/3m")
    frame.action_mask[:] = False
    assert scores(lively_policy("smacsim/3m", context=1), frame, actions).isfinite().all()


def test_normaliser_matches_the_statistics_of_all_it_has_seen():
    samples = torch.randn(300, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1e6, 1e-3, 0]) + 5
    normaliser = Normaliser(3)
    for part in samples.split(70):
        normaliser.update(part)
    standard = normaliser(samples)
    torch.testing.assert_close(standard.mean(0), torch.zeros(3), atol=1e-3, rtol=0)
    torch.testing.assert_close(standard.std(0, correction=0), torch.tensor([1.0, 1, 0]), atol=1e-3, rtol=0)
    assert normaliser(torch.tensor([0, 5, 5.5]))[2] == 0.5  # the constant feature, when it first varies
