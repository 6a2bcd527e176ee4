"""What training would find in an environment, and what is wrong with it."""

import copy
import sysconfig
import time
import traceback
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from .driver import Env, Turn
from .errors import UsageError
from .roster import Roster
from .spaces.actions import random_actions
from .spaces.agent import AgentSpaces
from .spaces.leaves import at, leaves
from .survey import random_play
from .tally import Tally, return_columns
from .task import Task
from .teams import ALL

_SECONDS, _EPISODES, _INSPECTED_TURNS, _REPLAYED_TURNS = 3.0, 100, 300, 20


@dataclass
class Diagnosis:
    facts: list[tuple[str, str]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # training would stop on these
    warnings: list[str] = field(default_factory=list)


def diagnose(task: Task) -> Diagnosis:
    found = Diagnosis(facts=_facts(task.roster))
    for examine in (_examine_survey, _examine_play, _examine_turns):
        try:
            examine(task, found)
        except UsageError as error:
            found.faults.append(str(error))
            break
        except Exception as error:  # the environment's own
            found.faults.append(crash_report(error))
            break
    return found


def crash_report(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (str(Path(__file__).parent), sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))
    users = [
        frame for frame in frames[1:] if Path(frame.filename).is_file() and not frame.filename.startswith(libraries)
    ]
    place = (users or frames)[-1]
    return f"the environment raised {error!r} at {place.filename}:{place.lineno}: mend it there"


def _facts(roster: Roster) -> list[tuple[str, str]]:
    facts = [("kind", "turn-based" if roster.turn_based else "parallel")]
    unlisted = f"no possible_agents; {len(roster.members)} ids seen, and room for {len(roster.seats)} at once"
    facts.append(("agents", str(len(roster.members)) if roster.listed else unlisted))
    kinds = defaultdict(list)
    for agent, member in roster.members.items():
        kinds[_reading(member)].append(str(agent))
    for reading, agents in islice(kinds.items(), 8):
        facts.append(("spaces", f"{', '.join(agents if len(agents) < 4 else [agents[0], '...', agents[-1]])}"))
        facts += reading
    return facts


def _reading(member: AgentSpaces) -> tuple[tuple[str, str], ...]:
    parts = [f"{member.features.own} features"] * bool(member.features.own)
    parts += ["a picture of {}x{}x{}".format(*picture.shape) for _, picture, _ in member.inputs.pictures]
    parts += [f"{member.entities} entities of {member.features.entity} features"] * bool(member.entities)
    sees, acts = (" ".join(str(space).split()) for space in (member.observation, member.action))
    return (
        ("  sees", sees if len(sees) < 120 else sees[:117] + "..."),
        ("  read as", ", ".join(parts)),
        ("  acts", acts),
    )


def _examine_survey(task: Task, found: Diagnosis) -> None:
    findings, sizes, roster = task.findings(), task.state.sizes, task.roster
    declared = any("action_mask" in member.structure for member in roster.members.values())
    places = ["in the observations"] * declared + ["in the infos"] * findings.masks_in_infos
    parts = [f"{sizes.features} features"] * bool(sizes.features)
    parts += ["a picture of {}x{}x{}".format(*sizes.picture)] * any(sizes.picture)
    parts += [f"{task.state.rows} rows of {sizes.row} features"] * bool(sizes.row)
    teams = ", ".join(roster.team_names()) if len(roster.team_names()) > 1 else "one"
    found.facts += [("masks", " and ".join(places) or "none"), ("state", ", ".join(parts) or "none"), ("teams", teams)]
    if findings.state_fault:
        found.warnings.append(f"state() is not used, because {findings.state_fault}: return an array of one shape")
    try:
        task.refuse_rivals()
    except UsageError as error:
        found.faults.append(str(error))


def _examine_play(task: Task, found: Diagnosis) -> None:
    """Through the batch that training uses, so that it meets the same faults."""
    spec, rng = task.roster.spec, np.random.default_rng(0)
    steps, episodes, paid = 0, 0, False
    with closing(task.split(task.roster.teams or ALL).batch(1, 1, 0, sum_rewards=False)) as envs:
        view, tally, began = envs.reset(np.ones(1, int)).view, Tally(envs), time.perf_counter()
        while episodes < _EPISODES and time.perf_counter() - began < _SECONDS * (1 if episodes else 3):
            step = envs.step(random_actions(view, spec.features.choices, rng))
            episodes += int(tally.add(step)[0])
            view, steps, paid = step.next.view, steps + 1, paid or bool(step.reward.any())
        speed = steps / (time.perf_counter() - began)
    if episodes:
        played = tally.take()
        means = ", ".join(f"{played[column]:.4g}" for column in return_columns(len(set(spec.teams))))
        found.facts.append(("random", f"return {means}, length {played['mean_length']:.0f}, over {episodes} episodes"))
    else:
        found.warnings.append(
            f"no episode ended in {steps:,} steps, so evaluation will cut them off at --max-steps: set a time limit"
        )
    found.facts.append(("speed", f"{speed:,.0f} steps/s, for one environment in one process"))
    if not paid and not task.findings().rivals:
        found.warnings.append(f"{steps:,} random steps earned nothing, so learning may be slow: reward progress too")


def _examine_turns(task: Task, found: Diagnosis) -> None:
    if task.launches_game:
        return
    notes: dict[str, str] = {}
    with task.one() as env:
        for turn, members, _ in islice(random_play(env), _INSPECTED_TURNS):
            for agent, seen in turn.seen.items():
                notes = _observation_notes(agent, members[agent], seen, turn) | notes
        if not _same(_opening(env), _opening(env)):
            notes["seed"] = (
                "one seed gives different episodes, so runs won't repeat: seed every generator in reset(seed)"
            )
    found.warnings += notes.values()


def _observation_notes(agent: Any, member: AgentSpaces, seen: Any, turn: Turn) -> dict[str, str]:
    notes, mask = {}, member.mask(seen, turn.infos.get(agent) or {})
    if isinstance(member.action, spaces.Discrete) and mask is not None and not np.any(mask):
        notes["mask"] = f"{agent!r} had no legal action, so it may send any: keep a no-op legal"
    if isinstance(seen, dict):
        declared = member.observation.keys() if isinstance(member.observation, spaces.Dict) else ["observation"]
        if extra := sorted(map(str, seen.keys() - {*declared, "action_mask"})):
            notes["keys"] = (
                f"{agent!r} is given {', '.join(extra)}, which the policy won't see: declare it in the space"
            )
    for path, leaf in leaves(member.observation):
        if isinstance(leaf, spaces.Box) and path[:1] not in [(key,) for key in member.structure]:
            value = np.reshape(at(member.bare(seen), path), leaf.shape)
            if (value < leaf.low - 1e-4).any() or (value > leaf.high + 1e-4).any():
                notes["bounds"] = (
                    f"{agent!r} saw values from {value.min():.4g} to {value.max():.4g}, outside its space's bounds. "
                    "Training copes, but other libraries may not: widen the Box"
                )
    return notes


def _opening(env: Env) -> list[Any]:
    turns = islice(random_play(env, seed=1), _REPLAYED_TURNS)
    return [(copy.deepcopy(list(turn.seen.values())), list(turn.rewards.values())) for turn, _, _ in turns]


def _same(first: Any, second: Any) -> bool:
    try:
        np.testing.assert_equal(first, second)
    except AssertionError:
        return False
    return True
