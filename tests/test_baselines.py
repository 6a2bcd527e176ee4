import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import (
    QUICK,
    assert_acting_and_training_agree,
    batch_of,
    lively_policy,
    log_probs,
    rollout_of,
    same_weights,
    write_pymarl,
)
from toys import Churn, Cue, Mixed, Noisy, Roles, Shown, Toy

import pettingtimat as pt
from pettingtimat.cli import main
from pettingtimat.model.actor import Actor
from pettingtimat.wrappers.task import Task

BOTH = pytest.mark.parametrize("kind", [pt.MAT, pt.MAPPO])
FAST = QUICK | {"envs": 8, "batch": 256, "epochs": 4, "clip": 0.2, "lr": 3e-3}


@BOTH
@pytest.mark.parametrize(
    ("env", "batch", "teams"),
    [
        ("smacsim/3m", 69, None),
        (lambda: pt.make("smacsim/2s3z", flat=False), 90, None),
        (Mixed, 40, None),
        (Churn, 40, None),
        ("classic/leduc_holdem", 100, "each"),
        ("mpe/simple_tag", 40, "adversary,agent"),
    ],
)
def test_acting_and_training_agree(kind, env, batch, teams):
    policy = lively_policy(env, kind, teams=teams)
    first_layer = next(layer for layer in policy.modules() if isinstance(layer, torch.nn.Linear))
    assert_acting_and_training_agree(policy, rollout_of(policy, env, batch), first_layer)


def changed_by(kind, change):
    """Whose probabilities change, when `change` is done to the frame or the actions of the second of three agents."""
    env = Noisy(agents=3)
    policy, view = lively_policy(env, kind), batch_of(env, 4).reset(np.arange(4)).view
    frame, actions = Actor(policy, 4, 3, seed=0).act(view, deterministic=True).frame, np.zeros((4, 3), int)
    before = log_probs(policy, frame, actions)
    {"observation": frame.own[..., 0], "action": actions}[change][:, 1] += 1
    return (log_probs(policy, frame, actions) != before).any((0, 2)).tolist()


def test_mat_reads_the_whole_team_and_its_predecessors_actions_and_mappo_only_its_own_observation():
    assert changed_by(pt.MAT, "observation") == [True, True, True]
    assert changed_by(pt.MAT, "action") == [False, False, True]
    assert changed_by(pt.MAPPO, "observation") == [False, True, False]
    assert changed_by(pt.MAPPO, "action") == [False, False, False]


def test_mats_dead_agents_do_nothing():
    policy = pt.MAT("smacsim/3m")
    envs, actor = batch_of(policy.fitted("smacsim/3m").new, 50), Actor(policy, 50, 3, seed=0)
    view = envs.reset(np.arange(50)).view
    view.alive[:, 0] = view.action_mask[:, 0] = False
    actions = actor.act(view, deterministic=False).actions
    assert not actions[:, 0].any() and actions[:, 1].all()


@BOTH
def test_it_teaches_identical_agents_different_roles(kind):
    policy = pt.HAPPO(kind(Roles, width=32), Roles, **FAST).learn(6000).policy
    assert pt.evaluate(policy, Roles, 64).mean_return > 0.9


def test_mappo_remembers_a_cue():
    policy = pt.HAPPO(pt.MAPPO(Cue(2), width=32), Cue(2), **FAST).learn(10_000).policy
    assert pt.evaluate(policy, Cue(2), 200).mean_return > 0.9


def test_mat_has_as_many_weights_as_its_authors_network_uses():
    # Counted in PKU-MARL/Multi-Agent-Transformer, for 120 inputs, 12 actions and 5 agents.
    policy = pt.HAPPO(pt.MAT("smacsim/5m_vs_6m"), "smacsim/5m_vs_6m").policy
    assert sum(weights.numel() for weights in policy.parameters()) == 85_693


def test_a_baseline_has_its_authors_settings_unless_given_others_and_never_lowers_its_rate():
    trainer = pt.HAPPO(pt.MAT(Toy), Toy, **QUICK, epochs=3).learn(192)
    assert (trainer.settings.clip, trainer.settings.optimiser) == (0.05, "adam")
    assert [(row["lr"], row["updates"]) for row in trainer.metrics] == [(5e-4, 3)] * 3


def test_an_instance_that_cannot_be_copied_trains_alone_whatever_the_authors_number():
    task = Task(Toy())
    task.new = None
    assert pt.HAPPO(pt.MAPPO(task), task, batch=10, progress=False).learn(10).run.step == 10


@pytest.mark.parametrize("algo", ["mat", "mappo"])
def test_the_command_line_pretrains_trains_resumes_evaluates_and_draws_it(algo, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_pymarl(tmp_path / "3m.h5", episodes=4)
    for line in [
        f"pretrain 3m.h5 --algo {algo} --steps 40 --out base",
        "train smacsim/3m --init base --envs 4 --batch 64 --epochs 1 --evals 0 --steps 64 --out run",
        "train --resume --steps 128 --out run",
        "train --config run/settings.toml --out again",
        "watch run --max-steps 3",
        "eval run smacsim/3m --episodes 3 --json",
    ]:
        assert main(line.split()) == 0, line
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["episodes"] == 3
    policy, losses = pt.load("run"), np.genfromtxt("base/metrics.csv", delimiter=",", names=True)["loss"]
    assert policy.algo == algo and policy.recipe.args == {"flat": True, "ally_actions": True}
    assert losses[-1] < losses[0] and not same_weights(policy, pt.load("base"))
    for line, message in [
        ("train --resume --out run --algo timat", "leave --algo out"),
        (f"train smacsim/3m --algo {algo} --context 8", "context is a setting of TIMAT"),
        ("train --config run/settings.toml --algo timat --out other", f"holds settings for {algo}"),
        (f"train smacsim/3m --algo {algo} --env-arg max_allies=5", "can't be padded"),
        ("eval run smacsim/8m", "has 3 agents"),
    ]:
        assert main(line.split()) == 2 and message in capsys.readouterr().err


@BOTH
def test_what_it_cannot_play_is_refused_with_the_fix(kind):
    with pytest.raises(pt.UsageError, match="has images: use TIMAT"):
        kind(Shown(spaces.Box(0, 255, (20, 30, 3), np.uint8)))
    policy = kind("smacsim/3m")
    with pytest.raises(pt.UsageError, match="flat=True and ally_actions=True"):
        policy.bind(pt.make("smacsim/3m"))
    env = pt.make("smacsim/3m", flat=True, ally_actions=True)
    assert policy.bind(env).act(*env.reset(seed=0)).keys() == set(env.agents)
