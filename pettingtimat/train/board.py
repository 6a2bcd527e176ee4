"""A run's metrics for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

from ..wrappers.errors import UsageError
from .metrics import Row


def check_tensorboard(out: str | PathLike | None) -> None:
    if out is None:
        raise UsageError("tensorboard needs out, the folder of the run")
    if find_spec("tensorboard") is None:
        raise UsageError("tensorboard is not installed: pip install tensorboard")


@contextmanager
def board(folder: Path, step: int) -> Iterator[Callable[[Row], None]]:
    """Writes each row that it is given. Events past `step`, from before a resume, are hidden."""
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder / "tensorboard", purge_step=step + 1, flush_secs=10) as writer:

        def write(row: Row) -> None:
            for name, value in row.items():
                if value is not None and name != "step":
                    writer.add_scalar(name, value, row["step"])

        yield write
