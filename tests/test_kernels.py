"""The CPU's kernels against torch's own operations, which a GPU uses; and the rest of the GPU's path, without one."""

import numpy as np
import pytest
import torch
from support import QUICK, batch_of, learned, lively_policy
from toys import Churn, Mixed, Roles

import pettingtimat as pt
from pettingtimat.model import decoder, graphs, layers
from pettingtimat.model.actor import Actor
from pettingtimat.model.attention import Reach, attend, attend_by_torch
from pettingtimat.model.groups import Groups
from pettingtimat.model.turns import take_turns


def drawn(rng, *shape):
    return torch.tensor(rng.normal(size=shape), dtype=torch.float32, requires_grad=True)


def assert_same_with_gradients(ours, theirs, inputs, rng):
    weights = drawn(rng, *ours.shape)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)
    slopes = (torch.autograd.grad((each * weights).sum(), inputs) for each in (ours, theirs))
    torch.testing.assert_close(*slopes, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_attention_and_its_gradients_are_torchs(seed):
    rng = np.random.default_rng(seed)
    count, tokens, heads, width, longest = rng.integers(1, [30, 20, 4, 70, 9])
    queries, keys = drawn(rng, count, heads * rng.integers(1, width + 1)), drawn(rng, tokens, width)
    values = keys if seed % 2 else drawn(rng, tokens, rng.integers(1, 40))
    bias, starts = drawn(rng, longest, heads) if seed % 3 else None, rng.integers(40, size=count)
    reach = Reach(rng.integers(tokens, size=50), starts, starts + rng.integers(longest + 1, size=count), longest)
    results = (each(queries, keys, values, reach, heads, bias) for each in (attend, attend_by_torch))
    assert_same_with_gradients(*results, [each for each in (queries, keys, values, bias) if each is not None], rng)


@pytest.mark.parametrize("floor", [0.0, -np.inf])
@pytest.mark.parametrize("seed", range(4))
def test_a_groups_mean_and_its_gradient_are_torchs(seed, floor):
    rng = np.random.default_rng(seed)
    groups = Groups(np.cumsum([0, 0, *rng.integers(5, size=20), 0]))
    rows = drawn(rng, groups.bounds[-1], rng.integers(1, 70))
    assert_same_with_gradients(groups.mean(rows, floor), groups.mean_by_torch(rows, floor), [rows], rng)


def played(env, steps=25):
    envs = batch_of(env, 4)
    actor, moment = Actor(lively_policy(env, heads=2), 4, envs.spec.agents, seed=0), envs.reset(np.arange(4))
    decisions = []
    for _ in range(steps):
        decisions.append(actor.act(moment.view, deterministic=False, state=moment.state)[1:3])
        step = envs.step(decisions[-1][0])
        actor.forget(step.left)
        moment = step.next
    return decisions


@pytest.mark.parametrize("env", ["smacsim/2s3z", Mixed])
def test_a_few_graphs_on_their_own_copies_of_the_inputs_give_the_same_actions(env, monkeypatch):
    expected, captured = played(env), []

    def capture(call, device):
        # A graph can't hold a branch or a shape that depends on a value, and on the meta device they raise.
        blind = (group._make(None if part is None else part.to("meta") for part in group) for group in call.args)
        captured.append(take_turns(*blind, **call.keywords))
        return call

    monkeypatch.setattr(graphs, "capture", capture)
    monkeypatch.setattr(graphs, "_GRAPHS", {})
    monkeypatch.setattr(decoder, "take_turns", graphs.replay_turns)
    np.testing.assert_equal(played(env), expected)
    assert 0 < len(captured) < 12


@pytest.mark.parametrize("env", ["smacsim/2s3z", Mixed, Churn])
def test_acting_and_training_agree_through_torchs_operations_too(env, monkeypatch):
    for module in (layers, decoder):
        monkeypatch.setattr(module, "attend", attend_by_torch)
    monkeypatch.setattr(Groups, "mean", lambda groups, rows, floor=-np.inf: groups.mean_by_torch(rows, floor))
    trainer = pt.HAPPO(lively_policy(env, heads=2), env, **QUICK, epochs=1, minibatches=1).learn(192)
    assert max(row["kl"] for row in trainer.metrics) < 1e-8


def test_training_in_bfloat16_learns_and_keeps_float32_weights():
    policy, score = learned(Roles, 3000, bf16=True)
    assert score > 0.95 and {weights.dtype for weights in policy.parameters()} == {torch.float32}


@pytest.mark.parametrize("kind", [pt.TIMAT, pt.MAT, pt.MAPPO])
def test_bfloat16_changes_the_losses_by_rounding_only(kind):
    settings = QUICK | {"epochs": 1, "minibatches": 1}
    exact, rounded = (
        pt.HAPPO(kind("smacsim/3m"), "smacsim/3m", bf16=bf16, **settings).learn(64).metrics[0] for bf16 in (False, True)
    )
    assert exact["value_loss"] != rounded["value_loss"] == pytest.approx(exact["value_loss"], rel=0.02)
    assert rounded["kl"] < 1e-4


def test_auto_is_a_gpu_if_there_is_one():
    trainer = pt.HAPPO(pt.TIMAT(Roles), Roles, device="auto", **QUICK).learn(64)
    assert trainer.policy.device.type == ("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("env", ["smacsim/2s3z", Mixed])
@pytest.mark.parametrize("kind", [pt.TIMAT, pt.MAT, pt.MAPPO])
def test_a_gpu_acts_as_it_trains_and_its_checkpoint_plays_on_a_cpu(kind, env, tmp_path):
    settings = QUICK | {"epochs": 1, "minibatches": 1, "bf16": False, "device": "cuda"}
    trainer = pt.HAPPO(lively_policy(env, kind), env, out=tmp_path, **settings).learn(512)
    assert max(row["kl"] for row in trainer.metrics) < 1e-5
    assert pt.load(tmp_path).device.type == "cpu" and pt.evaluate(tmp_path, env, 2, workers=0).episodes == 2
