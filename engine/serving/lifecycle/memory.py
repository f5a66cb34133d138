"""Decides when freed memory goes back to the system."""

import asyncio

from engine.system.memory import HOUSEKEEPING, release_memory

_DELAY_SECONDS = 0.5


class Releaser:
    """Releases once for the loads and unloads of a moment, and never ahead of the first request."""

    def __init__(self) -> None:
        self._is_due = False

    def release_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, self._release)

    def _release(self) -> None:
        self._is_due = False
        HOUSEKEEPING.submit(release_memory)
