"""Bounds the threads and processes that idle models keep."""

import threading
import time
from typing import Protocol
from weakref import WeakSet

_MOST_KEPT, _IDLE_SECONDS, _LOOK_SECONDS = 8, 60.0, 5.0


class Holder(Protocol):
    last_used: float  # on time.monotonic's clock

    def rest(self) -> bool:
        """Give up what is held, if that can be done now. It must still answer afterwards."""


class Holders:
    """The few most recently used keep theirs for good, so a server of few models never waits."""

    def __init__(self) -> None:
        self._lock, self._members, self._is_watched = threading.Lock(), WeakSet[Holder](), False

    @property
    def is_full(self) -> bool:
        return len(self._members) >= _MOST_KEPT

    def add(self, holder: Holder) -> None:
        with self._lock:
            self._members.add(holder)
            if len(self._members) > _MOST_KEPT and not self._is_watched:
                threading.Thread(target=self._watch, name="idle", daemon=True).start()
                self._is_watched = True

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            self._rest_the_idle()
            with self._lock:
                if len(self._members) <= _MOST_KEPT:
                    self._is_watched = False
                    return

    def _rest_the_idle(self) -> None:
        with self._lock:
            members = sorted(self._members, key=lambda holder: holder.last_used)
        for holder in members[:-_MOST_KEPT]:
            if holder.last_used < time.monotonic() - _IDLE_SECONDS:
                with self._lock:  # first, for it may add itself again at any moment
                    self._members.discard(holder)
                if not holder.rest():
                    self.add(holder)
