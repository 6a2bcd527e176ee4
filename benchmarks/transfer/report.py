"""A suite's table, and what a reader must know about it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tables import table

from .options import Options, Suite, bare

# The maps on which the trainers' online defaults, which the teachers use, were tuned.
_TUNED_ON = ("3m", "2s3z", "5m_vs_6m", "8m_vs_9m", "10m_vs_11m", "MMM2", "6h_vs_8z")
Played = Mapping[str, Mapping[str, Any]]  # one policy's `Evaluation` on each map


class Results(NamedTuple):
    teacher: Played
    students: dict[int, list[Played]]  # one for each seed, by context; the default comes first
    teacher_cost: tuple[float, float]  # steps and seconds


def as_markdown(suite: Suite, results: Results, options: Options) -> str:
    published = suite.published
    header = ["Map", *([f"Published {_NAMES[published['figure']]}"] if published else [])]
    for number, context in enumerate(results.students):
        header += [f"Return, context {context}", f"Win rate, context {context}"] if number else ["Return", "Win rate"]
    groups = {f"{bare(name)} (source)": [name] for name in suite.sources} | {
        bare(name): [name] for name in suite.unseen
    }
    rows = []
    for label, maps in (groups | {"Mean of the unseen": suite.unseen}).items():
        row = [label]
        if published:
            scores = [published["scores"].get(bare(name)) for name in maps]
            row.append("" if None in scores else _WRITTEN[published["figure"]](np.mean(scores)))
        row += [_cell(seeds, maps, figure) for seeds in results.students.values() for figure in _WRITTEN]
        rows.append([*row, " / ".join(_cell([results.teacher], maps, figure) for figure in _WRITTEN)])
    notes = "".join(f"- {note}\n" for note in _notes(suite, results, options))
    return f"## {suite.title}\n\n{table([*header, 'Teacher'], rows)}\n{notes}"


_NAMES = {"mean_return": "return", "win_rate": "win rate"}
_WRITTEN: dict[str, Callable[[Any], str]] = {"mean_return": "{:.1f}".format, "win_rate": "{:.0%}".format}


def _cell(seeds: Sequence[Played], maps: Sequence[str], figure: str) -> str:
    """The mean over `maps`, as a mean and a standard deviation over the seeds."""
    means = [np.mean([played[name][figure] or 0 for name in maps]) for played in seeds]
    written = _WRITTEN[figure]
    return written(np.mean(means)) + (f" ± {written(np.std(means, ddof=1))}" if len(means) > 1 else "")


def _notes(suite: Suite, results: Results, options: Options) -> Iterator[str]:
    stages, maps, (steps, seconds) = suite.stages, [*suite.sources, *suite.unseen], results.teacher_cost
    mode = "greedily" if results.teacher[maps[0]]["deterministic"] else "sampling"
    if any(played["simulated"] for played in results.teacher.values()):
        where = "Ours" if all(played["simulated"] for played in results.teacher.values()) else "Ours on smacsim/ maps"
        yield f"{where} come from the built-in simulator, not from StarCraft II."
    if suite.published:
        yield f"The published figures are those of {suite.published['source']}, in StarCraft II."
    yield (
        f"Mean ± standard deviation over {options.seeds} pre-training seeds, with no further training, on "
        f"{options.episodes} episodes with {'greedy' if options.deterministic else 'sampled'} actions. The default "
        f"context is {next(iter(results.students))}."
    )
    yield (
        f"One teacher learned the sources online, for {steps:,.0f} steps in {seconds:,.0f} s, and played "
        f"{stages['collect']['episodes']:,} episodes of each, {mode}, as in its column. "
        f"Pre-training has {stages['pretrain']['steps']:,} steps."
    )
    yield "Healing and regrown shields inflate returns, so read the win rates beside them."
    if tuned := [bare(name) for name in maps if bare(name) in _TUNED_ON]:
        yield (
            f"No unseen map is in any training data, but the model and the online defaults were tuned on "
            f"{', '.join(_TUNED_ON)}, of which this table has {len(tuned)}."
        )
