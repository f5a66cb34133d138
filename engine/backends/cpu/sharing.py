"""Lets one session give a lone call all its threads, and each of many calls one."""

import threading
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

from engine.dtypes import Array


class SharedSession:
    """A session's pool has one thread fewer than it has cores, for the caller's own works too.

    More callers would crowd those cores, and spin waiting for helpers that cannot run. So they
    have their calls run on the pool's threads, which help with other calls only while free.
    """

    def __init__(self, session: Any, threads: int) -> None:
        self._session = session
        self._first, self._pool_threads = threading.Lock(), threading.Semaphore(threads - 1)

    def run(self, outputs: Sequence[str], inputs: dict[str, Array], options: Any) -> list[Array]:
        if self._first.acquire(blocking=False):
            try:
                return self._session.run(outputs, inputs, options)
            finally:
                self._first.release()
        if not self._pool_threads.acquire(blocking=False):
            return self._session.run(outputs, inputs, options)
        answers: SimpleQueue[list[Array]] = SimpleQueue()
        try:
            # A callback in Python could still want the GIL while the session's end, which holds
            # it, waits for that thread. `put` ignores its further arguments, the error among them.
            self._session.run_async(outputs, inputs, answers.put, None, options)
            results = answers.get()
        finally:
            self._pool_threads.release()
        return results or self._session.run(outputs, inputs, options)  # which raises the error
