"""A model's workers. They start as calls overlap, and are replaced when they end."""

import logging
import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from engine import limits
from engine.backends.litert.process import Worker
from engine.backends.litert.worker.session import Entry, Program
from engine.backends.litert.worker.wire import Shape
from engine.dtypes import Array
from engine.system.cgroups import available_cpus

log = logging.getLogger(__name__)

_WAIT_SECONDS, _PREPARE_SECONDS = 0.02, 60.0
_QUIET_SECONDS = 0.05
_LEAST_SHARED_SECONDS = 5e-4  # threads slow a shorter call down
_MOST_THREADS = 8


class _Traffic:
    """The calls to all TFLite models of this process."""

    def __init__(self) -> None:
        self._calls: set[object] = set()
        self._last_overlap = -math.inf

    def enter(self, call: object, now: float) -> bool:
        """Whether this call is alone, as those just before it were."""
        self._calls.add(call)
        if len(self._calls) > 1:
            self._last_overlap = now
        return now - self._last_overlap > _QUIET_SECONDS

    def leave(self, call: object) -> None:
        self._calls.discard(call)


_traffic = _Traffic()


class Pool:
    def __init__(
        self, content: Array, program: Program, primer: bytes, size: int, threads: int
    ) -> None:
        """`primer` is any small model that can be trusted. A size of 0 is automatic."""
        self._settings = content, program, primer, size, threads
        self._keeps_state = program.keeps_state
        self._size = 1 if program.keeps_state else size or available_cpus()
        automatic = 1 if program.keeps_state else min(available_cpus(), _MOST_THREADS)
        self._threads = threads or automatic
        self._work: dict[int, float] = {}  # the seconds that each subgraph last took on one core
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _started, self._settings

    def close(self) -> None:
        """Its workers end. A later call starts others."""
        self._workers: list[Worker | None] = [None] * self._size
        self._free, self._changed = set(range(self._size)), threading.Condition()
        self._owner = os.getpid()

    def check(self, entry: Entry, shapes: Sequence[Shape]) -> None:
        """Raises if the model does not take inputs of these shapes."""
        with self._lease() as (_, worker):
            worker.check(entry, shapes, _PREPARE_SECONDS)

    def run(self, entry: Entry, inputs: Sequence[Array]) -> tuple[list[Array], str]:
        """A lone, long call gets several threads, in the first worker: they cost it an
        interpreter of their own. Under load, each call has one."""
        with self._lease() as (slot, worker):
            started = time.monotonic()
            is_alone = _traffic.enter(worker, started) and not slot
            is_long = self._work.get(entry.subgraph, 0) > _LEAST_SHARED_SECONDS
            threads = self._threads if self._keeps_state or (is_alone and is_long) else 1
            try:
                return worker.run(entry, inputs, threads)
            finally:
                _traffic.leave(worker)
                self._work[entry.subgraph] = time.monotonic() - started

    @contextmanager
    def _lease(self) -> Iterator[tuple[int, Worker]]:
        if self._owner != os.getpid():  # a fork must not talk to its parent's workers
            self.close()
        with self._changed:
            while not self._free:
                self._changed.wait(_WAIT_SECONDS)
                limits.check_deadline()
            self._free.remove(slot := min(self._free))
        try:
            worker = self._workers[slot]
            if not (worker and worker.is_alive):
                if worker and self._keeps_state:
                    log.warning("A TFLite model's interpreter has ended. Its state starts anew.")
                worker = self._workers[slot] = Worker(*self._settings[:3])
            yield slot, worker
        finally:
            with self._changed:
                self._free.add(slot)
                self._changed.notify()


def _started(*settings: Any) -> Pool:
    """So that no request waits for the first worker."""
    with (pool := Pool(*settings))._lease():
        return pool
