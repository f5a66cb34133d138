"""Worker threads, shared by the lanes that have work."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable

from engine.cpus import available_cpus, give_way_to_requests
from engine.scheduling.crowd import Crowd
from engine.scheduling.request import Queue, Request

log = logging.getLogger(__name__)
_Work = Callable[[list[Request]], None]


class WorkerPool:
    """Queues take turns batch by batch, so a flooded model cannot starve another."""

    def __init__(self, workers: int = 0, name: str = "worker") -> None:
        self.workers = workers or available_cpus()
        self.crowd = Crowd()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[tuple[Queue, _Work]] = deque()
        self._closing = False
        self._threads = [
            threading.Thread(target=self._serve, name=f"{name}-{i}", daemon=True)
            for i in range(self.workers)
        ]
        for thread in self._threads:
            thread.start()

    def put(self, queue: Queue, request: Request, work: _Work) -> list[Request]:
        """Queue a request; a worker will call `work` with the batch that it ends up in."""
        with self._lock:
            was_waiting = bool(queue)
            pieces = queue.put(request)
            if not was_waiting:
                self._waiting.append((queue, work))
            if queue.due() < math.inf:
                self._changed.notify(len(pieces))
        return pieces

    def close(self, timeout: float | None = None) -> None:
        """Run what is queued, then stop."""
        with self._lock:
            self._closing = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(timeout)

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
            if self._next_due() < math.inf:
                self._changed.notify()  # somebody must take the next batch, or watch its time-out
        queue, work, batch = job
        try:
            work(batch)
        except Exception:
            log.exception("A batch could not be answered")
        with self._lock:
            queue.running -= 1
        return True

    def _next_due(self) -> float:
        return min([queue.due() for queue, _ in self._waiting], default=math.inf)

    def _take(self) -> tuple[Queue, _Work, list[Request]] | None:
        now = time.monotonic()
        for _ in range(len(self._waiting)):
            queue, work = self._waiting[0]
            self._waiting.rotate(-1)
            if self._closing or queue.due() <= now:
                batch = queue.take()
                queue.running += 1
                if not queue:
                    self._waiting.pop()
                return queue, work, batch
        return None
