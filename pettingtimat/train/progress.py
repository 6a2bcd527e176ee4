"""A progress bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Mapping
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SHOWN = {
    "steps_per_second": "{:,.0f} steps/s",
    "mean_return": "return {:.1f}",
    "win_rate": "win rate {:.0%}",
    "loss": "loss {:.3f}",
    "held_out_accuracy": "held-out accuracy {:.1%}",
}
_LOG_SECONDS, _WHOLE = 10, 1000


class ProgressBar:
    def __init__(self, title: str, share: float, enabled: bool) -> None:
        self.first = share
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True, quiet=not enabled)
        self.title = title
        columns = TextColumn("{task.percentage:>3.0f}%"), BarColumn(None), TextColumn("{task.description}")
        self.bar = Progress(
            *columns, console=self.console, refresh_per_second=2, disable=not (enabled and self.console.is_interactive)
        )
        self.task = self.bar.add_task("starting", total=_WHOLE, completed=round(_WHOLE * share))
        self.latest: dict[str, float] = {}
        self.began = self.logged_at = time.perf_counter()

    def __enter__(self) -> None:
        self.console.print(self.title)
        if not self.bar.disable:
            self.bar.start()

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def show(self, row: Mapping[str, float | None], share: float) -> None:
        self.latest |= {name: value for name, value in row.items() if value is not None}
        counter, now = "step" if "step" in self.latest else "episode", time.perf_counter()
        left = timedelta(seconds=round((now - self.began) * (1 - share) / (share - self.first or 1)))
        figures = [form.format(self.latest[name]) for name, form in _SHOWN.items() if name in self.latest]
        text = "  ".join([*figures, f"{left} left"])
        self.bar.update(self.task, completed=_WHOLE * share, description=text)
        if self.bar.disable and (now - self.logged_at >= _LOG_SECONDS or share == 1):
            self.logged_at = now
            self.console.print(f"{counter} {int(self.latest[counter]):,}  {text}")
