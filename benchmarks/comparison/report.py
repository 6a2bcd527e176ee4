"""The table, its notes and the raw curves."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tables import table

from pettingtimat.loading import SHIPPED, policy_file
from pettingtimat.policy import POLICY_FILE
from pettingtimat.train.metrics import last_row
from pettingtimat.wrappers.recipe import Recipe

from .methods import MASKABLE, TITLES, Method, has_seen
from .plan import Contest
from .scores import Cost, Curve, Scale, fastest, median_cost, ratio, scale_of
from .trial import Point, Trial


class Entry(NamedTuple):
    """One method's finished runs."""

    method: Method
    trials: list[Trial]
    curves: list[Curve]

    def cost(self, scale: Scale, column: str = "seconds") -> Cost:
        return median_cost([scale.cost(curve, column) for curve in self.curves])


class Results(NamedTuple):
    contest: Contest
    entries: list[Entry]
    scale: Scale


def results_of(contest: Contest, threshold: float | None) -> Results:
    entries: dict[str, Entry] = {}
    for trial in filter(Trial.is_finished, contest.trials):
        entry = entries.setdefault(trial.method.name, Entry(trial.method, [], []))
        entry.trials.append(trial)
        entry.curves.append(trial.points())
    curves = {name: entry.curves for name, entry in entries.items()}
    summed = any(trial.settings["team_reward"] == "sum" for trial in contest.trials)
    scale = scale_of(contest.recipe, curves, threshold, summed) if curves else Scale(False, 0)
    return Results(contest, list(entries.values()), scale)


def as_markdown(every: Sequence[Results]) -> str:
    parts = []
    for results in every:
        parts += [f"## {_quoted(results.contest.recipe)}\n"]
        parts += [_table(results), _ratios(results)] if results.entries else []
        parts += ["".join(f"- {note}\n" for note in _notes(results))]
    return "\n".join(filter(None, parts))


def as_csv(every: Sequence[Results]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["env", "method", "seed", "evaluation", *Point._fields[1:]])
    for entry in (entry for results in every for entry in results.entries):
        for trial, curve in zip(entry.trials, entry.curves, strict=True):
            writer.writerows([trial.recipe, trial.method.name, trial.seed, *point] for point in curve)
    return text.getvalue()


def _quoted(recipe: Recipe) -> str:
    text = " ".join(str(recipe).split())
    return f"`` {text} ``" if "`" in text else f"`{text}`"


def _table(results: Results) -> str:
    scale, rows = results.scale, []
    for entry in results.entries:
        reached = sum(scale.cost(curve, "seconds").reached for curve in entry.curves)
        ends = [curve[-1] for curve in entry.curves]
        fall = max(scale.late_fall(curve, entry.trials[0].evals) for curve in entry.curves)
        rows.append([
            entry.method.title,
            _with_range(list(map(scale.score, ends)), scale.written),
            scale.written(fall),
            f"{reached} of {len(ends)}",
            *(_written(entry.cost(scale, column), reached) for column in ("step", "seconds")),
            f"{median(end.step / end.seconds for end in ends):,.0f}",
            f"{max(end.gigabytes for end in ends):.2f}",
        ])  # fmt: skip
    final, goal = "Final win rate" if scale.wins else "Final return", scale.written(scale.threshold)
    return table(["Method", final, "Late fall", f"Reach {goal}", "Steps", "Seconds", "Steps/s", "Peak GB"], rows)


def _ratios(results: Results) -> str:
    scale, ours = results.scale, [entry for entry in results.entries if not entry.method.is_baseline]
    baselines = [entry for entry in results.entries if entry.method.is_baseline]
    groups = {title: [entry for entry in baselines if entry.method.algo == algo] for algo, title in TITLES.items()}
    published = {entry.method.title: [entry] for entry in baselines if entry.method.name == "mat-published"}
    rows = []
    for title, group in ({"The fastest baseline": baselines} | groups | published).items():
        if group and ours:
            theirs = fastest(entry.cost(scale) for entry in group)
            title += ", the faster of its two" * (len(group) > 1 and title in groups)
            rows.append([title, *(ratio(theirs, entry.cost(scale)) for entry in ours)])
    return table(["Its seconds over those of", *(entry.method.title for entry in ours)], rows) if rows else ""


def _notes(results: Results) -> Iterator[str]:
    contest, trials = results.contest, [trial for entry in results.entries for trial in entry.trials]
    if trials:
        first, seeds = trials[0], ", ".join(map(str, sorted({trial.seed for trial in trials})))
        mode = "greedy" if first.settings["deterministic"] else "sampled"
        yield (
            f"Medians over the seeds {seeds}, with the lowest and the highest. A run has {first.budget} on "
            f"{first.cores} {'core' if first.cores == 1 else 'cores'}, {first.jobs} at a time. An evaluation is "
            f"{first.episodes} episodes with {mode} actions, and is not timed."
        )
    if contest.recipe.is_simulated:
        yield "These are the built-in simulator's results, not StarCraft II's."
    if contest.has_rivals:
        yield "Each method plays against itself, and the score is the first team's, so it doesn't rank the methods."
    if {"mappo", MASKABLE} & {trial.method.algo for trial in trials}:
        yield "MAPPO and MaskablePPO act on local observations only. TIMAT and MAT read the whole team's."
    for entry in results.entries:
        if init := entry.trials[0].init:
            yield (
                f"{entry.method.title}: it starts from {Path(init).name}, which "
                f"{'has seen' if has_seen(init, contest.recipe) else 'never saw'} this environment. "
                f"Its seconds leave out pre-training, {_pretraining(policy_file(init))}."
            )
        if changes := ", ".join(f"{name} = {value}" for name, value in entry.method.changes.items()):
            yield f"{entry.method.title}: {changes}."
    for title, reason in contest.left_out.items():
        yield f"Left out: {title}: {reason}."
    for trial in contest.trials:
        if not trial.is_finished():
            yield f"Failed, and not counted: {trial.method.title}, seed {trial.seed}."


def _pretraining(file: Path) -> str:
    if file in SHIPPED.values():
        return "whose cost docs/smac-base.md gives"
    last = last_row(file.parent) if file.name == POLICY_FILE else {}
    if not last:
        return "whose cost is not recorded with its policy"
    return f"which took {last['seconds']:,.0f} s for {last['step']:,.0f} steps, beside getting any data"


def _with_range(values: Sequence[float], written: Callable[[float], str]) -> str:
    spread = f" ({written(min(values))} to {written(max(values))})"
    return written(median(values)) + spread * (len(values) > 1)


def _written(cost: Cost, seeds_reached: int) -> str:
    number = f"{cost.value:,.0f}" if cost.value >= 10 else f"{cost.value:.1f}"
    return number if cost.reached else f"over {number}" if seeds_reached else f"not reached in {number}"
