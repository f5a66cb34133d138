"""Threads for work that blocks. A ThreadPoolExecutor would keep those of its busiest moment."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Future[Any], Callable[[], Any]]
_IDLE_SECONDS = 2.0


class ElasticExecutor(Executor):
    """At most one thread is spare, and not for long.

    While others work, it steps in only once no job has started for `patience` seconds. So a burst
    of brief jobs shares one thread, and a job that hangs holds up no other.
    """

    def __init__(
        self, most: int, name: str, prepare: Callable[[], object] = int, patience: float = 0.0
    ) -> None:
        self._most, self._name, self._prepare, self._patience = most, name, prepare, patience
        self._changed, self._jobs = threading.Condition(), deque[_Job]()
        self._busy, self._has_spare, self._last_start = 0, False, -math.inf

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future = Future[T]()
        with self._changed:
            self._add_spare()
            self._jobs.append((future, partial(function, *arguments, **keywords)))
            if len(self._jobs) == 1:
                self._changed.notify()
        return future

    def _add_spare(self) -> None:
        if self._has_spare or self._busy >= self._most:
            return
        try:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except RuntimeError:  # the system has no thread left
            if not self._busy:
                raise
        else:
            self._has_spare = True

    def _serve(self) -> None:
        self._prepare()
        with self._changed:
            while self._await_turn():
                self._has_spare, self._busy = False, self._busy + 1
                while self._jobs:
                    self._run_next()
                self._busy -= 1
                if self._has_spare:
                    self._changed.notify()
                    return
                self._has_spare = True
            self._has_spare = False

    def _await_turn(self) -> bool:
        while self._changed.wait_for(lambda: self._jobs, _IDLE_SECONDS):
            left = self._last_start + self._patience - time.monotonic()
            if left <= 0 or not self._busy:
                return True
            self._changed.wait(left)
        return False

    def _run_next(self) -> None:
        """A function of its own, so that an idle thread holds on to no result."""
        (future, job), self._last_start = self._jobs.popleft(), time.monotonic()
        if self._jobs:
            self._add_spare()
        self._changed.release()
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
        finally:
            del future, job  # an error's traceback holds this frame
            self._changed.acquire()
