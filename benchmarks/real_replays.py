"""Episodes recorded in StarCraft II, and the simulator's course under the same orders."""

import gzip
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from pettingtimat.wrappers.smac.layout import (
    FIRST_MOVE,
    FIRST_TARGET,
    LOOPS_PER_STEP,
    MAP_SIZE,
    MOVE_CELLS,
    MOVES,
    PLAYABLE,
    STOP,
)
from pettingtimat.wrappers.smac.maps import find_scenario, standard_maps
from pettingtimat.wrappers.smac.scenario import Scenario
from pettingtimat.wrappers.smac.sim.battles import Battles


class Course(NamedTuple):
    """B episodes of T steps and U units, with the enemies in spawn order. NaN stands for unknown."""

    positions: np.ndarray  # (B, T + 1, U, 2)
    life: np.ndarray  # (B, T + 1, U)
    deaths: np.ndarray  # (B, U): the step in which each unit died
    won: np.ndarray  # (B,)


class Recording(NamedTuple):
    name: str
    scenario: Scenario
    actions: np.ndarray  # (B, T, N); no-op where no order was recorded, which leaves the last one standing
    course: Course


def recordings(data: Path) -> list[Recording]:
    """The 3m file, then the replays of each map."""
    episodes: dict[str, list] = defaultdict(list)
    for file in sorted((data / "real/replays").glob("*.json.gz")):
        name = max((name for name in standard_maps() if file.name.startswith(f"{name}_")), key=len)
        episodes[name] += json.loads(gzip.decompress(file.read_bytes()))["episodes"]
    return [_from_states(data / "real/3m_medium.h5"), *(_from_replays(*entry) for entry in episodes.items())]


def replay(recording: Recording, seed: int) -> Course:
    """Give the recorded orders blindly, whatever happens in the simulator."""
    episodes, steps, _ = recording.actions.shape
    battles = _started(recording.scenario, episodes, seed)
    units, start = battles.units, recording.course.positions[:, 0]
    for axis, name in enumerate("xy"):
        units[name] = np.where(np.isnan(start[..., axis]), units[name], start[..., axis])
    history = [(units["x"].copy(), units["y"].copy(), units["life"].copy())]
    for step in range(steps):
        battles.step(recording.actions[:, step])
        history.append((units["x"].copy(), units["y"].copy(), units["life"].copy()))
    x, y, life = np.stack(history, axis=2)
    positions = np.where(life[..., None] > 0, np.stack([x, y], -1), np.nan)
    return Course(positions, life, _deaths(life), battles.outcomes["won"])


def _started(scenario: Scenario, count: int, seed: int) -> Battles:
    battles = Battles(scenario, np.random.SeedSequence(seed).generate_state(count))
    battles.restart(np.ones(count, bool), shuffled=False)
    return battles


def _deaths(life: np.ndarray) -> np.ndarray:
    return np.where((life == 0).any(1), (life == 0).argmax(1), np.nan)


def _from_states(path: Path) -> Recording:
    scenario = find_scenario("3m")
    with h5py.File(path) as file:
        states, actions, filled = file["state"][:], file["actions"][:, :-1, :, 0], file["filled"][:, :, 0] > 0
    allies = states[..., :12].reshape(*filled.shape, 3, 4)[..., [0, 2, 3]]
    enemies = states[..., 12:21].reshape(*filled.shape, 3, 3)
    # Number the enemies by where they spawn, as the simulator does before it shuffles them.
    start = _started(scenario, 1, 0).units[0][3:]
    spawns = (np.stack([start["x"], start["y"]], -1) - MAP_SIZE / 2) / PLAYABLE
    number = np.linalg.norm(enemies[:, 0, :, None, 1:] - spawns, axis=-1).argmin(-1)
    enemies = np.take_along_axis(enemies, number.argsort()[:, None, :, None], 2)
    aimed = np.take_along_axis(number[:, None], (actions - FIRST_TARGET).clip(0), 2) + FIRST_TARGET
    actions = np.where(actions >= FIRST_TARGET, aimed, actions) * filled[:, 1:, None]
    units = np.concatenate([allies, enemies], 2)
    life = np.where(filled[..., None], units[..., 0] * scenario.allies.kinds[0].life, np.nan)
    positions = np.where(life[..., None] > 0, units[..., 1:] * PLAYABLE + MAP_SIZE / 2, np.nan)
    died = ~np.isnan(deaths := _deaths(life))
    won = died[:, 3:].all(1) & ~died[:, :3].all(1)
    return Recording("3m states", scenario, actions, Course(positions, life, deaths, won))


def _from_replays(map_name: str, episodes: list[dict[str, Any]]) -> Recording:
    scenario = find_scenario(map_name)
    start, allies = _started(scenario, 1, 0).units[0], scenario.allies.slots
    steps = max(episode["steps"] for episode in episodes)
    actions = np.zeros((len(episodes), steps, allies), np.int64)
    positions = np.full((len(episodes), steps + 1, len(start), 2), np.nan)
    deaths = np.full((len(episodes), len(start)), np.nan)
    for row, episode in enumerate(episodes):
        slots = dict(zip((unit["tag"] for unit in episode["units"]), start["birth"].argsort(), strict=True))
        moves = defaultdict(list)
        for order in episode["orders"]:
            step, slot = order["step"], slots[order["tag"]]
            if order["kind"] == "move":
                moves[slot].append((step, order["point"]))
            elif order["kind"] == "stop":
                actions[row, step, slot] = STOP
            elif order["target"] in slots:
                target = slots[order["target"]]
                actions[row, step, slot] = FIRST_TARGET + target - allies * (target >= allies)
                positions[row, step, target] = order["target_xy"]
        for slot, orders in moves.items():
            when, points = map(np.array, zip(*orders, strict=True))
            directions = _directions(start[slot], when, points)
            actions[row, when, slot] = FIRST_MOVE + directions
            positions[row, when, slot] = points - MOVE_CELLS * np.array(MOVES)[directions]
        for death in episode["deaths"]:
            step = np.ceil((death["loop"] - episode["start_loop"]) / LOOPS_PER_STEP)
            if step <= episode["steps"] and death["killer"] is not None:  # the rest are cleared away by reset
                deaths[row, slots[death["tag"]]] = step
    won = np.array([bool(episode["won"]) for episode in episodes])
    return Recording(map_name, scenario, actions, Course(positions, positions[..., 0] * np.nan, deaths, won))


def _directions(unit: np.void, when: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A move's point lies 2 cells from the unit, but which way? Take the likeliest whole path (Viterbi)."""
    stride, headings = unit["speed"] * LOOPS_PER_STEP, np.array(MOVES)
    expected, costs, before, links = np.array([[unit["x"], unit["y"]]]), np.zeros(1), -1, []
    for step, point in zip(when, points, strict=True):
        candidates = point - MOVE_CELLS * headings
        off = np.linalg.norm(candidates[:, None] - expected, axis=-1)
        totals = costs + off / (step - before) + 4 * np.maximum(off - stride * (step - before), 0)
        links.append(totals.argmin(1))
        expected, costs, before = candidates + 0.8 * stride * headings, totals.min(1), step
    path = [costs.argmin()]
    for link in links[:0:-1]:
        path.append(link[path[-1]])
    return np.array(path[::-1])
