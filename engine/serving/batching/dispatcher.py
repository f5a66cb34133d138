"""Hands batches to workers. It has no thread and no clock, so tests can simulate both."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Generic, TypeVar

from engine.serving.batching.decision import Backlog, Workers, start_time
from engine.serving.batching.request import Queue, Request

Work = TypeVar("Work")


@dataclass(frozen=True, slots=True)
class Job(Generic[Work]):
    queue: Queue
    work: Work
    batch: list[Request]
    started: float


class Dispatcher(Generic[Work]):
    """Queues take turns batch by batch, so a flooded model cannot starve another."""

    def __init__(self, workers: int) -> None:
        self.workers = Workers(workers, 0, 0.0)
        self._waiting: deque[tuple[Queue, Work]] = deque()

    def put(self, queue: Queue, request: Request, work: Work) -> list[Request]:
        was_waiting = bool(queue)
        pieces = queue.put(request)
        if not was_waiting:
            self._waiting.append((queue, work))
        return pieces

    def start_time(self, queue: Queue) -> float:
        backlog = Backlog(queue.ready_at(), queue.is_ample(), queue.running, queue.last_seconds)
        return start_time(backlog, self.workers)

    def next_start_time(self) -> float:
        return min([self.start_time(queue) for queue, _ in self._waiting], default=math.inf)

    def take(self, now: float, flush: bool = False) -> Job[Work] | None:
        for position, (queue, work) in enumerate(self._waiting):
            if flush or self.start_time(queue) <= now:
                del self._waiting[position]  # those before it keep their places
                job = Job(queue, work, queue.take(now), now)
                queue.running += 1
                size, busy, last_start = self.workers
                self.workers = Workers(size, busy + 1, now if busy < size else last_start)
                if queue:
                    self._waiting.append((queue, work))
                return job
        return None

    def finish(self, job: Job[Work], now: float) -> None:
        size, busy, last_start = self.workers
        self.workers = Workers(size, busy - 1, last_start)
        job.queue.running -= 1
        job.queue.last_seconds = now - job.started
