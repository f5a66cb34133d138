"""The thread that makes programs while requests are answered in other ways."""

import logging
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from engine.system.priority import give_way_to_requests

log = logging.getLogger(__name__)
_MAX_PENDING = 32  # each holds a batch; a shape that finds no room asks again when it next comes


class Preparer:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "gpu-preparer", give_way_to_requests)
        self._pending: set[Hashable] = set()
        self._lock = threading.Lock()

    def admit(self, name: Hashable) -> bool:
        """If so, `start` must follow. Asking first spares the copy of a batch."""
        with self._lock:
            if name in self._pending or len(self._pending) >= _MAX_PENDING:
                return False
            self._pending.add(name)
            return True

    def start(self, name: Hashable, job: Callable[[], object]) -> None:
        self._thread.submit(self._run, name, job)

    def start_last(self, name: Hashable, job: Callable[[], object]) -> None:
        """After the jobs that are waiting, unless it is among them. It always finds room."""
        with self._lock:
            if name not in self._pending:
                self._pending.add(name)
                self.start(name, job)

    def wait(self) -> None:
        """Until what has been started by now is done."""
        self._thread.submit(int).result()

    def _run(self, name: Hashable, job: Callable[[], object]) -> None:
        try:
            with np.errstate(all="ignore"):
                job()
        except Exception as error:  # the request that these inputs came from has met it too
            log.debug("A shape was not prepared: %r", error)
        finally:
            self._pending.discard(name)


PREPARER = Preparer()
