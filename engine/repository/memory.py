"""Gives freed memory back to the system."""

import asyncio
import ctypes
import gc

_DELAY_SECONDS = 0.5


def release_memory() -> None:
    gc.collect()  # graphs are full of cycles
    # glibc keeps freed weights for itself. Other C libraries lack both the habit and the call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class Releaser:
    """Releases once for a burst of loads and unloads, and never ahead of the first request."""

    def __init__(self) -> None:
        self._timer: asyncio.TimerHandle | None = None

    def release_soon(self) -> None:
        if self._timer:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_DELAY_SECONDS, loop.run_in_executor, None, release_memory)
