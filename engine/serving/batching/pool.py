"""Worker threads, shared by the lanes that have work."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable

from engine.serving.batching.concurrency import Crowd
from engine.serving.batching.request import Queue, Request
from engine.system.cgroups import available_cpus
from engine.system.priority import give_way_to_requests

log = logging.getLogger(__name__)
_MAX_SPARES = 16
_LEAST_PATIENCE_SECONDS, _MOST_PATIENCE_SECONDS = 0.003, 1.0
_Work = Callable[[list[Request]], None]


class WorkerPool:
    """Queues take turns batch by batch, so a flooded model cannot starve another.

    Slow batches can still hold every worker. So a queue with nothing running gets a spare thread,
    once no batch has started for as long as one of its own takes.
    """

    def __init__(self, workers: int = 0, name: str = "worker") -> None:
        self.workers, self._name = workers or available_cpus(), name
        self.crowd = Crowd()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[tuple[Queue, _Work]] = deque()
        self._closing = False
        self._busy, self._last_start = 0, 0.0
        self._threads: list[threading.Thread] = []
        for _ in range(self.workers):
            self._add_thread()

    def put(self, queue: Queue, request: Request, work: _Work) -> list[Request]:
        """Queue a request; a worker will call `work` with the batch that it ends up in."""
        with self._lock:
            was_waiting = bool(queue)
            pieces = queue.put(request)
            if not was_waiting:
                self._waiting.append((queue, work))
            if self._due(queue) < math.inf:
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
        if self._busy == len(self._threads) < self.workers + _MAX_SPARES and not self._closing:
            self._add_thread()
        self._changed.notify(count)

    def _serve(self) -> None:
        give_way_to_requests()
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        # A function of its own, so that an idle worker holds on to no model.
        with self._lock:
            while (job := self._take()) is None:
                if self._closing:
                    return False
                due = self._next_due()
                self._changed.wait(None if due == math.inf else due - time.monotonic())
            started = self._last_start
            if self._next_due() < math.inf:
                self._wake(1)  # somebody must take the next batch, or watch its time-out
        queue, work, batch = job
        try:
            work(batch)
        except Exception:
            log.exception("A batch could not be answered")
        with self._lock:
            self._busy -= 1
            queue.running -= 1
            queue.last_seconds = time.monotonic() - started
        return True

    def _due(self, queue: Queue) -> float:
        if self._busy < self.workers:
            return queue.due()
        if queue.running:
            return math.inf
        patience = min(max(queue.last_seconds, _LEAST_PATIENCE_SECONDS), _MOST_PATIENCE_SECONDS)
        return max(queue.due(), self._last_start + patience)

    def _next_due(self) -> float:
        return min([self._due(queue) for queue, _ in self._waiting], default=math.inf)

    def _take(self) -> tuple[Queue, _Work, list[Request]] | None:
        now = time.monotonic()
        for _ in range(len(self._waiting)):
            queue, work = self._waiting[0]
            self._waiting.rotate(-1)
            if self._closing or self._due(queue) <= now:
                batch = queue.take()
                queue.running += 1
                self._busy, self._last_start = self._busy + 1, now
                if not queue:
                    self._waiting.pop()
                return queue, work, batch
        return None
