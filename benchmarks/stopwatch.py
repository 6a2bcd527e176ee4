"""One way of timing, for the simulator and for its peer."""

import time
from collections.abc import Callable


def calls_per_second(call: Callable[[], object], seconds: float) -> float:
    """After one call to compile, and a quarter of the time to get past the battles' common start."""
    call()
    for duration in (seconds / 4, seconds):
        calls, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < duration:
            call()
            calls += 1
    return calls / elapsed
