"""Any PettingZoo environments, stepped one after another as a batch."""

import math
import random
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .contract import NO_CONTEST, EnvBatch, Moment, Step
from .driver import Driver, Env, Turn, at_step
from .errors import UsageError
from .lean import make_lean
from .rivalry import RivalryWatch
from .roster import Roster
from .seating import Seating, all_finite, is_sound
from .spaces.state import StateSpace
from .teams import EACH
from .watchdog import watched


@dataclass(frozen=True)
class Rules:
    """How the environments of a batch are read."""

    roster: Roster
    state: StateSpace
    sum_rewards: bool
    max_steps: int | None  # episodes are cut off here
    refuses_rivals: bool

    def blank(self, envs: int) -> Moment:
        spec = self.roster.spec
        return Moment(spec.blank(envs), self.state.blank(envs * len(spec.teams)))


class Table:
    """One environment of a batch, which has `rows` of its arrays."""

    def __init__(self, env: Env, rules: Rules, index: int) -> None:
        self.env, self.rules, self.driver = env, rules, Driver(env)
        self.roster = roster = rules.roster.in_copy(env)
        self.seating, self.spaces_of = Seating(roster), partial(roster.spaces_in, env)
        self.rows = slice(index * len(roster.spec.teams), (index + 1) * len(roster.spec.teams))

    def restart(self, moment: Moment, seed: int | None) -> None:
        self.seating.update([], self.spaces_of)
        turn = self.driver.reset(seed)
        self.seating.update(turn.present, self.spaces_of)
        self._show(moment, turn)

    def step(self, actions: np.ndarray, step: Step) -> dict[Hashable, float]:
        """Play, and fill this environment's rows of a blank `step`. Returns the agents' own rewards."""
        rows, seating = self.rows, self.seating
        turn = self.driver.step(seating.read(actions[rows], self.turn.seen))
        over = not turn.playing or self.driver.steps == self.rules.max_steps
        teams = self._teams()
        if over or set(turn.playing) != teams.keys():
            self._end_rows(turn, step, over, teams)
        if not over:
            for seat in seating.update(turn.present, self.spaces_of):
                step.left[rows][seat.row, seat.slot] = True
            teams |= self._teams()
        step.reward[rows] = self._team_rewards(turn.rewards, teams)
        if over:
            step.over[rows], step.won[rows] = True, self._verdicts(turn.infos, teams)
            self.restart(step.next, None)
        else:
            self._show(step.next, turn)
        return turn.rewards

    def check(self, moment: Moment) -> None:
        """Raise if this environment's rows hold what no network can take."""
        self.seating.check(moment.view, self.rows, self.driver.steps)
        if not all_finite(part[self.rows] for part in moment.state):
            raise UsageError(f"the environment's state() has NaN or infinity {at_step(self.driver.steps)}")

    def _teams(self) -> dict[Hashable, int]:
        seats = self.roster.seats
        return {agent: seats[number].team for agent, number in self.seating.numbers.items()}

    def _team_of(self, agent: Hashable, seated: Mapping[Hashable, int]) -> int:
        if agent in seated:
            return seated[agent]
        roster = self.roster
        return roster.seats[roster.homes[agent]].team if roster.listed else roster.team_of(agent)

    def _end_rows(self, turn: Turn, step: Step, over: bool, teams: Mapping[Hashable, int]) -> None:
        """The fallen get their team's later reward: their row goes on, or in turn-based play it has an heir."""
        rows, seating, roster = self.rows, self.seating, self.roster
        in_play = set() if over else {self._team_of(agent, teams) for agent in turn.playing}
        done = np.array([team not in in_play for team in roster.spec.teams])
        cut_off = [agent for agent in turn.cut_off + turn.playing * over if agent in teams]
        if roster.turn_based or roster.teams == EACH:  # a row is one agent's, and ends with it
            gone = [agent for agent in teams if agent not in turn.playing]
            done[[seating.seat(agent).row for agent in cut_off + gone]] = True
            for agent in set(gone) - set(cut_off) if not over else ():
                mates = (mate for mate in [*turn.seen, *turn.playing] if teams.get(mate) == teams[agent])
                row = seating.seat(agent).row
                step.heir[rows][row] = seating.seat(next(mates, agent)).row - row
        last = self.driver.look([agent for agent in cut_off if done[seating.seat(agent).row]])
        step.done[rows], step.left[rows][done] = done, True
        if last:
            assert step.final is not None
            seating.write(step.final.view, rows.start, last, turn.infos)
            self.rules.state.write(step.final.state, rows, self.env)
            step.truncated[rows] = step.final.view.alive[rows].any(1)
            self.check(step.final)

    def _show(self, moment: Moment, turn: Turn) -> None:
        self.turn = turn
        self.seating.write(moment.view, self.rows.start, turn.seen, turn.infos)
        self.rules.state.write(moment.state, self.rows, self.env)

    def _team_rewards(self, rewards: Mapping[Hashable, float], teams: Mapping[Hashable, int]) -> list[float]:
        each: dict[int, list[float]] = {team: [] for team in self.roster.spec.teams}
        for agent, reward in rewards.items():
            each[self._team_of(agent, teams)].append(reward)
        shares = {team: 1 if self.rules.sum_rewards else max(len(own), 1) for team, own in each.items()}
        return [math.fsum(each[team]) / shares[team] for team in self.roster.spec.teams]

    def _verdicts(self, infos: Mapping, teams: Mapping[Hashable, int]) -> list[float]:
        verdicts: dict[int, float] = {}
        for agent in self.roster.members if self.roster.listed else teams:
            info = infos.get(agent) or {}
            if info.get("game_crashed") or "battle_won" in info:
                verdict = NO_CONTEST if info.get("game_crashed") else float(info["battle_won"])
                verdicts.setdefault(self._team_of(agent, teams), verdict)
        return [verdicts.get(team, np.nan) for team in self.roster.spec.teams]


class ParallelBatch:
    """An `EnvBatch` over `envs`, which it changes, reseeds and closes only if they are `owned`."""

    def __init__(self, envs: Sequence[Env], rules: Rules, *, owned: bool) -> None:
        self.rules, self.owned, self.size, self.spec = rules, owned, len(envs), rules.roster.spec
        for env in envs if owned else ():
            make_lean(env)
        self.tables = [Table(env, rules, index) for index, env in enumerate(envs)]
        self._watch = RivalryWatch() if rules.refuses_rivals else None

    @watched
    def reset(self, seeds: np.ndarray) -> Moment:
        moment = self.rules.blank(self.size)
        for table, seed in zip(self.tables, seeds, strict=True):
            if self.owned:
                _reseed(table.env, int(seed))
            table.restart(moment, int(seed))
        return self._checked(moment)

    @watched
    def step(self, actions: np.ndarray) -> Step:
        moment, final = self.rules.blank(self.size), self.rules.blank(self.size)
        rows = len(moment.view.alive)
        (over, done, truncated), left = np.zeros((3, rows), bool), np.zeros_like(moment.view.alive)
        reward, won, heir = np.zeros(rows), np.full(rows, np.nan), np.zeros(rows, np.int64)
        step = Step(moment, reward, over, done, truncated, won, left, heir, final)
        for table in self.tables:
            rewards = table.step(actions, step)
            if self._watch:
                self._watch.add(rewards)
        self._checked(moment)
        return step._replace(final=final.select(truncated) if truncated.any() else None)

    def groups(self, threads: int) -> list[EnvBatch]:
        """One, which stays on the caller's thread: environments may share state."""
        return [self]

    def close(self) -> None:
        if self.owned:
            for table in self.tables:
                watched(table.env.close)()

    def _checked(self, moment: Moment) -> Moment:
        for table in () if is_sound(moment.view) and all_finite(moment.state) else self.tables:
            table.check(moment)
        return moment


def _reseed(env: Env, seed: int) -> None:
    """Copies of an environment whose `reset` ignores its seed would otherwise all play the same episodes."""
    for number, value in enumerate(vars(env.unwrapped).values()):
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = type(value.bit_generator)([seed, number]).state
        elif isinstance(value, np.random.RandomState | random.Random):
            value.seed((seed + number) % 2**32)
