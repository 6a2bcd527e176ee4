"""Our wrapper round oxwhirl/smac's own `StarCraft2Env`. Only the game behind it is replaced."""

from functools import partial

import numpy as np
import pytest
from support import fighting

import pettingtimat as pt
from pettingtimat.wrappers.contract import NO_CONTEST
from pettingtimat.wrappers.smac.maps import standard_maps
from pettingtimat.wrappers.task import Task

pytest.importorskip("smac.env", reason="oxwhirl/smac is not installed: docs/starcraft.md says how")

import fake_starcraft


@pytest.fixture
def game(monkeypatch):
    installation = fake_starcraft.Installation()
    monkeypatch.setattr("pysc2.run_configs.get", lambda version=None: installation)
    return installation


def assert_close(ours, theirs):
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        for key in ours:
            assert_close(ours[key], theirs[key])
    else:
        np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), atol=1e-5)


def compare_episode(real, simulated, choose, seed):
    results = real.reset(seed=seed), simulated.reset(seed=seed)
    while True:
        for ours, theirs in zip(*results, strict=True):
            assert_close(ours, theirs)
        assert_close(real.state(), simulated.state())
        assert real.agents == simulated.agents
        if not real.agents:
            return results[0]
        masks = results[0][-1 if real.flat else 0]
        actions = {agent: choose(masks[agent]["action_mask"]) for agent in real.agents}
        results = real.step(actions), simulated.step(actions)


@pytest.mark.parametrize("name", standard_maps())
@pytest.mark.parametrize("flat", [True, False])
def test_smac_and_the_simulator_agree_over_whole_episodes(game, name, flat):
    real, simulated = (pt.make(f"{family}/{name}", flat=flat) for family in ("smac", "smacsim"))
    choose = partial(fighting, rng=np.random.default_rng(0))
    compare_episode(real, simulated, choose, seed=1)
    compare_episode(real, simulated, choose, seed=None)
    assert len(game.launched) == 1


@pytest.mark.parametrize("name", ["3m", "MMM", "2s3z"])
def test_they_agree_on_wins(game, name):
    real, simulated = (pt.make(f"{family}/{name}", flat=True) for family in ("smac", "smacsim"))

    def choose(mask):
        for sim in (game.launched[-1].sim, simulated.game):  # both enemies hold their fire, so that this wins
            sim._battles.units["cooldown"][0, sim.n_agents :] = 100
        return 6 + mask[6:].argmax() if mask[6:].any() else 4 if mask[4] else 1

    endings = [compare_episode(real, simulated, choose, seed)[4] for seed in range(3)]
    assert any(info["battle_won"] for infos in endings for info in infos.values())


def test_they_agree_on_a_time_out(game):
    ending = compare_episode(pt.make("smac/2s_vs_1sc"), pt.make("smacsim/2s_vs_1sc"), lambda mask: 1, seed=0)
    assert all(ending[3].values()) and not any(ending[2].values())


def test_early_resets_launch_no_more_games_and_keep_the_rewards_scale(game):
    env = pt.make("smac/3m")
    for seed in (5, 5, None, None):
        env.reset(seed=seed)
    env.step(dict.fromkeys(env.agents, 1))
    env.reset()
    assert len(game.launched) == 1
    assert env.game.max_reward == 3 * (45 + 10) + 200


def test_a_new_seed_replaces_the_game_and_close_ends_it(game):
    env = pt.make("smac/3m")
    env.reset(seed=1), env.reset(seed=2)
    assert [each.running for each in game.launched] == [False, True]
    assert game.launched[0].seed != game.launched[1].seed
    env.close()
    assert not game.launched[1].running


def test_a_crash_is_a_logged_truncation_without_a_verdict(game, caplog):
    envs = Task("smac/3m").batch(1, 1, 0, sum_rewards=False)
    envs.reset(np.array([0]))
    game.launched[0].crash_in = 2
    steps = [envs.step(np.ones((1, 3, 1))) for _ in range(3)]
    assert [bool(step.truncated[0]) for step in steps] == [False, True, False]
    assert steps[1].won[0] == NO_CONTEST and "crashed at step 2" in caplog.text
    assert sum(each.running for each in game.launched) == 1


def test_a_crash_between_episodes_starts_a_whole_new_one(game, caplog):
    env = pt.make("smac/3m")
    env.reset(seed=0)
    while env.agents:
        env.step(dict.fromkeys(env.agents, 1))
    game.launched[0].observe = fake_starcraft.crash
    assert len(env.reset()[0]) == 3 and "between episodes" in caplog.text


def test_the_simulators_other_methods_match_smacs(game):
    real, simulated = pt.make("smac/MMM2"), pt.make("smacsim/MMM2")
    for env in (real, simulated):
        env.reset(seed=0)
        for _ in range(5):
            env.step(dict.fromkeys(env.agents, 4))
    assert real.game.get_env_info() == simulated.game.get_env_info()
    sizes = [f"get_obs_{part}_feats_size" for part in ("move", "enemy", "ally", "own")]
    for method in ["get_state_dict", "get_visibility_matrix", "get_ally_num_attributes", *sizes]:
        assert_close(getattr(real.game, method)(), getattr(simulated.game, method)())


def test_options_reach_smac_and_those_that_change_the_layout_are_refused(game):
    env = pt.make("smac/3m", reward_sparse=True, difficulty=5)
    env.reset()
    assert env.game.reward_sparse and env.game.difficulty == "5"
    with pytest.raises(pt.UsageError, match="obs_pathing_grid=True"):
        pt.make("smac/3m", obs_pathing_grid=True)


def test_replays_are_saved_under_names_that_cannot_collide(game):
    for seed in (1, 2):
        env = pt.make("smac/3m", replay_dir="mine")
        env.reset(seed=seed)
        env.close()
    assert [folder for folder, _ in game.replays] == ["mine", "mine"] and len(set(game.replays)) == 2


def test_the_real_back_end_renders(game):
    env = pt.make("smac/MMM", render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step(dict.fromkeys(env.agents, 4))
    assert before.shape == (672, 672, 3) and (env.render() != before).any()


def test_games_train_in_parallel_by_default(game):
    task = Task(partial(fake_starcraft.real_env_in_this_process, "25m"))
    envs = task.batch(None, 100, None, sum_rewards=False)
    states = envs.reset(np.arange(envs.size)).state.rows
    assert len(envs._workers) == 4 and len(np.unique(states, axis=0)) == 4
    envs.close()
    trainer = pt.HAPPO(pt.TIMAT(task), task, batch=200, evals=1, eval_episodes=2, progress=False).learn(200)
    assert trainer.metrics[0]["eval_win_rate"] is not None
    assert not pt.evaluate(trainer.policy, task, 1).simulated


def test_a_missing_game_and_missing_maps_each_say_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setenv("SC2PATH", str(tmp_path))
    with pytest.raises(pt.UsageError, match=r"StarCraft II was not found.*SC2PATH"):
        pt.make("smac/3m").reset()
    (tmp_path / "Versions/Base75689").mkdir(parents=True)
    installation = fake_starcraft.Installation()
    monkeypatch.setattr("pysc2.run_configs.platforms.LocalBase.start", lambda self, **_: installation.start())
    with pytest.raises(pt.UsageError, match=r"maps are missing.*SMAC_Maps"):
        pt.make("smac/3m").reset()
    assert not installation.launched[0].running
