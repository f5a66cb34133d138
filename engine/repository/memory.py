"""Decides when freed memory goes back to the system."""

import asyncio

from engine.memory import HOUSEKEEPING, release_memory

_DELAY_SECONDS = 0.5


class Releaser:
    """Releases once for a burst of loads and unloads, and never ahead of the first request."""

    def __init__(self) -> None:
        self._timer: asyncio.TimerHandle | None = None

    def release_soon(self) -> None:
        if self._timer:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_DELAY_SECONDS, HOUSEKEEPING.submit, release_memory)
