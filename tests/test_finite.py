"""Nothing that is not finite reaches the weights or a file."""

import numpy as np
import pytest
import torch
from support import QUICK, saved_step
from toys import Noisy, Toy

import pettingtimat as pt
from pettingtimat.storage import read_tensors


def assert_finite(run):
    for name in ("resume", "policy"):
        assert all(tensor.isfinite().all() for tensor in read_tensors(run / f"{name}.safetensors")[0].values())


class Paying(Noisy):
    def __init__(self, pay):
        super().__init__()
        self.pay = pay

    def reward(self, actions):
        return self.pay(self.rng)


class Cornered(Noisy):
    def info(self, agent):
        return {"action_mask": np.zeros(2, np.int8)}


@pytest.mark.parametrize("kind", [pt.TIMAT, pt.MAT, pt.MAPPO])
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        pytest.param(lambda: Paying(lambda _: 0.0), {}, id="no reward"),
        pytest.param(lambda: Paying(lambda _: 1e6), {}, id="a million"),
        pytest.param(lambda: Paying(lambda rng: 1e6 * (rng.random() < 0.02)), {}, id="a rare million"),
        pytest.param(lambda: Paying(lambda rng: 1e30 * rng.normal()), {}, id="1e30"),
        pytest.param(lambda: Noisy(agents=1), {"envs": 1, "batch": 1}, id="a minibatch of one"),
        pytest.param(Cornered, {}, id="a wholly masked row"),
        pytest.param(lambda: Toy(agents=100), {"batch": 8, "max_factor": 2, "lr": 0.1, "max_kl": 0}, id="100 agents"),
    ],
)
def test_training_stays_finite_at_the_extremes(tmp_path, kind, env, settings):
    settings = QUICK | {"epochs": 2} | settings
    trainer = pt.HAPPO(kind(env, width=16), env, **settings, out=tmp_path).learn(3 * settings["batch"])
    assert all(np.isfinite([row["policy_loss"], row["value_loss"], row["kl"]]).all() for row in trainer.metrics)
    assert_finite(tmp_path)


@pytest.mark.parametrize("offline", [False, True])
def test_a_loss_that_is_not_finite_stops_the_run_with_its_last_good_weights(tmp_path, offline):
    policy, run = pt.TIMAT(Noisy), tmp_path / "run"

    def poison(row):
        policy.encoder.register_forward_hook(lambda _, __, out: out * torch.nan if out.requires_grad else out)

    if offline:
        data = pt.collect("random", Noisy, 8, out=tmp_path / "a.h5")
        trainer = pt.Offline(policy, data, batch=16, evals=0, out=run, callback=poison)
    else:
        trainer = pt.HAPPO(policy, Noisy, **QUICK, out=run, callback=poison)
    with pytest.raises(FloatingPointError, match="loss is not finite"):
        trainer.learn(640)
    assert saved_step(run) == (20 if offline else 64)
    assert_finite(run)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_returns_that_overflow_never_reach_a_normaliser(tmp_path):
    pay = [1.0]
    trainer = pt.HAPPO(
        pt.TIMAT(Noisy), lambda: Paying(lambda _: pay[-1]), **QUICK, out=tmp_path, callback=lambda _: pay.append(3e38)
    )
    with pytest.raises(FloatingPointError, match="scale the environment's rewards down"):
        trainer.learn(640)
    assert_finite(tmp_path)


def test_weights_with_nan_never_replace_a_checkpoint(tmp_path):
    policy = pt.TIMAT(Toy)

    def poison(row):
        if row["step"] == 128:
            next(policy.critic.parameters()).data.fill_(torch.nan)

    with pytest.raises(FloatingPointError) as raised:
        pt.HAPPO(policy, Toy, **QUICK, out=tmp_path, save_seconds=0, callback=poison).learn(640)
    assert "Saving failed too" in raised.value.__notes__[0] and saved_step(tmp_path) == 128
    assert_finite(tmp_path)
