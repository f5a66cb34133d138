"""A model's workers. They start as calls overlap, and are replaced when they end."""

import heapq
import logging
import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

from engine import limits
from engine.backends.litert.process import Worker
from engine.backends.litert.threading_choice import ThreadingChoice
from engine.backends.litert.worker.session import Entry, Program
from engine.backends.litert.worker.wire import Shapes
from engine.dtypes import Array
from engine.system.cgroups import available_cpus
from engine.system.idle import Holders

log = logging.getLogger(__name__)

_WAIT_SECONDS, _PREPARE_SECONDS = 0.02, 60.0
_QUIET_SECONDS = 0.05
_MOST_THREADS = 8
_STARTED = Holders()


class _Traffic:
    """The calls to all TFLite models of this process."""

    workers: ClassVar[set[Worker]] = set()  # that are busy
    last_overlap = -math.inf


class Pool:
    def __init__(
        self, content: Array, program: Program, primer: bytes, size: int, threads: int
    ) -> None:
        """`primer` is prepared before a worker is confined. A size of 0 is automatic."""
        self._settings = content, program, primer, size, threads
        self._keeps_state = program.keeps_state
        self._size = 1 if program.keeps_state else size or available_cpus()
        automatic = 1 if program.keeps_state else min(available_cpus(), _MOST_THREADS)
        self._threads = threads or automatic
        self._choices = defaultdict[tuple[int, int], ThreadingChoice](ThreadingChoice)
        self.last_used = time.monotonic()
        self._reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return _started, self._settings

    def _reset(self) -> None:
        self._workers: list[Worker | None] = [None] * self._size
        # The lowest free slot is taken, so that workers start only when they are needed.
        self._free, self._lock = list(range(self._size)), threading.Lock()
        self._freed, self._waiting = threading.Condition(self._lock), 0
        self._owner = os.getpid()

    def check(self, entry: Entry, shapes: Shapes) -> None:
        """Raises if the model does not take inputs of these shapes."""
        slot, worker = self._lease()
        try:
            worker.check(entry, shapes, _PREPARE_SECONDS)
        finally:
            self._release(slot)

    def run(self, entry: Entry, inputs: Sequence[Array]) -> tuple[Sequence[Array], str]:
        """A lone call may get several threads, in the first worker: they cost it an
        interpreter of their own. Under load, each call has one."""
        slot, worker = self._lease()
        self.last_used = started = time.monotonic()
        if _Traffic.workers:
            _Traffic.last_overlap = started
        _Traffic.workers.add(worker)
        try:
            is_alone = not slot and started > _Traffic.last_overlap + _QUIET_SECONDS
            if self._keeps_state or self._threads == 1:
                return worker.run(entry, inputs, self._threads)
            if not is_alone:
                return worker.run(entry, inputs, 1)
            choice = self._choices[entry.subgraph, sum(each.size for each in inputs).bit_length()]
            answer = worker.run(entry, inputs, self._threads if choice.shares else 1)
            choice.record(time.monotonic() - started)
            return answer
        finally:
            _Traffic.workers.discard(worker)
            self._release(slot)

    def rest(self) -> bool:
        """The next call starts a worker again."""
        with self._lock:
            if len(self._free) < self._size:
                return False
            workers, self._workers = self._workers, [None] * self._size
        for worker in filter(None, workers):
            worker.stop()
        return True

    def _lease(self) -> tuple[int, Worker]:
        if self._owner != os.getpid():  # a fork must not talk to its parent's workers
            self._reset()
        with self._lock:
            while not self._free:
                limits.check_deadline()
                self._waiting += 1
                self._freed.wait(_WAIT_SECONDS)
                self._waiting -= 1
            slot = heapq.heappop(self._free)
        worker = self._workers[slot]
        if not (worker and worker.is_alive):
            if worker and self._keeps_state:
                log.warning("A TFLite model's interpreter has ended. Its state starts anew.")
            try:
                worker = self._workers[slot] = Worker(*self._settings[:3])
                if not self._keeps_state:
                    _STARTED.add(self)
            except BaseException:
                self._release(slot)
                raise
        return slot, worker

    def _release(self, slot: int) -> None:
        with self._lock:
            heapq.heappush(self._free, slot)
            if self._waiting:
                self._freed.notify()


def _started(*settings: Any) -> Pool:
    """So that no request waits for the first worker."""
    pool = Pool(*settings)
    pool._release(pool._lease()[0])
    return pool
