"""Our own batching: no timer holds a request, and batches form from what queues meanwhile."""

from collections import deque
from collections.abc import Callable, Hashable
from itertools import pairwise

from engine.errors import Unavailable
from engine.serving.batching.cost import CostModel
from engine.serving.batching.decision import takes_newest_first
from engine.serving.batching.request import QueueLimits, Request


class AdaptiveQueue:
    def __init__(self, limits: QueueLimits, costs: Callable[[Hashable], CostModel]) -> None:
        self._limits, self._costs = limits, costs
        self.running, self.last_seconds = 0, 0.0
        self._groups: dict[Hashable, deque[tuple[Request, int]]] = {}  # they take turns
        self._requests = self._bytes = self._rows = 0

    def __bool__(self) -> bool:
        return bool(self._groups)

    def put(self, request: Request) -> list[Request]:
        size, limits = request.size_in_bytes(), self._limits
        if self._requests >= limits.max_queued_requests:
            raise _full("max_queued_requests", limits.max_queued_requests)
        if self._requests and self._bytes + size > limits.max_queued_bytes:
            raise _full("max_queued_bytes", limits.max_queued_bytes)
        pieces = [request]
        if (count := request.wanted_pieces) > 1:
            request.group = None  # or the pieces would be joined again
            cuts = [request.rows * number // count for number in range(count + 1)]
            pieces, size = [request.piece(*bounds) for bounds in pairwise(cuts)], size // count
        self._groups.setdefault(request.group, deque()).extend([(p, size) for p in pieces])
        self._requests += count
        self._bytes += size * count
        self._rows += request.rows
        return pieces

    def ready_at(self) -> float:
        return 0.0

    def is_ample(self) -> bool:
        if (group := next(iter(self._groups))) is None:
            return True
        costs = self._costs(group)
        return self._rows >= min(costs.max_rows, costs.ample_rows)

    def take(self, now: float) -> list[Request]:
        group = next(iter(self._groups))
        waiting = self._groups.pop(group)
        room = 0 if group is None else self._costs(group).max_rows
        batch: list[Request] = []
        oldest = waiting[0][0]  # those that have expired leave first, at no cost
        is_late = not oldest.future.done() and takes_newest_first(
            oldest.arrival, oldest.deadline, now
        )
        end, pop = (-1, waiting.pop) if is_late else (0, waiting.popleft)
        while waiting and (not batch or waiting[end][0].rows <= room):
            if batch and _is_over(waiting[end][0], now) != _is_over(batch[0], now):
                break
            request, size = pop()
            batch.append(request)
            room -= request.rows
            self._requests -= 1
            self._bytes -= size
            self._rows -= request.rows
        if waiting:
            self._groups[group] = waiting
        return batch

    def padded_size(self, rows: int) -> int:
        return rows


def _is_over(request: Request, now: float) -> bool:
    return request.deadline <= now or request.future.done()


def _full(setting: str, limit: int) -> Unavailable:
    return Unavailable(f"The model's queue is full ({setting} is {limit}). Try again shortly.")
