"""Bounds the memory that large requests hold together. Used from the event loop."""

from app.call import Call
from engine.errors import Unavailable

SMALL_BYTES = 64 << 10  # less is not counted, so tiny requests and probes always get through


class Buffers:
    def __init__(self, limit: int) -> None:
        self._limit, self._held = limit, 0

    def check(self, call: Call, size: int) -> None:
        """A request that is alone always fits."""
        if self._held + size > self._limit and self._held > call.held:
            raise Unavailable(
                f"Other requests fill max_buffered_bytes ({self._limit}). Try again shortly."
            )

    def take(self, call: Call, size: int) -> None:
        self.check(call, size)
        self._held += size
        call.held += size

    def release(self, call: Call) -> None:
        self._held -= call.held
        call.held = 0
