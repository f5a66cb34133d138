"""Worker threads, shared by the schedulers that have work."""

import logging
import math
import threading
import time
from collections.abc import Callable

from engine.serving.batching.concurrency import ConcurrencyTracker
from engine.serving.batching.dispatcher import Dispatcher
from engine.serving.batching.request import Queue, Request
from engine.system.cgroups import available_cpus
from engine.system.priority import give_way_to_requests

log = logging.getLogger(__name__)
_MAX_SPARES = 16
_Work = Callable[[list[Request]], None]


class WorkerPool:
    def __init__(self, workers: int = 0, name: str = "worker") -> None:
        self.workers, self._name = workers or available_cpus(), name
        self.concurrency = ConcurrencyTracker()
        self._dispatcher = Dispatcher[_Work](self.workers)
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._closing = False
        self._threads: list[threading.Thread] = []
        for _ in range(self.workers):
            self._add_thread()

    @property
    def busy(self) -> int:
        """Threads that run a batch now. With the spare ones, that may exceed `workers`."""
        return self._dispatcher.workers.busy

    def put(self, queue: Queue, request: Request, work: _Work) -> list[Request]:
        """Queue a request; a worker will call `work` with the batch that it ends up in."""
        with self._lock:
            pieces = self._dispatcher.put(queue, request, work)
            if self._dispatcher.start_time(queue) < math.inf:
                self._wake(len(pieces))
        return pieces

    def close(self, timeout: float | None = None) -> None:
        """Run what is queued, then stop."""
        with self._lock:
            self._closing = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(timeout)

    def _add_thread(self) -> None:
        name = f"{self._name}-{len(self._threads)}"
        self._threads.append(threading.Thread(target=self._serve, name=name, daemon=True))
        self._threads[-1].start()

    def _wake(self, count: int) -> None:
        busy = self._dispatcher.workers.busy
        if busy == len(self._threads) < self.workers + _MAX_SPARES and not self._closing:
            self._add_thread()
        self._changed.notify(count)

    def _serve(self) -> None:
        give_way_to_requests()
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        # A function of its own, so that an idle worker holds on to no model.
        dispatcher = self._dispatcher
        with self._lock:
            while (job := dispatcher.take(time.monotonic(), self._closing)) is None:
                if self._closing:
                    return False
                due = dispatcher.next_start_time()
                self._changed.wait(None if due == math.inf else due - time.monotonic())
            if dispatcher.next_start_time() < math.inf:
                self._wake(1)  # somebody must take the next batch, or watch its time-out
        try:
            job.work(job.batch)
        except Exception:
            log.exception("A batch could not be answered")
        with self._lock:
            dispatcher.finish(job, time.monotonic())
        return True
