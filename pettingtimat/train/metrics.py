"""A run's logged figures, in memory and as CSV."""

import csv
import math
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ..wrappers.errors import UsageError

Row = dict[str, float | None]
METRICS_FILE = "metrics.csv"
_COUNTS = ("step", "episodes", "eval_episodes", "updates")


class Metrics:
    """Eight bytes a figure: as dicts, a day's rows would take a gigabyte."""

    def __init__(self, columns: Iterable[str]) -> None:
        self.columns, self._figures = tuple(columns), array("d")

    def add(self, figures: Mapping[str, float | None]) -> Row:
        """Returns the row, with None in the columns that `figures` lack."""
        row = {name: figures.get(name) for name in self.columns}
        self._figures.extend([math.nan if value is None else value for value in row.values()])
        return row

    def __iter__(self) -> Iterator[Row]:
        width = len(self.columns)
        for first in range(0, len(self._figures), width):
            cells = zip(self.columns, self._figures[first : first + width], strict=True)
            yield {name: None if math.isnan(cell) else int(cell) if name in _COUNTS else cell for name, cell in cells}

    def series(self) -> dict[str, np.ndarray]:
        """Each column, with NaN where it is empty."""
        return dict(zip(self.columns, np.array(self._figures).reshape(-1, len(self.columns)).T, strict=True))

    def as_csv(self) -> bytes:
        return b"".join([",".join(self.columns).encode() + b"\n", *map(as_line, self)])


def as_line(row: Row) -> bytes:
    cells = ("" if value is None else str(int(value)) if value % 1 == 0 else f"{value:.6g}" for value in row.values())
    return ",".join(cells).encode() + b"\n"


def read_metrics(folder: Path, step: float = math.inf, columns: Collection[str] | None = None) -> Iterator[Row]:
    """The rows up to `step`; later ones were logged after the checkpoint. The file may have only these `columns`."""
    file = folder / METRICS_FILE
    if not file.exists():
        return
    with file.open(encoding="utf-8-sig", newline="") as lines:
        reader = csv.reader(lines)
        table = (cells for line in reader if any(cells := [cell.strip() for cell in line]))
        try:
            names = next(table, ["step"])
            if "step" not in names or set(names) - set(columns or names):
                raise ValueError("these are not the run's columns")
            for cells in table:
                # Only the last row can be torn.
                if float(cells[names.index("step")]) > step or (len(cells) < len(names) and not next(table, None)):
                    return
                yield {name: float(cell) if cell else None for name, cell in zip(names, cells, strict=True)}
        except (ValueError, IndexError, csv.Error) as error:
            raise UsageError(
                f"{file} has been changed near line {reader.line_num} ({error}): restore it, or move it away"
            ) from error


def last_row(folder: Path) -> Row:
    """Empty if there is none."""
    row: Row = {}
    for row in read_metrics(folder):  # noqa: B007
        pass
    return row


def merit(row: Row) -> list[float]:
    """Higher for a better policy. Empty if the row has no evaluation, or if one team's gain is another's loss."""
    if (loss := row.get("held_out_loss")) is not None:
        return [-loss]
    if (earned := row.get("eval_mean_return")) is not None and "mean_return_2" not in row:
        return [row["eval_win_rate"] or 0.0, earned]
    return []
