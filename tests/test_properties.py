"""Seeded round trips and invariants, over drawn spaces and battles."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from support import all_steps, fighting
from toys import Toy

import pettingtimat as pt
from pettingtimat.wrappers.roster import Roster
from pettingtimat.wrappers.smac.maps import find_scenario
from pettingtimat.wrappers.smac.sim.battles import Battles
from pettingtimat.wrappers.smac.units import UNITS
from pettingtimat.wrappers.spaces.actions import Actions
from pettingtimat.wrappers.spaces.agent import AgentSpaces
from pettingtimat.wrappers.spaces.as_json import describe_roster, rebuild_roster
from pettingtimat.wrappers.spaces.inputs import Inputs
from pettingtimat.wrappers.spaces.leaves import leaves


def drawn(rng, depth=2):
    size = int(rng.integers(1, 4))
    space = [
        lambda: spaces.Box(-np.inf, rng.random((size, 2)).astype(np.float32)),
        lambda: spaces.Box(-2, 5, (size,)),
        lambda: spaces.Box(0, 255, (size,), np.uint8),
        lambda: spaces.Discrete(size, start=-1),
        lambda: spaces.MultiDiscrete([size, 4], start=[2, 0]),
        lambda: spaces.MultiBinary([size, 2]),
        lambda: spaces.Tuple(drawn(rng, depth - 1) for _ in range(size)),
        lambda: spaces.Dict([(key, drawn(rng, depth - 1)) for key in "zay"[:size]]),
    ][rng.integers(*{0: (6,), 1: (8,), 2: (4, 8)}[depth])]()
    space.seed(int(rng.integers(2**31)))
    return space


def flat(space, value):
    return spaces.flatten(space, value).astype(float)


@pytest.mark.parametrize("seed", range(25))
def test_gymnasiums_unflatten_inverts_our_reading_of_any_observation(seed):
    space = drawn(np.random.default_rng(seed))
    inputs = Inputs(leaves(space))
    for value in (space.sample() for _ in range(5)):
        features = np.zeros(inputs.size, np.float32)
        inputs.write(value, features, np.zeros(inputs.picture))
        np.testing.assert_array_equal(flat(space, spaces.unflatten(space, features)), flat(space, value))


@pytest.mark.parametrize("seed", range(25))
def test_any_action_is_read_back_from_its_choices_and_controls(seed):
    space = drawn(np.random.default_rng(seed))
    actions = Actions(space)
    for action in (space.sample() for _ in range(5)):
        (choices,), (controls,), (fits,) = actions.encode(action, 1)
        again = actions.read(choices, controls)
        assert fits and space.contains(again)
        np.testing.assert_allclose(flat(space, again), flat(space, action), atol=5e-3)


@pytest.mark.parametrize("seed", range(10))
def test_any_nested_space_survives_the_checkpoints_json(seed):
    rng = np.random.default_rng(seed)
    team = Roster({slot: AgentSpaces(drawn(rng), drawn(rng)) for slot in range(4)})
    rebuilt = rebuild_roster(json.loads(json.dumps(describe_roster(team))), team.spec.features)
    for ours, theirs in zip(team.members.values(), rebuilt.members.values(), strict=True):
        sample = ours.observation.sample()
        assert (ours.observation, ours.action) == (theirs.observation, theirs.action)
        np.testing.assert_array_equal(flat(ours.observation, sample), flat(theirs.observation, sample))


@pytest.mark.parametrize("seed", range(10))
def test_a_dataset_gives_back_what_was_seen_and_done_in_any_spaces(tmp_path, seed):
    rng, played = np.random.default_rng(seed), []

    class Drawn(Toy):
        def observe(self, agent):
            return self.seen.sample()

    def player(seen, infos):
        actions = {agent: env.choices.sample() for agent in seen}
        played.extend(zip(seen.values(), actions.values(), strict=True))
        return actions

    env = Drawn(agents=int(rng.integers(1, 4)), length=int(rng.integers(1, 6)))
    env.seen, env.choices = drawn(rng), drawn(rng)
    steps, actions = all_steps(pt.collect(player, env, 3, out=tmp_path / "a.h5", progress=False)), Actions(env.choices)
    alive, choices = steps.seen.alive, max(len(actions.counts), 1)
    for own, stored, (seen, action) in zip(steps.seen.own[alive], steps.actions[alive], played, strict=True):
        np.testing.assert_array_equal(own, flat(env.seen, seen))
        again = actions.read(stored[:choices], stored[choices:])
        np.testing.assert_allclose(flat(env.choices, again), flat(env.choices, action), atol=5e-3)


@pytest.mark.parametrize("seed", range(12))
def test_any_battle_keeps_its_rules(seed):
    rng, codes = np.random.default_rng(seed), [unit.code for unit in UNITS.values() if not unit.heals]
    sides = ("".join(f"{rng.integers(1, 6)}{code}" for code in rng.choice(codes, 2, replace=False)) for _ in "ab")
    scenario = find_scenario("_vs_".join(sides))
    battles, going = Battles(scenario, rng.integers(2**31, size=4)), np.ones(4, bool)
    battles.restart(going.copy())
    allies = battles.layout.allies
    for _ in range(scenario.limit):
        before, (seen, masks, states) = battles.units.copy(), battles.observe()
        alive = before["alive"][:, :allies]
        assert np.isfinite(states).all() and np.abs(seen).max() <= 1 + 1e-6
        assert (masks[..., 0] != alive).all() and not masks[~alive][:, 1:].any() and not seen[~alive].any()
        battles.step(fighting(masks, rng))
        units, outcomes = battles.units, battles.outcomes
        assert (units["life"] <= units["max_life"]).all() and not (units["alive"] & ~before["alive"]).any()
        standing = units["alive"][:, :allies].any(1), units["alive"][:, allies:].any(1)
        assert (outcomes["won"] == (standing[0] & ~standing[1])).all() and (outcomes["reward"] >= 0).all()
        assert (outcomes["over"] | (standing[0] & standing[1])).all()
        going &= ~outcomes["over"]
        battles.restart(outcomes["over"].copy())
    assert not going.any()
