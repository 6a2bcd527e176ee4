"""Ctrl-C, SIGTERM and SIGHUP as exceptions, so that work is saved; and the work that they must not tear."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .wrappers.errors import Terminated

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Here(threading.local):
    """Only the main thread gets signals."""

    caught: int | None = None
    deferring = 0


_here = _Here()


@contextmanager
def stoppable() -> Iterator[None]:
    """A signal that the program itself handles or ignores is left to it."""
    with ExitStack() as undo:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                undo.callback(setattr, _here, "caught", None)
                undo.callback(signal.signal, number, signal.signal(number, _catch))
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that comes inside takes effect at the end. So does an earlier one, if its exception was swallowed."""
    with winding_up():
        yield
    _stop_if_asked()


@contextmanager
def winding_up() -> Iterator[None]:
    """While an exception is on its way out, no further signal matters."""
    _here.deferring += 1
    try:
        yield
    finally:
        _here.deferring -= 1


def _catch(number: int, _: object) -> None:
    _here.caught = number
    _stop_if_asked()


def _stop_if_asked() -> None:
    if _here.caught is not None and not _here.deferring:
        raise KeyboardInterrupt if _here.caught == signal.SIGINT else Terminated(_here.caught)
