import numpy as np
import pytest
from gymnasium import spaces
from support import assert_acting_and_training_agree, batch_of, lively_policy, log_probs, mid_battle, rollout_of
from toys import Churn, Mixed, Noisy, Shown

import pettingtimat as pt
from pettingtimat.model.actor import Actor
from pettingtimat.model.frame import Frame, Trail
from pettingtimat.model.normaliser import Normaliser
from pettingtimat.wrappers.smac.maps import standard_maps


def test_weight_shapes_depend_on_neither_the_map_nor_the_context():
    small, large = pt.TIMAT("smacsim/3m", context=1), pt.TIMAT("smacsim/2c_vs_64zg", context=200)
    assert {k: v.shape for k, v in small.state_dict().items()} == {k: v.shape for k, v in large.state_dict().items()}


@pytest.mark.parametrize("name", [*standard_maps(), "random"])
def test_one_set_of_weights_plays_legally_on_every_map(name):
    envs = batch_of(f"smacsim/{name}", 2)
    view, state = envs.reset(np.arange(2))
    actor = Actor(lively_policy("smacsim/3m"), 2, view.alive.shape[1], seed=0)
    for _ in range(8):
        _, actions, chosen_log_probs, _ = actor.act(view, deterministic=False, state=state)
        assert np.isfinite(chosen_log_probs).all()
        assert np.take_along_axis(view.action_mask, actions.astype(int), 2)[view.alive].all()
        view, state = envs.step(actions).next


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
    assert_acting_and_training_agree(policy, rollout_of(policy, env, batch), policy.entities.token)


def test_actions_are_drawn_as_often_as_training_says_they_are_likely():
    policy, view = lively_policy("smacsim/3m"), batch_of("smacsim/3m", 1).reset(np.arange(1)).view
    frame = mid_battle("smacsim/3m", 7, size=1)[0]
    view = view._make(part.repeat(20_000, 0) for part in frame[: len(view)])
    decision = Actor(policy, 20_000, 3, seed=0).act(view, deterministic=False)
    joint, firsts, counts = np.unique(decision.actions[..., 0].astype(int), True, False, True, axis=0)
    each = log_probs(policy, decision.frame.map(lambda part: part[firsts]), joint)
    assert (joint >= 6).any()
    likelihood = np.exp(np.take_along_axis(each, joint[..., None], 2).sum((1, 2)))
    np.testing.assert_allclose(counts / 20_000, likelihood, atol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_an_agent_depends_on_earlier_agents_actions_and_not_on_later_ones(seed):
    policy, (frame, actions) = lively_policy("smacsim/8m", context=1), mid_battle("smacsim/8m", 8, seed=seed)
    order = np.random.default_rng(seed).permutation(8)
    changed = actions.copy()
    changed[:, order[3:]] = (changed[:, order[3:]] + 3) % 14
    before, after = log_probs(policy, frame, actions, order), log_probs(policy, frame, changed, order)
    np.testing.assert_array_equal(before[:, order[:4]], after[:, order[:4]])
    assert not np.allclose(before[:, order[4:]], after[:, order[4:]], atol=1e-3)


@pytest.mark.parametrize("junk", [1e6, float("nan")])
def test_junk_in_padded_slots_changes_nothing(junk):
    padded = lambda: pt.make("smacsim/5m_vs_6m", max_allies=8, max_enemies=9)  # noqa: E731
    policy, (frame, actions) = lively_policy(padded, context=1), mid_battle(padded, 15)
    dead = ~frame.alive
    assert dead.any()
    spoiled = frame.map(np.copy)
    spoiled.entities[~frame.entity_mask | dead[..., None]] = junk
    spoiled.own[dead], spoiled.entity_mask[dead], spoiled.action_mask[dead] = junk, True, True
    spoiled.last_action[dead], spoiled.last_target[dead] = 7, 2
    clean, dirty = log_probs(policy, frame, actions), log_probs(policy, spoiled, np.where(dead, 8, actions))
    np.testing.assert_array_equal(clean, dirty)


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
    source = np.random.default_rng(seed).permutation(8)  # new enemy k is old source[k]
    rows, columns = np.append(source, np.arange(8, 16)), np.append(np.arange(6), 6 + source)
    moved = frame._replace(
        entities=frame.entities.take(rows, 2),
        entity_mask=frame.entity_mask.take(rows, 2),
        action_mask=frame.action_mask.take(columns, 2),
        last_action=columns.argsort()[frame.last_action.astype(int)].astype(np.float32),
        last_target=np.where(frame.last_target < 0, -1, rows.argsort()[frame.last_target]),
    )
    expected = log_probs(policy, frame, actions)[..., columns]
    np.testing.assert_allclose(
        np.exp(log_probs(policy, moved, columns.argsort()[actions])), np.exp(expected), atol=1e-5
    )


def test_history_reaches_back_context_steps_but_never_past_the_episodes_start():
    policy, view = lively_policy(Noisy, context=3), batch_of(Noisy, 6).reset(np.arange(6)).view

    def felt(lag, age):
        frames = Frame.of(view, Trail.fresh((6, 2), policy.features))._replace(age=np.full((6, 2), age))
        changed = frames._replace(own=frames.own + (np.arange(6) == 5 - lag)[:, None, None].astype(np.float32))
        return not np.array_equal(*(log_probs(policy, each, np.zeros((1, 2)), earlier=5) for each in (frames, changed)))

    assert [felt(lag, age=50) for lag in range(5)] == [True, True, True, False, False]
    assert [felt(lag, age=1) for lag in range(3)] == [True, True, False]


def test_an_agent_with_no_legal_action_stays_finite():
    frame, actions = mid_battle("smacsim/3m")
    frame.action_mask[:] = False
    assert np.isfinite(log_probs(lively_policy("smacsim/3m", context=1), frame, actions)).all()


def test_normaliser_matches_the_statistics_of_all_it_has_seen():
    samples = (np.random.default_rng(0).normal(size=(300, 3)) * [1e6, 1e-3, 0] + 5).astype(np.float32)
    normaliser = Normaliser(3)
    for part in np.split(samples, [70, 70, 200]):
        normaliser.update(part)
    standard = normaliser.standardise(samples)
    np.testing.assert_allclose([standard.mean(0), standard.std(0)], [[0, 0, 0], [1, 1, 0]], atol=1e-3)
    far = normaliser.standardise(np.array([-1e9, 9, 5.5], np.float32))
    assert far.tolist() == [-10, 10, 0.5]  # the last is the constant feature, when it first varies
