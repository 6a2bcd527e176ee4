"""The learning curve of a run."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

_PANELS = {"win_rate": "win rate", "mean_return": "return", "accuracy": "accuracy", "loss": "cross-entropy"}
_SERIES = {"": "training", "eval_": "evaluation", "held_out_": "held out"}
_MOST_POINTS = 2000


def draw_curve(series: Mapping[str, np.ndarray], title: str) -> bytes:
    """A PNG with one panel for each figure that has been logged."""
    logged = {name: known for name, values in series.items() if (known := ~np.isnan(values)).any()}
    panels = [name for name in _PANELS if any(prefix + name in logged for prefix in _SERIES)] or ["mean_return"]
    figure = Figure(figsize=(5 * len(panels), 3.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for axes, name in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for prefix, label in _SERIES.items():
            if (known := logged.get(prefix + name)) is not None:
                points = _thinned(series["step"][known]), _thinned(series[prefix + name][known])
                axes.plot(*points, "o-" if prefix else "-", label=label, linewidth=1.2, markersize=4)
                axes.legend(frameon=False)
        axes.set(xlabel="steps", ylabel=_PANELS[name])
        style_axes(axes, is_share=name in ("win_rate", "accuracy"))
    return as_png(figure)


def style_axes(axes: Axes, is_share: bool) -> None:
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if is_share:
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def as_png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def _thinned(values: np.ndarray) -> np.ndarray:
    """Means of neighbours, so that a long run is drawn as fast as a short one."""
    firsts = np.arange(0, len(values), -(-len(values) // _MOST_POINTS))
    return np.add.reduceat(values, firsts) / np.diff(firsts, append=len(values))
