"""A session that has a pool of threads only while it is worth one.

ONNX Runtime fixes a session's pool as it is made, so a change takes a new session.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from engine.backends.cpu.sharing import SharedSession
from engine.dtypes import Array
from engine.ops.context import is_rehearsal
from engine.system.idle import Holders
from engine.system.memory import HOUSEKEEPING

log = logging.getLogger(__name__)
_POOLS = Holders()


class ElasticSession:
    """Without its pool a call runs on the caller's thread alone, and waits for nothing."""

    def __init__(self, create: Callable[[int], Any], threads: int) -> None:
        self._create, self._threads = create, threads
        self._waking = threading.Lock()  # held from when a pool is asked for until it is given up
        self.last_used = time.monotonic()
        self._use(1 if _POOLS.is_full else threads)

    def run(self, outputs: Sequence[str], inputs: dict[str, Array], options: Any) -> list[Array]:
        self.last_used = started = time.monotonic()
        results: list[Array] = self._session.run(outputs, inputs, options)
        if not (self._waking.locked() or is_rehearsal.get()):
            self._seconds_to_wake -= time.monotonic() - started
            if self._seconds_to_wake < 0 and self._waking.acquire(blocking=False):
                HOUSEKEEPING.submit(self._change, self._threads)
        return results

    def rest(self) -> bool:
        return self._change(1)

    def _change(self, threads: int) -> bool:
        try:
            self._use(threads)
        except Exception as error:  # ONNX Runtime's errors share no other base class
            log.warning("A model's threads stay as they are: %s", error)
            return False
        return True

    def _use(self, threads: int) -> None:
        started = time.monotonic()
        session = self._create(threads)
        # So a rare call never pays for a new session, and steady calls soon do.
        self._seconds_to_wake = time.monotonic() - started
        self._session = SharedSession(session, threads) if threads > 1 else session
        if threads > 1:
            self._waking.acquire(blocking=False)
            _POOLS.add(self)
        elif self._waking.locked():
            self._waking.release()
