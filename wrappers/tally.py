"""Returns, lengths and verdicts of the episodes that a batch of environments finishes."""

import numpy as np

from .contract import NO_CONTEST, EnvBatch, Step


def return_columns(teams: int) -> list[str]:
    """The first team's return is the run's, and the others' are numbered."""
    return ["mean_return", *(f"mean_return_{team + 1}" for team in range(1, teams))]


def episodes_owed(episodes: int, envs: int) -> np.ndarray:
    """By each environment. Taking the first episodes to finish would favour short ones."""
    return np.bincount(np.arange(episodes) % envs, minlength=envs)


def win_rate(won: np.ndarray, had_verdicts: bool = False) -> float | None:
    """Some environments speak up only when they are won, so after one verdict, silence is a loss."""
    return _mean(won[won != NO_CONTEST] == 1) if had_verdicts or (won >= 0).any() else None


class Tally:
    def __init__(self, envs: EnvBatch) -> None:
        teams = envs.spec.teams
        # (size, teams): a row of each team, in each environment.
        self._rows = np.arange(envs.size)[:, None] * len(teams) + np.unique(teams, return_index=True)[1]
        self._returns, self._lengths = np.zeros(self._rows.shape), np.zeros(envs.size)
        self._has_verdicts = False
        self.finished: list[np.ndarray] = []

    def add(self, step: Step, counted: np.ndarray | bool = True) -> np.ndarray:
        """Take in a step, and return which episodes ended. Only the environments that are `counted` keep them."""
        over = step.over[self._rows[:, 0]]
        self._returns += step.reward[self._rows]
        self._lengths += 1
        figures = np.column_stack([self._lengths, step.won[self._rows[:, 0]], self._returns])
        self.finished.append(figures[over & counted])
        self._returns[over] = self._lengths[over] = 0
        return over

    def hand_over(self) -> np.ndarray:
        """The episodes finished since the last call, for another tally's `finished`."""
        finished, self.finished = self.finished, []
        return np.concatenate(finished)

    def returns(self) -> np.ndarray:
        """The first team's, in the episodes finished since the last `take`."""
        return np.concatenate(self.finished)[:, 2]

    def take(self, max_steps: int | None = None) -> dict[str, float | None]:
        """A summary of the episodes finished since the last call. Verdicts and the spread are the first team's."""
        lengths, won, *returns = self.hand_over().T
        self._has_verdicts |= bool((won >= 0).any())
        return {
            "episodes": len(lengths),
            **dict(zip(return_columns(len(returns)), map(_mean, returns), strict=True)),
            "std_return": float(returns[0].std()) if len(lengths) else None,
            "mean_length": _mean(lengths),
            "win_rate": win_rate(won, self._has_verdicts),
            "cut_off": int((lengths == max_steps).sum()),
        }


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
