"""Returns, lengths and verdicts of the episodes that a batch of environments finishes."""

import numpy as np

from ..wrappers.contract import NO_CONTEST, Step


class Tally:
    def __init__(self, size: int) -> None:
        self._returns, self._lengths = np.zeros(size), np.zeros(size)
        self._has_verdicts = False
        self._finished: list[np.ndarray] = []

    def add(self, step: Step, counted: np.ndarray | bool = True) -> None:
        """Take in a step. Episodes that end are kept only in the environments that are `counted`."""
        self._returns += step.reward
        self._lengths += 1
        self._finished.append(np.stack([self._returns, self._lengths, step.won])[:, step.done & counted])
        self._returns[step.done] = self._lengths[step.done] = 0

    def take(self) -> dict[str, float | None]:
        """A summary of the episodes finished since the last call."""
        returns, lengths, won = np.concatenate(self._finished, axis=1)
        self._finished.clear()
        # Some environments speak up only when they are won, so after one verdict, silence is a loss.
        self._has_verdicts |= bool((won >= 0).any())
        verdicts = won[won != NO_CONTEST] == 1 if self._has_verdicts else won[:0]
        return {
            "episodes": len(returns),
            "mean_return": float(returns.mean()) if len(returns) else None,
            "std_return": float(returns.std()) if len(returns) else None,
            "mean_length": float(lengths.mean()) if len(returns) else None,
            "win_rate": float(verdicts.mean()) if len(verdicts) else None,
        }
