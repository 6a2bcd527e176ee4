"""The learning curves against steps and against seconds, as in the paper's Figure 3."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pettingtimat.train.curve import as_png, style_axes

from .methods import MASKABLE
from .report import Entry, Results
from .scores import Scale

_COLOURS = {"timat": "#d55e00", "mat": "#0072b2", "mappo": "#009e73", MASKABLE: "#777777"}
_AXES = {"step": "environment steps", "seconds": "seconds of training"}


def draw(every: Sequence[Results]) -> bytes:
    """A PNG with a row for each environment. A line is the median over the seeds, and its band their range."""
    figure = Figure(figsize=(10, 3.2 * len(every) + 0.6), layout="constrained")
    lines: dict[Any, Any] = {}
    for results, row in zip(every, figure.subplots(len(every), 2, squeeze=False, sharey="row"), strict=True):
        for axes, (column, label) in zip(row, _AXES.items(), strict=True):
            for entry in results.entries:
                _draw_method(axes, entry, results.scale, column)
            axes.axhline(results.scale.threshold, color="black", linewidth=0.6, linestyle=":")
            axes.set(xlabel=label, xlim=(0, None))
            axes.set_title(str(results.contest.recipe), parse_math=False, fontsize="medium")
            style_axes(axes, is_share=results.scale.wins)
        row[0].set_ylabel("win rate" if results.scale.wins else "return")
        lines |= {line.get_label(): line for line in row[0].get_legend_handles_labels()[0]}
    figure.legend(list(lines.values()), list(lines), loc="outside lower center", ncols=4, frameon=False)
    return as_png(figure)


def _draw_method(axes: Axes, entry: Entry, scale: Scale, column: str) -> None:
    places = [[getattr(point, column) for point in curve] for curve in entry.curves]
    # Only where every seed has a curve, so that nothing is drawn beyond what was measured.
    start, end = max(each[0] for each in places), min(each[-1] for each in places)
    grid = np.unique(np.clip(np.concatenate(places), min(start, end), end))
    scores = [
        np.interp(grid, at, list(map(scale.score, curve))) for at, curve in zip(places, entry.curves, strict=True)
    ]
    method = entry.method
    style: dict[str, Any] = {"color": "#cc79a7" if method.variant == "online" else _COLOURS[method.algo]}
    axes.fill_between(grid, np.min(scores, 0), np.max(scores, 0), alpha=0.15, linewidth=0, **style)
    style |= {"linestyle": "--" if method.variant == "published" else "-", "linewidth": 2.2 - method.is_baseline}
    axes.plot(grid, np.median(scores, 0), label=method.title, marker="o", markersize=3, markevery=[-1], **style)
