"""Tells whether requests have lately come one at a time."""

import math

_QUIET_SECONDS = 0.05


class ConcurrencyTracker:
    """Shared by the schedulers of one pool, and used from their event loop."""

    def __init__(self) -> None:
        self._present, self._last_overlap = 0, -math.inf

    def enter(self, now: float) -> bool:
        """Whether this request is alone, as those just before it were."""
        if self._present:
            self._last_overlap = now
        self._present += 1
        return now - self._last_overlap > _QUIET_SECONDS

    def leave(self) -> None:
        self._present -= 1
