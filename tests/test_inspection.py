"""The `envs` and `check` commands, and the other commands on teams and turns."""

import json
import re

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image
from toys import Churn, Noisy, Pennies, Toy

from pettingtimat.cli import main
from pettingtimat.wrappers import diagnosis

TINY = ["--steps", "64", "--batch", "64", "--envs", "4", "--workers", "0", "--evals", "1", "--eval-episodes", "2"]


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr(diagnosis, "_SECONDS", 0.3)
    return lambda *arguments: (main(list(map(str, arguments))), "".join(capsys.readouterr()))


def test_envs_lists_each_family_with_what_it_needs_and_can_be_narrowed(run):
    _, listing = run("envs")
    for text in ("smacsim/MMM2", "mpe/simple_spread-v", "classic/tictactoe-v", "'pettingzoo[atari]'", "envs gym/"):
        assert text in listing
    assert re.findall(r"^  (\S+)", run("envs", "pendulum-v1")[1], re.M) == ["gym/Pendulum-v1"]
    assert run("envs", "no such thing")[0] == 2


@pytest.mark.parametrize(
    ("arguments", "facts"),
    [
        (
            ["toys:Toy"],
            ["agents +2", "read as +3 features", "masks +none", "state +none", "return 5, length 5", "steps/s"],
        ),
        (["smacsim/3m"], [r"\(simulator\)", "6 entities of 16", "masks +in the observations", "state +6 rows"]),
        (["toys:Cue", "--env-arg", "delay=2"], ["masks +in the infos"]),
        (["toys:Churn", "--env-arg", "listed=False"], ["no possible_agents; 4 ids seen, and room for 8"]),
        (["classic/tictactoe", "--teams", "each"], ["turn-based", "teams +player_1, player_2", r"return (\S+), -\1,"]),
    ],
)
def test_check_shows_what_it_found(run, arguments, facts):
    status, report = run("check", *arguments)
    assert status == 0 and "ready to train" in report and "warning" not in report
    assert all(re.search(fact, report) for fact in facts), report


def changed(kind=Toy, **changes):
    def factory():
        env = kind()
        vars(env).update(changes)
        return env

    return factory


def fail(*_):
    raise RuntimeError("boom")


opposed = Pennies
old_reset = changed(reset=lambda seed: {"agent_0": np.ones(3)}, agents=["agent_0"])
wrong_shape = changed(observe=lambda agent: np.ones(2))
not_finite = changed(observe=lambda agent: np.full(3, np.inf))
unlisted_agent = changed(Churn, possible_agents=["a"])
crashes = changed(reward=fail)
text = changed(seen=spaces.Text(3))
endless = changed(length=10**9)
unpaid = changed(reward=lambda actions: 0)
unseeded = changed(Noisy, observe=lambda agent: np.random.rand(3))
out_of_bounds = changed(seen=spaces.Box(2, 3, (3,)))
stuck = changed(info=lambda agent: {"action_mask": [0, 0]})
undeclared = changed(seen=spaces.Dict(a=spaces.Discrete(2)), observe=lambda agent: {"a": 0, "b": 1})
bad_state = changed(state=fail)


@pytest.mark.parametrize(
    ("name", "status", "advice"),
    [
        ("opposed", 1, "--teams even,odd"),
        ("old_reset", 1, "must return (observations, infos)"),
        ("wrong_shape", 1, "'agent_0' does not fit its declared space"),
        ("not_finite", 1, "NaN or infinity"),
        ("unlisted_agent", 1, "not in env.possible_agents: list it there"),
        ("crashes", 1, "RuntimeError('boom') at " + __file__),
        ("text", 2, "use Gymnasium's Box"),
        ("endless", 0, "set a time limit"),
        ("unpaid", 0, "earned nothing"),
        ("unseeded", 0, "seed every generator"),
        ("out_of_bounds", 0, "widen the Box"),
        ("stuck", 0, "keep a no-op legal"),
        ("undeclared", 0, "is given b, which the policy won't see"),
        ("bad_state", 0, "state() is not used, because boom"),
    ],
)
def test_check_says_what_is_wrong_and_how_to_mend_it(run, name, status, advice):
    found, report = run("check", f"test_inspection:{name}")
    assert found == status and advice in report, report


def test_a_turn_based_game_with_teams_trains_resumes_evaluates_and_is_drawn(run, tmp_path):
    out = tmp_path / "run"
    status, message = run("train", "classic/tictactoe", *TINY, "--out", out)
    assert status == 2 and "--teams each" in message
    assert run("train", "classic/tictactoe", *TINY, "--out", out, "--teams", "player_2,player_1")[0] == 0
    status, message = run("train", "--out", out, "--resume", "--steps", 128)
    assert status == 0 and "128 steps" in message and "teams" not in message
    returns = json.loads(run("eval", out, "--episodes", 9, "--workers", 0, "--json")[1])["team_returns"]
    assert list(returns) == ["player_2", "player_1"] and sum(returns.values()) == 0
    assert run("watch", out, "--gif", tmp_path / "game.gif")[0] == 0
    with Image.open(tmp_path / "game.gif") as gif:
        assert 6 <= gif.n_frames <= 10


def test_eval_states_the_limit_at_which_it_cut_episodes_off(run, tmp_path):
    run("train", "test_inspection:endless", *TINY, "--max-steps", 5, "--out", tmp_path)
    _, printed = run("eval", tmp_path, "test_inspection:endless", "--episodes", 3, "--max-steps", 7)
    assert "3 cut off at 7 steps" in printed


def test_a_run_never_chooses_the_module_that_gymnasium_imports(run, tmp_path):
    assert run("train", "gym/toys:CartPole-v1", *TINY, "--out", tmp_path)[0] == 0
    assert "name it again" in run("eval", tmp_path)[1]
