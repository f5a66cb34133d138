"""Bounds the memory that large requests hold together. Used from the event loop."""

from app.config.settings import Settings
from app.context import RequestContext
from engine.errors import Unavailable
from engine.system import memory

SMALL_BYTES = 64 << 10  # less is not counted, so tiny requests and probes always get through
_TRIMMED_BYTES = 2 << 20  # decoded, that much can be many times as large
_COPIES = 3  # the pieces, the whole, and the tensors


class Buffers:
    def __init__(self, settings: Settings) -> None:
        self._whole = settings.max_buffered_bytes
        self._limit, self._held = settings.share(self._whole), 0

    @property
    def spare(self) -> int:
        return self._limit - self._held

    def refusal(self) -> Unavailable:
        return Unavailable(
            f"Other requests fill max_buffered_bytes ({self._whole}). Try again shortly."
        )

    def check(self, context: RequestContext, size: int) -> None:
        """A request that is alone fits, if the machine has the memory."""
        if size > self.spare and self._held > context.held:
            raise self.refusal()
        if size >= memory.LARGE_BYTES:
            memory.check_room(_COPIES * size)

    def take(self, context: RequestContext, size: int) -> None:
        self.check(context, size)
        self._held += size
        context.held += size

    def release(self, context: RequestContext) -> None:
        if context.held >= _TRIMMED_BYTES:
            memory.release_when_quiet()
        self._held -= context.held
        context.held = 0
