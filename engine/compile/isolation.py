"""Compiles each model in a process of its own.

That holds no GIL of the server's and leaves it no garbage, and a bundle that crashes or exhausts
memory takes only that process. A server with threads cannot fork, so a nursery without any does.
"""

import gc
import logging
import os
import select
import signal
import socket
import subprocess
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from engine import limits
from engine.compile.devices import choose_gpus
from engine.compile.loading import load
from engine.compile.package import Package, Pickled
from engine.compile.warmup import warm_up
from engine.errors import EngineError, LoadError, ResourceExhausted, Unavailable
from engine.ir.recipes import recording
from engine.runtime.options import Options
from engine.system.cgroups import available_cpus
from engine.system.memory import release_memory
from engine.system.priority import give_way_to_requests
from engine.system.processes import die_with_parent, end_helpers, python_command
from native.binding import best_library

_IDLE_SECONDS = 5.0  # after which the nursery ends, so that it takes no memory
_REAP_SECONDS, _LOOK_SECONDS = 0.02, 0.2
_TURN_SECONDS = 3.0  # a load that hangs holds up others for no longer


class Nursery:
    def __init__(self) -> None:
        self._lock, self._turns = threading.Lock(), threading.Semaphore(available_cpus())
        self._requests: socket.socket | None = None
        self._loads, self._last_use = 0, 0.0
        self._timer: threading.Timer | None = None
        self.stays = False  # where requests wait for loads, which a new interpreter would slow

    def fork_now(self) -> None:
        """While this process has no threads. That spares the first loads a new interpreter."""
        self._requests, theirs = socket.socketpair()
        if not (process := os.fork()):
            self._requests.close()
            _nurse(theirs)
        theirs.close()
        _reap(lambda: os.waitpid(process, 0))

    def rest(self, idle_seconds: float = 0) -> None:
        with self._lock:
            if (
                self._requests
                and not (self._loads or self.stays)
                and time.monotonic() - self._last_use >= idle_seconds
            ):
                self._requests.close()
                self._requests = None

    def compile(self, directory: Path, options: Options, max_seconds: int = 0) -> Package:
        """Stops at that limit, if there is one, and when `limits.cancellation` says so."""
        level = logging.getLogger("engine").getEffectiveLevel()
        if options.device != "reference":
            best_library()  # logs its choice, once for all loads
        with self._child() as (line, child):
            try:
                child.send((directory, options, limits.max_tensor_bytes, level, max_seconds))
                while isinstance(answer := _next_message(child), logging.LogRecord):
                    logging.getLogger(answer.name).handle(answer)
            except (EOFError, ConnectionError):
                raise Unavailable("The process that loads it has gone.") from None
            if isinstance(answer, BaseException):
                raise answer
            if isinstance(answer, int):
                raise _death(directory, answer)
            return Package(socket.recv_fds(line, 1, 2, socket.MSG_CMSG_CLOEXEC)[1])

    @contextmanager
    def _child(self) -> Iterator[tuple[socket.socket, Connection]]:
        has_turn = self._turns.acquire(timeout=_TURN_SECONDS)
        with self._lock:
            self._loads += 1
        try:
            ours, theirs = socket.socketpair()
            with ours, Connection(os.dup(ours.fileno())) as child:
                with theirs, self._lock:
                    self._hand_over(theirs)
                yield ours, child
        finally:
            with self._lock:
                self._loads, self._last_use = self._loads - 1, time.monotonic()
            if has_turn:
                self._turns.release()
            self._rest_later()

    def _rest_later(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if not (self._loads or self.stays):
                self._timer = threading.Timer(_IDLE_SECONDS, self.rest, [_IDLE_SECONDS])
                self._timer.daemon = True
                self._timer.start()

    def _hand_over(self, line: socket.socket) -> None:
        if self._requests:
            with suppress(ConnectionError):  # it was killed
                socket.send_fds(self._requests, [b"!"], [line.fileno()])
                return
        self._requests, theirs = socket.socketpair()
        with theirs:
            command = python_command(__name__, theirs.fileno())
            _reap(subprocess.Popen(command, pass_fds=[theirs.fileno()]).wait)
        socket.send_fds(self._requests, [b"!"], [line.fileno()])


def _next_message(child: Connection) -> Any:
    while not child.poll(_LOOK_SECONDS):
        limits.check_deadline()
    return child.recv()


def _reap(wait: Any) -> None:
    threading.Thread(target=wait, name="nursery", daemon=True).start()


def _death(directory: Path, status: int) -> EngineError:
    if status == -signal.SIGKILL:
        return ResourceExhausted(f"Loading {directory} was killed, most likely for lack of memory.")
    if status == -signal.SIGALRM:
        message = f"Loading {directory} took longer than max_load_seconds."
        return LoadError(message, "DEADLINE_EXCEEDED")
    cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
    return LoadError(f"Loading {directory} crashed with {cause}.", "INTERNAL")


def _nurse(requests: socket.socket) -> NoReturn:
    """Forks a child for each line that it is sent, and tells that line if the child dies."""
    try:
        for stop in (signal.SIGINT, signal.SIGTERM):  # it ends with the server, after the drain
            signal.signal(stop, signal.SIG_IGN)
        gc.freeze()
        children: dict[int, int] = {}
        while True:
            requests.settimeout(_REAP_SECONDS if children else None)
            with suppress(TimeoutError):
                (line,) = socket.recv_fds(requests, 1, 1)[1]  # none, once the server has gone
                if not (child := os.fork()):
                    for other in (requests.detach(), *children.values()):
                        os.close(other)
                    _compile(line)
                children[child] = line
            _kill_unwanted(children)
            while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with Connection(children.pop(ended[0])) as server, suppress(ConnectionError):
                    if status := os.waitstatus_to_exitcode(ended[1]):
                        server.send(status)
    finally:
        os._exit(0)


def _kill_unwanted(children: dict[int, int]) -> None:
    """Those whose line the server has closed."""
    for child, line in children.items():
        (watch := select.poll()).register(line, select.POLLHUP)
        if watch.poll(0):
            os.kill(child, signal.SIGKILL)


def _compile(line: int) -> NoReturn:
    try:
        die_with_parent()
        with suppress(OSError):  # if memory runs out, the kernel should take this process first
            Path("/proc/self/oom_score_adj").write_text("1000")
        give_way_to_requests()
        server = Connection(os.dup(line))
        directory, options, limits.max_tensor_bytes, level, max_seconds = server.recv()
        signal.alarm(min(max_seconds, 2**31 - 1))
        outbox: Any = SimpleNamespace(put_nowait=server.send)
        logging.basicConfig(handlers=[QueueHandler(outbox)], format="%(message)s", force=True)
        for name in ("engine", "native"):
            logging.getLogger(name).setLevel(logging.WARNING)
        try:
            choose_gpus(options)  # before the log opens: the server has said where models run
            logging.getLogger("engine").setLevel(level)
            with recording() as recipes:
                model = load(directory, options)
            pickled = Pickled(model, recipes)
            logging.disable(logging.INFO)  # the server's own warm-up will say the same
            release_memory()
            warm_up(model)
            end_helpers()
            package = pickled.move_out()
        except Exception as error:
            end_helpers()
            if not isinstance(error, EngineError):
                error.add_note(traceback.format_exc())
            server.send(error)
        else:
            server.send(None)
            socket.send_fds(socket.socket(fileno=line), [b"!"], package.descriptors)
        os._exit(0)
    finally:
        os._exit(1)


def main(descriptor: int) -> None:
    _nurse(socket.socket(fileno=descriptor))
