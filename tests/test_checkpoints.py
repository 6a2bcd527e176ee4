import pytest
import torch
from support import QUICK, lively_policy, same_weights
from toys import Noisy, Toy

import pettingtimat as pt
from pettingtimat.model.encoder import ObsEncoder


def episode(team, env):
    seen, infos = env.reset(seed=0)
    team.reset()
    played = []
    while env.agents:
        played.append(team.act(seen, infos, deterministic=True))
        seen, _, _, _, infos = env.step(played[-1])
    return played


@pytest.mark.parametrize("make", [lambda: pt.make("smacsim/2s3z"), lambda: pt.make("smacsim/3m", flat=True), Noisy])
def test_a_policy_loads_from_its_path_alone_and_plays_the_same(tmp_path, make):
    policy = pt.HAPPO(lively_policy(make(), context=6, width=24, heads=2), make(), **QUICK).learn(64).policy
    policy.save(tmp_path / "new/policy.safetensors")
    loaded = pt.load(tmp_path / "new")
    assert same_weights(policy, loaded) and loaded.settings == policy.settings and loaded.recipe == policy.recipe
    env = make()
    assert episode(policy.bind(env), env) == episode(loaded.bind(env), env)


def test_a_loaded_policy_plays_without_an_environment(tmp_path):
    policy, env = lively_policy(Noisy), Noisy()
    policy.save(tmp_path / "policy.safetensors")
    assert episode(pt.load(tmp_path).bind(), env) == episode(policy.bind(env), env)


def test_a_team_acts_for_the_living_only_and_reset_forgets():
    env = pt.make("smacsim/2c_vs_64zg")
    team = lively_policy(env).bind(env)
    played = episode(team, env)
    assert {len(actions) for actions in played} == {1, 2} and episode(team, env) == played


def test_a_policy_runs_with_another_context(tmp_path):
    lively_policy("smacsim/3m", context=2).save(tmp_path / "policy.safetensors")
    longer = pt.load(tmp_path, context=50)
    assert longer.settings.context == 50 and pt.evaluate(longer, "smacsim/8m", 2).episodes == 2


def test_a_custom_block_is_asked_for_and_never_loads_as_plain_timat(tmp_path):
    class Doubled(ObsEncoder):
        def forward(self, tokens, lineup):
            return 2 * super().forward(tokens, lineup)

    policy = pt.TIMAT(Toy)
    policy.encoder = Doubled(policy.settings)
    pt.HAPPO(policy, Toy, **QUICK, out=tmp_path).learn(64)
    with pytest.raises(pt.UsageError, match=r"encoder=Doubled\(\.\.\.\)"):
        pt.load(tmp_path)
    assert same_weights(pt.load(tmp_path, encoder=Doubled(policy.settings)), policy)


def test_a_failed_write_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    first = pt.TIMAT(Toy)
    first.save(tmp_path / "policy.safetensors")

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        pt.TIMAT(Toy, seed=1).save(tmp_path / "policy.safetensors")
    assert same_weights(pt.load(tmp_path), first) and len(list(tmp_path.iterdir())) == 1


def test_a_changed_layer_and_a_subclass_are_asked_for_too(tmp_path):
    class Extended(pt.TIMAT):
        def __init__(self, env, seed):
            super().__init__(env, seed=seed)
            self.extra = torch.nn.Linear(2, 2)

    changed, extended = pt.TIMAT(Toy), Extended(Toy, seed=1)
    changed.encoder.attention.mlp_norm = torch.nn.Tanh()
    changed.save(tmp_path / "changed.safetensors")
    with pytest.raises(pt.UsageError, match="its encoder has a Tanh"):
        pt.load(tmp_path / "changed.safetensors")
    extended.save(tmp_path / "policy.safetensors")
    with pytest.raises(pt.UsageError, match=r"into=Extended\(env\)"):
        pt.load(tmp_path)
    assert same_weights(pt.load(tmp_path, into=Extended(Toy, seed=2)), extended)
