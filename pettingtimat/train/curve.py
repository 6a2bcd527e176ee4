"""The learning curve of a run."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

_PANELS = {"win_rate": "win rate", "mean_return": "return", "accuracy": "accuracy", "loss": "cross-entropy"}
_SERIES = {"": "training", "eval_": "evaluation", "held_out_": "held out"}


def draw_curve(rows: Sequence[Mapping[str, float | None]], title: str) -> bytes:
    """A PNG with one panel for each figure that `rows` have."""
    logged = {name for row in rows for name, value in row.items() if value is not None}
    panels = [name for name in _PANELS if any(prefix + name in logged for prefix in _SERIES)] or ["mean_return"]
    figure = Figure(figsize=(5 * len(panels), 3.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for axes, name in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for prefix, label in _SERIES.items():
            points = [(row["step"], row[prefix + name]) for row in rows if row.get(prefix + name) is not None]
            if points:
                style = "o-" if prefix else "-"
                axes.plot(*zip(*points, strict=True), style, label=label, linewidth=1.2, markersize=4)
                axes.legend(frameon=False)
        axes.set(xlabel="steps", ylabel=_PANELS[name])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if name in ("win_rate", "accuracy"):
            axes.set_ylim(-0.02, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
