"""A trained policy on other tasks, and one policy on several."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import QUICK, log_probs, mid_battle, same_weights
from toys import Mixed, Noisy, Shown, Toy

import pettingtimat as pt
from pettingtimat.model.normaliser import Normaliser
from pettingtimat.train.course import next_up
from pettingtimat.wrappers.smac.entities import ENTITY, OWN


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    data = pt.collect("random", "smacsim/3m", 20, out=tmp_path_factory.mktemp("data") / "a.h5", progress=False)
    return pt.Offline(pt.TIMAT("smacsim/3m"), data, progress=False).learn(10).policy


@pytest.fixture
def policy(pretrained):
    return copy.deepcopy(pretrained)


def test_a_new_critic_is_warmed_up_before_the_actor_moves(policy, pretrained):
    frame, actions = mid_battle("smacsim/3m")
    trainer = pt.HAPPO(policy, "smacsim/3m", **QUICK, warmup=256)
    critic = copy.deepcopy(policy.critic)
    trainer.learn(256)
    np.testing.assert_array_equal(log_probs(policy, frame, actions), log_probs(pretrained, frame, actions))
    assert not torch.equal(critic.value[0].weight, policy.critic.value[0].weight)
    assert not same_weights(trainer.learn(64).policy.decoder, pretrained.decoder)


def test_only_a_trained_policy_without_a_critic_is_warmed_up_and_resuming_changes_nothing(policy, tmp_path):
    assert pt.HAPPO(policy, "smacsim/8m", **QUICK).learn(64).settings.warmup > 0
    assert pt.HAPPO(policy, "smacsim/3m", **QUICK).settings.warmup == 0
    pt.Offline(policy, pt.collect("random", "smacsim/3m", 2, out=tmp_path / "a.h5"), progress=False).learn(1)
    assert pt.HAPPO(policy, "smacsim/3m", **QUICK).settings.warmup > 0  # its critic is stale
    new = pt.HAPPO(pt.TIMAT("smacsim/3m"), "smacsim/3m", out=tmp_path, **QUICK).learn(64)
    resumed = pt.HAPPO(tmp_path, "smacsim/3m", out=tmp_path, resume=True, progress=False)
    assert new.settings.warmup == 0 and resumed.settings == new.settings and not resumed.policy.own_scale.held


def test_a_feature_that_was_constant_in_the_data_has_no_effect_until_it_is_learned(policy):
    frame, actions = mid_battle("smacsim/3m")
    changed = frame.map(np.copy)
    changed.own[..., OWN.index("splash")] = changed.entities[..., ENTITY.index("max_shield")] = 0.9
    np.testing.assert_array_equal(log_probs(policy, changed, actions), log_probs(policy, frame, actions))
    before = policy.own_scale.scale.clone()
    pt.HAPPO(policy, "smacsim/2s3z", **QUICK, warmup=0).learn(256)
    assert (
        torch.equal(policy.own_scale.scale, before) and policy.entities.token.weight[:, OWN.index("max_shield")].any()
    )


def test_a_held_normaliser_only_widens_for_what_it_would_clip():
    scale, rng = Normaliser(3), np.random.default_rng(0)
    scale.update(np.float32(rng.normal(5, [1, 1, 0], (1000, 3))))
    scale.held.fill_(True)
    before, new = scale.scale.clone(), np.float32(rng.normal([7, 5, 5], [2, 500, 80], (1000, 3)))
    scale.update(new)
    assert torch.equal(scale.scale[0], before[0]) and scale.scale[1, 0] == before[1, 0]
    np.testing.assert_allclose(scale.standardise(new).std(0), [2, 1, 1], rtol=0.1)


@pytest.mark.parametrize("env", [Noisy, Mixed, lambda: Shown(spaces.Box(0, 255, (16, 16, 3), np.uint8))])
def test_other_features_get_new_layers_and_keep_the_shared_blocks(policy, pretrained, env, tmp_path, capsys):
    trainer = pt.HAPPO(policy, env, **QUICK, out=tmp_path)
    assert "New layers: the input embedding" in capsys.readouterr().err
    for name in ("obs_block", "encoder", "decoder.query", "decoder.heard"):
        assert same_weights(policy.get_submodule(name), pretrained.get_submodule(name))
    assert trainer.settings.warmup == 0 and policy.lacks_scales()
    assert same_weights(trainer.learn(64).policy, pt.load(tmp_path))
    assert pt.evaluate(tmp_path, env, 2, workers=0).episodes == 2


def test_a_baseline_is_not_refitted():
    with pytest.raises(pt.UsageError, match="use the one that it was trained on"):
        pt.HAPPO(pt.MAT(Toy), lambda: Toy(features=4))


class WithState(Shown):
    state_space = spaces.Box(0, 1, (2,))

    def state(self):
        return np.zeros(2, np.float32)


@pytest.mark.parametrize("sequential", [False, True])
def test_one_policy_learns_environments_of_different_sizes(sequential):
    envs = [lambda: Shown(spaces.Box(0, 1, (2,))), lambda: WithState(spaces.Box(0, 1, (5,)), agents=3)]
    policy = pt.TIMAT(envs, width=32)
    row = pt.HAPPO(policy, envs, **QUICK | {"evals": 1}, sequential=sequential).learn(3000).metrics[-1]
    assert min(row["env_1_return"], row["env_2_return"], row["eval_mean_return"]) > 0.8 and row["episodes"] == 128
    assert [pt.evaluate(policy, env, 32, deterministic=True).mean_return for env in envs] == [1, 1]


def test_all_environments_get_turns_and_the_lost_ones_most():
    courses = pt.HAPPO(pt.TIMAT(Toy), [Toy] * 12).courses
    for course in courses[2:]:
        course.win_rate = 1
    turns = np.bincount([course.number for _ in range(300) for course in next_up(courses)])
    assert turns[:2].min() > 4 * turns[2:].max() and turns.min() > 50


def test_copies_of_one_environment_play_different_episodes():
    row = pt.HAPPO(pt.TIMAT(Noisy), [Noisy, Noisy], **QUICK).learn(128).metrics[0]
    assert row["env_1_return"] != row["env_2_return"] and row["step"] == 128
