import h5py
import numpy as np
import pytest
import torch
from support import QUICK, lively_policy, same_weights, write_pymarl
from toys import Toy

import pettingtimat as pt
from pettingtimat.data.pymarl import read_pymarl
from pettingtimat.model.actor import Actor
from pettingtimat.train.offline import recorded_stretch
from pettingtimat.wrappers.contract import StateFeatures, View


@pytest.fixture
def file(tmp_path):
    return write_pymarl(tmp_path / "episodes.h5")


def test_a_recorded_rule_is_learned_and_holds_on_unseen_episodes(tmp_path):
    trainer = pt.Offline(pt.TIMAT("smacsim/3m"), write_pymarl(tmp_path / "a.h5", episodes=60), progress=False)
    assert trainer.measure()["held_out_accuracy"] < 0.6
    assert trainer.learn(150).metrics[-1]["held_out_accuracy"] > 0.95
    assert trainer.policy.critic is None
    assert pt.HAPPO(trainer.policy, "smacsim/3m", **QUICK).learn(64).metrics[0]["updates"] > 0


def test_the_held_out_split_is_by_whole_episodes(file):
    episodes = read_pymarl(file, None)
    training, held_out = episodes.split(0.25, np.random.default_rng(0))
    assert len(set(held_out.episode)) == 3
    assert not set(held_out.episode) & set(training.episode)
    assert len(training) + len(held_out) == len(episodes)


def test_the_final_observations_row_is_not_a_step(file):
    with h5py.File(file) as arrays:
        assert len(read_pymarl(file, "3m")) == arrays["filled"][:].sum() - 12


def test_recorded_stretches_score_as_an_actor_would_have_acted(file):
    episodes, policy = read_pymarl(file, None), lively_policy("smacsim/3m", context=5)
    actor, acted = Actor(policy, 1, 3, seed=0), []
    for step in np.arange(70)[:, None]:
        actor.forget(episodes.starts(step)[:, None])
        view = View(*episodes.view(step))
        decision = actor.act(view, deterministic=False, state=StateFeatures().blank(1, 0))
        episodes.actions[step] = decision.actions[..., 0]
        acted.append(decision.log_probs[0])
    firsts = np.array([0, 17, 50])
    stretch = recorded_stretch(episodes, firsts, 20, policy)
    guess, spots, _ = policy(stretch, np.arange(3))
    scored = guess.log_prob(torch.as_tensor(stretch.actions.reshape(-1, 1)[spots])).detach()
    np.testing.assert_allclose(scored, np.stack(acted)[firsts + np.arange(20)[:, None]].take(spots), atol=2e-4)
    assert len(spots) == episodes.view(firsts + np.arange(20)[:, None]).alive.sum()


def test_files_of_different_maps_train_one_policy(file, tmp_path):
    other = write_pymarl(tmp_path / "other.h5", "2s3z", 3)
    trainer = pt.Offline(pt.TIMAT("smacsim/8m"), [file, other], progress=False).learn(40)
    assert trainer.metrics[-1]["loss"] < trainer.metrics[0]["loss"]


def test_a_resumed_run_goes_on_from_its_weights(file, tmp_path):
    first = pt.Offline(pt.TIMAT("smacsim/3m"), file, out=tmp_path / "run", progress=False, evals=0).learn(20)
    second = pt.Offline(pt.TIMAT("smacsim/3m", seed=5), file, out=tmp_path / "run", resume=True, progress=False)
    assert same_weights(first.policy, second.policy)
    assert [row["step"] for row in second.learn(40).metrics] == [20, 40]
    with pytest.raises(pt.UsageError, match="has seed = 0, not 1"):  # it would hold out episodes already trained on
        pt.Offline(pt.TIMAT("smacsim/3m"), file, out=tmp_path / "run", resume=True, seed=1)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("obs", np.nan, "episode 7 has an observation with NaN"), ("actions", 0, "episode 7 has an action that its own")],
)
def test_a_bad_step_is_named_by_its_episode(file, name, value, message):
    with h5py.File(file, "r+") as arrays:
        arrays[name][7, 1, 0] = value
    with pytest.raises(pt.UsageError, match=message):
        read_pymarl(file, "3m")


def test_wrong_files_and_maps_say_what_would_work(file, tmp_path):
    with pytest.raises(pt.UsageError, match="it fits --map 3m"):
        read_pymarl(file, "8m")
    with pytest.raises(pt.UsageError, match="give --map"):
        read_pymarl(write_pymarl(tmp_path / "3h.h5", "3h", 1), None)  # the sizes of 3m, but another limit
    with pytest.raises(pt.UsageError, match="has 3 features"):
        pt.Offline(pt.TIMAT(Toy), file)
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(pt.UsageError, match="not a whole HDF5 file"):
        read_pymarl(file, "3m")
    h5py.File(file, "w").close()
    with pytest.raises(pt.UsageError, match="no 'obs' array"):
        read_pymarl(file, "3m")


def test_the_real_3m_file_is_read_as_it_is(smac_data):
    trainer = pt.Offline(pt.TIMAT("smacsim/3m"), smac_data / "real/3m_medium.h5", progress=False, evals=1)
    assert [len(set(part[0].episode)) for part in (trainer.training, trainer.held_out)] == [1800, 200]
    assert trainer.learn(200).metrics[-1]["held_out_accuracy"] > 0.8
