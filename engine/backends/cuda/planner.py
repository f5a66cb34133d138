"""The process in which cuDNN plans, because its front end holds the GIL while it does."""

import logging
import pickle
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast

from engine.system.priority import give_way_to_requests
from engine.system.processes import die_with_parent, helpers, python_command

log = logging.getLogger(__name__)
T = TypeVar("T")
MAX_CALL_SECONDS = 60.0  # with the process's start
IDLE_SECONDS = 10.0  # after which it ends, so that it takes no memory
SUSPEND_SECONDS = 300.0  # or each plan might wait for the same hang


class PlannerFailed(Exception):
    """The call has no result. It may yet have one in the server's own process."""


class Planner:
    """Takes one call at a time. Its process is started when there is one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A process dies with the thread that started it, and this one lasts.
        self._starter = ThreadPoolExecutor(1, "gpu-planner", give_way_to_requests)
        self._child: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._timer: threading.Timer | None = None
        self._suspended_until, self._has_warned = 0.0, False

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """The function is pickled by its name. Raises PlannerFailed."""
        with self._lock:
            if time.monotonic() < self._suspended_until:
                raise PlannerFailed("it has failed lately")
            if self._timer:
                self._timer.cancel()
            self._timer = None
            try:
                failure, result = self._exchange(pickle.dumps((function, arguments)))
            except BaseException as error:  # after an interrupt too, no answer may be left over
                status = self._end()
                if not isinstance(error, Exception):
                    raise
                self.suspend()
                raise PlannerFailed(f"no answer, and exit status {status}: {error!r}") from error
            self._timer = threading.Timer(IDLE_SECONDS, self._end_if_idle)
            self._timer.daemon = True
            self._timer.start()
        if failure:
            raise PlannerFailed(failure)
        return cast(T, result)

    def suspend(self) -> None:
        self._suspended_until = time.monotonic() + SUSPEND_SECONDS

    def report(self, cause: object) -> None:
        """That a plan is built in the server's process after all."""
        level, self._has_warned = logging.DEBUG if self._has_warned else logging.WARNING, True
        message = "cuDNN plans in the server, which pauses requests, as its own process failed: %s"
        log.log(level, message, cause)

    def close(self) -> None:
        with self._lock:
            self._end()

    def _exchange(self, request: bytes) -> tuple[str, Any]:
        _, line = self._child = self._child or self._starter.submit(_start).result()
        line.settimeout(MAX_CALL_SECONDS)
        line.sendall(request)
        with line.makefile("rb") as answer:
            return cast(tuple[str, Any], pickle.load(answer))

    def _end_if_idle(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():  # no call has come in between
                self._end()

    def _end(self) -> int | None:
        """Returns its exit status."""
        if not self._child:
            return None
        (process, line), self._child = self._child, None
        process.kill()
        line.close()
        with suppress(subprocess.TimeoutExpired):  # a stuck driver can hold it
            process.wait(1)
        return process.returncode


def _start() -> tuple["subprocess.Popen[bytes]", socket.socket]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = subprocess.Popen(
            python_command(__name__, theirs.fileno()),
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            process_group=0,  # Ctrl-C is for the server
        )
        helpers.add(process)
        return process, ours.dup()


def main(descriptor: int) -> None:
    die_with_parent()
    line = socket.socket(fileno=descriptor)
    with line, line.makefile("rb") as requests, suppress(EOFError, ConnectionError):
        while True:
            function, arguments = pickle.load(requests)
            try:
                answer = "", function(*arguments)
            except Exception as error:
                answer = repr(error), None
            line.sendall(pickle.dumps(answer))
