"""Turning an environment that hangs or exits into an error with its own traceback."""

import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

from .errors import IN_ENVIRONMENT, EnvError, Terminated, UsageError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
ENV_TIMEOUT = 300.0  # StarCraft II can take minutes to launch on a busy machine
GRACE_SECONDS = 10  # for an environment to give way, before its process is ended
TICK = 0.25  # waits are counted in these and not by the clock, so that a suspended job doesn't seem to have hung
_CORES = os.cpu_count() or 1
STDERR = 2  # `sys.stderr` may have no file descriptor


class _Watchdog:
    """Watches the thread that made it. A call that is overdue is interrupted, and failing that, the process ends."""

    def __init__(self) -> None:
        self.timeout, self.last_words = ENV_TIMEOUT, list[Callable[[], object]]()
        self.calls, self.depth, self._overdue = 0, 0, -1
        self._thread, self._done = threading.current_thread(), threading.Event()
        self._gets_signals = os.name == "posix" and self._thread is threading.main_thread()

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as undo:
            if self._gets_signals:
                # SIGURG is otherwise ignored, so a late one does no harm.
                undo.callback(signal.signal, signal.SIGURG, signal.signal(signal.SIGURG, self._interrupt))
                faulthandler.register(signal.SIGVTALRM, STDERR, chain=True)
                undo.callback(faulthandler.unregister, signal.SIGVTALRM)
                undo.callback(self.wind_up, False)
            guard = threading.Thread(target=self._guard, name="pettingtimat watchdog", daemon=True)
            guard.start()
            undo.callback(guard.join)
            undo.callback(self._done.set)
            yield

    def _guard(self) -> None:
        waited, call = 0.0, -1
        while not self._done.wait(TICK):
            self.wind_up(self.depth > 0)
            waited, call = (waited + TICK) * bool(self.timeout and self.depth and call == self.calls), self.calls
            if waited >= self.timeout + GRACE_SECONDS:
                self._give_up()
                return
            if waited and waited >= self.timeout and self._overdue != call and self._gets_signals:
                self._overdue = call
                signal.pthread_kill(self._thread.ident or 0, signal.SIGURG)

    def wind_up(self, in_call: bool) -> None:
        """Native code that spins with the GIL stops this thread too. Then this timer prints the stack, and kills."""
        if self._gets_signals:
            cpu_seconds = self.timeout + GRACE_SECONDS + TICK * _CORES
            signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds if in_call and self.timeout else 0)

    def _interrupt(self, *_: object) -> None:
        if self.depth and self.calls == self._overdue:
            raise hung(self.timeout)

    def _give_up(self) -> None:
        self.wind_up(False)
        stack = "".join(traceback.format_stack(sys._current_frames()[self._thread.ident or 0]))
        try:
            for last_word in self.last_words:
                last_word()
        finally:
            print(f"{stack}EnvError: {hung(self.timeout)}. It can't be interrupted.", file=sys.stderr, flush=True)
            if self._thread is threading.main_thread():
                os._exit(1)


class _Here(threading.local):
    watchdog: _Watchdog | None = None


_here = _Here()


def hung(timeout: float) -> EnvError:
    return EnvError(f"the environment has not answered for {timeout:g} s: if it needs longer, raise env_timeout")


def timeout_here() -> float:
    return _here.watchdog.timeout if _here.watchdog else ENV_TIMEOUT


@contextmanager
def watching(timeout: float | None = None, last_word: Callable[[], object] | None = None) -> Iterator[None]:
    """Inside, this thread's `watched` calls have `timeout` seconds each: by default as before, and with 0 for ever.

    `last_word` is called from another thread, if the process has to be ended.
    """
    outer = _here.watchdog
    _here.watchdog = dog = outer or _Watchdog()
    before = dog.timeout, dog.last_words
    dog.timeout = dog.timeout if timeout is None else timeout
    dog.last_words = [last_word, *dog.last_words] if last_word else dog.last_words
    try:
        with ExitStack() if outer else dog.running():
            yield
    finally:
        (dog.timeout, dog.last_words), _here.watchdog = before, outer


def watched(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For whatever runs an environment's own code. Each such call inside another starts the wait anew."""

    @wraps(call, updated=())
    def under_watch(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if (dog := _here.watchdog) is None:
            return call(*args, **kwargs)
        dog.calls, dog.depth = dog.calls + 1, dog.depth + 1
        try:
            if dog.depth == 1:
                dog.wind_up(True)
            return call(*args, **kwargs)
        except (Terminated, UsageError):
            raise
        except SystemExit as error:  # with status 0, a scheduler would take the run for finished
            raise EnvError(f"the environment called exit({error.code!r})") from error
        except Exception as error:
            if IN_ENVIRONMENT not in getattr(error, "__notes__", ()):
                error.add_note(IN_ENVIRONMENT)
            raise
        finally:
            dog.depth -= 1
            if not dog.depth:
                dog.wind_up(False)

    return under_watch
