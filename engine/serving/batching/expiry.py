"""Fails waiting requests at their deadlines, with one timer for all of them."""

import asyncio
import math
import time

from engine.errors import DeadlineExceeded
from engine.serving.batching.request import Request

# Each look walks all the requests, so the more of them wait, the longer the pause between two.
_PAUSE_PER_REQUEST, _SHORTEST_PAUSE, _LONGEST_PAUSE = 100e-6, 0.005, 0.05


class Expiry:
    def __init__(self) -> None:
        self._requests: set[Request] = set()
        self.discard = self._requests.discard
        self._timer: asyncio.TimerHandle | None = None
        self._next = math.inf

    def add(self, request: Request) -> None:
        self._requests.add(request)
        if request.deadline < self._next:
            self._look_at(request.deadline)

    def _look_at(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next = when
        if when < math.inf:
            pause = min(len(self._requests) * _PAUSE_PER_REQUEST, _LONGEST_PAUSE)
            delay = max(when - time.monotonic(), pause, _SHORTEST_PAUSE)
            self._timer = asyncio.get_running_loop().call_later(delay, self._expire)

    def _expire(self) -> None:
        now = time.monotonic()
        for request in self._requests:
            if request.deadline <= now and not request.future.done():
                message = "The request's deadline passed before the model answered."
                request.future.set_exception(DeadlineExceeded(message))
        later = [request.deadline for request in self._requests if request.deadline > now]
        self._look_at(min(later, default=math.inf))
