"""Times calls."""

import time
from collections.abc import Callable

_LEAST_CALLS = 3


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """The duration of each call made in about `seconds`, after one call that does not count."""
    call()
    durations: list[float] = []
    end = time.perf_counter() + seconds
    while len(durations) < _LEAST_CALLS or time.perf_counter() < end:
        started = time.perf_counter()
        call()
        durations.append(time.perf_counter() - started)
    return durations
