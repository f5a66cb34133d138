"""Worker threads, shared by the lanes that have work."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from engine.cpus import available_cpus
from engine.scheduling.request import Queue, Request

log = logging.getLogger(__name__)
_Work = Callable[[list[Request]], None]


class WorkerPool:
    """Queues take turns batch by batch, so a flooded model cannot starve another."""

    def __init__(self, workers: int = 0, name: str = "worker") -> None:
        self._changed = threading.Condition(threading.Lock())
        self._waiting: deque[tuple[Queue, _Work]] = deque()
        self._closing = False
        self._threads = [
            threading.Thread(target=self._serve, name=f"{name}-{i}", daemon=True)
            for i in range(workers or available_cpus())
        ]
        for thread in self._threads:
            thread.start()

    def put(self, queue: Queue, request: Request, work: _Work) -> list[Request]:
        """Queue a request; a worker will call `work` with the batch that it ends up in."""
        with self._changed:
            was_waiting = bool(queue)
            pieces = queue.put(request)
            if not was_waiting:
                self._waiting.append((queue, work))
            self._changed.notify(len(pieces))
        return pieces

    def close(self, timeout: float | None = None) -> None:
        """Run what is queued, then stop."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(timeout)

    def _serve(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        # A function of its own, so that an idle worker holds on to no model.
        with self._changed:
            while (job := self._take()) is None:
                if self._closing:
                    return False
                due = min((queue.due() for queue, _ in self._waiting), default=None)
                self._changed.wait(None if due is None else due - time.monotonic())
            if self._waiting:
                self._changed.notify()  # somebody must watch the next batch's time-out
        work, batch = job
        try:
            work(batch)
        except Exception:
            log.exception("A batch could not be answered")
        return True

    def _take(self) -> tuple[_Work, list[Request]] | None:
        now = time.monotonic()
        for _ in range(len(self._waiting)):
            queue, work = self._waiting[0]
            self._waiting.rotate(-1)
            if self._closing or queue.due() <= now:
                batch = queue.take()
                if not queue:
                    self._waiting.pop()
                return work, batch
        return None
