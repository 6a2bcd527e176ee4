"""Ctrl-C, SIGTERM and SIGHUP as exceptions, so that work is saved; and the work that they must not tear."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from .wrappers.errors import Terminated

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_ECHO_SECONDS = 1.0  # launchers pass a signal on, and a second exception could come before the save has begun


class _Here(threading.local):
    """Only the main thread gets signals."""

    caught: int | None = None
    caught_at, deferring = 0.0, 0


_here = _Here()


@contextmanager
def stoppable() -> Iterator[None]:
    """A signal that the program itself handles or ignores is left to it."""
    with ExitStack() as undo:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                undo.callback(setattr, _here, "caught", None)
                undo.callback(signal.signal, number, signal.signal(number, partial(_catch, os.getpid())))
        try:
            yield
        except Exception as error:
            if _here.caught is None or isinstance(error, OSError):  # a failed save must be reported
                raise
            # Native code turns the signal's exception into one of its own, and a rank loses its peers to it.
            stop = _stop(_here.caught)
            stop.__notes__ = getattr(error, "__notes__", [])[-1:]  # how the work was saved
            raise stop from error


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


def _catch(owner: int, number: int, _: object) -> None:
    if os.getpid() != owner:  # a child that an environment forked is no trainer
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        return signal.raise_signal(number)
    now = time.monotonic()
    is_echo = _here.caught is not None and now - _here.caught_at < _ECHO_SECONDS
    if not is_echo:
        _here.caught, _here.caught_at = number, now
        _stop_if_asked()


def _stop_if_asked() -> None:
    if _here.caught is not None and not _here.deferring:
        raise _stop(_here.caught)


def _stop(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else Terminated(number)
