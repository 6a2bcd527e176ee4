import numpy as np
import pytest
from gymnasium import spaces
from support import all_steps, same_steps

import pettingtimat as pt
from pettingtimat.data import episodes
from pettingtimat.data.opening import open_datasets


@pytest.fixture
def file(tmp_path):
    return tmp_path / "logged.h5"


def episode(rng, steps=6, agents=3):
    present = rng.random((steps, agents)) < 0.7
    present[0, 0] = True
    return {
        "observations": np.where(present[..., None], rng.normal(size=(steps, agents, 4)), np.nan),
        "actions": np.where(present, rng.integers(3, size=(steps, agents)), -1),
        "rewards": rng.normal(size=steps),
        "present": present,
    }


@pytest.mark.parametrize("seed", range(8))
def test_what_is_written_is_read_back(file, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(episodes, "BLOCK_BYTES", int(rng.integers(1, 4000)))
    logged = [episode(rng, *rng.integers(1, 9, 2)) for _ in range(rng.integers(1, 12))]
    steps = all_steps(pt.write_dataset(file, iter(logged), action_space=3))
    for number, given in enumerate(logged):
        found, present = steps.only(steps.episode == number), given["present"]
        alive = found.seen.alive
        assert np.array_equal(alive[:, : present.shape[1]], present) and alive.sum() == present.sum()
        np.testing.assert_allclose(found.seen.own[alive], given["observations"][present], rtol=1e-6)
        np.testing.assert_array_equal(found.actions[alive][:, 0], given["actions"][present])
    np.testing.assert_allclose(open_datasets(file)[0].index.returns, [given["rewards"].sum() for given in logged])


def test_a_policy_is_learned_and_deployed_with_no_environment(file):
    seen = np.random.default_rng(0).uniform(-1, 1, (40, 11, 2, 1))  # with the final observation
    logged = [{"observations": each, "actions": 5 + 3 * each[:-1]} for each in seen]
    pt.write_dataset(file, logged, action_space=spaces.Box(0, 10, (1,)), agents=["left", "right"])
    policy = pt.Offline(pt.TIMAT.for_datasets(file, width=32), file, batch=64, progress=False).learn(200).policy
    actions = policy.bind().act({"left": [0.5], "right": [-0.8]}, deterministic=True)
    np.testing.assert_allclose([actions["left"], actions["right"]], [[6.5], [2.6]], atol=0.2)


def test_logged_entity_observations_are_the_same_as_collected_ones(file, tmp_path):
    collected = all_steps(pt.collect("random", "smacsim/3m", 1, out=tmp_path / "collected.h5"))
    view = collected.view()
    seen = {"observation": view.own} | {
        key: getattr(view, key) for key in ("entities", "entity_mask", "action_mask", "action_entity")
    }
    pt.write_dataset(file, [{"observations": seen, "actions": collected.actions.astype(int), "present": view.alive}])
    assert same_steps(all_steps(file), collected, but=("rewards", "action_mask"))
    assert pt.TIMAT.for_datasets(file).features == pt.TIMAT("smacsim/8m").features


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"observations": np.ones((4, 3, 4))},
            r"episode 1: 'observations' has shape \(4, 3, 4\).* 6 steps of 3 agents",
        ),
        ({"observations": np.ones((6, 2, 4))}, "doesn't line up"),
        ({"observations": np.ones((6, 3, 5))}, r"an observation in episode 1 is \(5,\)"),
        ({"observations": [[[1], [1, 2]]]}, "ragged"),
        ({"observations": np.full((6, 3, 4), np.inf)}, "episode 1 has an observation with NaN or infinity"),
        ({"actions": np.full((6, 3), 3)}, r"episode 1 has an action outside Discrete\(3\)"),
        ({"actions": np.full((6, 3), 0.5)}, "episode 1 has an action outside"),
        ({"actions": np.full((6, 3), "up")}, "must hold numbers"),
        ({"actions": np.zeros(6)}, r"\(steps, agents\)"),
        (
            {"actions": np.ones((6, 3)), "action_masks": np.tile([1, 0, 1], (6, 3, 1))},
            "episode 1 has an action that its own mask",
        ),
        ({"action_masks": np.ones((6, 3, 2))}, "episode 1 doesn't fit"),
        ({"rewards": np.ones(5)}, "'rewards' has shape"),
        ({"rewards": np.full(6, np.nan)}, "episode 1 has a reward that is NaN"),
        ({"present": np.zeros((6, 3))}, "no agent present"),
        ({"reward": np.ones(6)}, "did you mean rewards"),
    ],
)
def test_a_fault_names_its_episode_and_writes_nothing(file, change, message, monkeypatch):
    monkeypatch.setattr("pettingtimat.data.own_episodes.BLOCK_BYTES", 1)
    good = episode(np.random.default_rng(0))
    with pytest.raises(pt.UsageError, match=message):
        pt.write_dataset(file, [good, good | change], action_space=3)
    assert not list(file.parent.iterdir())


def test_continuous_actions_need_their_bounds_and_no_file_is_overwritten(file):
    good = episode(np.random.default_rng(0))
    with pytest.raises(pt.UsageError, match="give their action_space"):
        pt.write_dataset(file, [good | {"actions": np.zeros((6, 3, 2))}])
    before = pt.write_dataset(file, [good]).read_bytes()
    with pytest.raises(pt.UsageError, match="holds episodes"):
        pt.write_dataset(file, [good, good])
    assert file.read_bytes() == before and open_datasets(file)[0].roster.spec.actions == 3
