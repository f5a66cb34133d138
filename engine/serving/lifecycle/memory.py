"""Decides when freed memory goes back to the system."""

import asyncio
import gc
import time
from weakref import WeakSet

from engine.compile import remains
from engine.runtime.signature import Signature
from engine.serving.routing import Servable
from engine.system.memory import HOUSEKEEPING, trim

_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 0.5, 600.0
_COLLECTING_SHARE = 1e-4  # of the time, for collections that nothing is known to need


class Releaser:
    """Releases once for the loads and unloads of a moment, and never ahead of the first request.

    A collection holds up every request, for longer with each loaded model, so most releases have
    none. A worker may still be inside a version that has been unloaded, or an error may hold it in
    a cycle. Then more releases follow, with collections, until it has gone.
    """

    def __init__(self) -> None:
        self._timer: asyncio.TimerHandle | None = None
        self._delay = _DELAY_SECONDS
        self._unloaded, self._overdue = WeakSet[Signature](), WeakSet[Signature]()
        self._next_collection, self._is_owed = 0.0, False

    def release_soon(self, unloaded: Servable | None = None) -> None:
        self._unloaded.update(unloaded.model.signatures.values() if unloaded else ())
        self._is_owed = True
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
        collects = bool(self._overdue) or time.monotonic() >= self._next_collection
        self._overdue |= self._unloaded
        self._unloaded.clear()
        self._is_owed &= not collects
        done = asyncio.get_running_loop().run_in_executor(HOUSEKEEPING, self._free, collects)
        done.add_done_callback(self._repeat_if_held)

    def _free(self, collects: bool) -> None:
        remains.clear_away()
        if remains.needs_collection() or collects:
            started = time.thread_time()
            gc.collect()
            spent = time.thread_time() - started
            self._next_collection = time.monotonic() + spent / _COLLECTING_SHARE
            remains.clear_away()
        trim()

    def _repeat_if_held(self, _: object) -> None:
        if self._overdue:
            self._release_after(min(2 * self._delay, _LONGEST_DELAY_SECONDS))
        elif self._is_owed:
            self._release_after(max(self._next_collection - time.monotonic(), 2 * _DELAY_SECONDS))
