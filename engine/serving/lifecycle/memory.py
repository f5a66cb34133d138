"""Decides when freed memory goes back to the system."""

import asyncio
from weakref import WeakSet

from engine.runtime.signature import Signature
from engine.serving.routing import Servable
from engine.system.memory import HOUSEKEEPING, release_memory

_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 0.5, 600.0


class Releaser:
    """Releases once for the loads and unloads of a moment, and never ahead of the first request.

    A worker may still be inside a version that has been unloaded. Only a collection frees it
    afterwards, and Python's own are rare here, so more follow until it has gone.
    """

    def __init__(self) -> None:
        self._timer: asyncio.TimerHandle | None = None
        self._delay = _DELAY_SECONDS
        self._unloaded = WeakSet[Signature]()

    def release_soon(self, unloaded: Servable | None = None) -> None:
        self._unloaded.update(unloaded.model.signatures.values() if unloaded else ())
        if self._timer and self._delay > _DELAY_SECONDS:
            self._timer.cancel()
            self._timer = None
        self._release_after(_DELAY_SECONDS)

    def _release_after(self, delay: float) -> None:
        if not self._timer:
            self._delay = delay
            self._timer = asyncio.get_running_loop().call_later(delay, self._release)

    def _release(self) -> None:
        self._timer = None
        done = asyncio.get_running_loop().run_in_executor(HOUSEKEEPING, release_memory)
        done.add_done_callback(self._repeat_if_held)

    def _repeat_if_held(self, _: object) -> None:
        if self._unloaded:
            self._release_after(min(2 * self._delay, _LONGEST_DELAY_SECONDS))
