"""One worker process, as the server sees it."""

import json
import logging
import math
import mmap
import os
import pickle
import resource
import signal
import socket
import struct
import subprocess
import sys
import time
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache, lru_cache
from pathlib import Path

from engine import limits
from engine.backends.litert.failures import Crashed, error_for
from engine.backends.litert.worker import wire
from engine.backends.litert.worker.session import Entry, Program
from engine.dtypes import Array
from engine.errors import Cancelled, DeadlineExceeded, EngineError, InvalidInput, Unavailable
from engine.system import memory
from engine.system.memory_files import memory_file
from engine.system.processes import helpers

log = logging.getLogger(__name__)

_LOOK_SECONDS, _IDLE_SECONDS, _BUDGET_SECONDS, _START_SECONDS = 0.02, 5.0, 1.0, 120.0
# How long a call that nobody waits for may go on. A new worker costs about the first, and the
# second is for a worker whose state would be lost.
_GRACE_SECONDS, _STATEFUL_GRACE_SECONDS = 0.25, 5.0
_KEPT_SHARED_BYTES, _MAX_SHARED_BYTES = 32 << 20, 64 << 30
_BASE_BYTES = 1 << 30  # of address space: Python, and the stacks of threads
_WEIGHT_COPIES, _TENSOR_COPIES = 16, 4  # weights are unpacked and packed again, in two interpreters
_SEND_FLAGS = int(socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
_PASSED_ON = ("LD_LIBRARY_PATH", "PYTHONDONTWRITEBYTECODE", "PYTHONHOME", "PYTHONPYCACHEPREFIX")
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # the filter on system calls holds only for later threads
    "GLIBC_TUNABLES": "glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1",
}


class Worker:
    def __init__(self, content: Array, program: Program, primer: bytes) -> None:
        self._weights, self._budget_at = content.nbytes, 0.0
        self._grace = _STATEFUL_GRACE_SECONDS if program.keeps_state else _GRACE_SECONDS
        entries = list(map(tuple, program.entries.values()))
        model = pickle.dumps((content.tobytes(), entries, program.keeps_state))
        try:
            self._spawn(max(min(2 * limits.max_tensor_bytes, _MAX_SHARED_BYTES), len(model)))
        except OSError as error:
            raise Unavailable(f"No process can be started for LiteRT: {error}") from error
        self._shared.memory[: len(model)] = model
        try:
            _, unconfined = self._ask(pickle.dumps((primer, len(model))), _START_SECONDS)
        except Crashed as error:
            raise Unavailable("LiteRT's process ended as it started.") from error
        self._shared.memory.madvise(mmap.MADV_REMOVE)
        if unconfined:
            _warn_unconfined(unconfined)

    def _spawn(self, shared_bytes: int) -> None:
        with ExitStack() as theirs, ExitStack() as ours:
            self._line, line = socket.socketpair(type=socket.SOCK_SEQPACKET)
            ours.enter_context(self._line)
            theirs.enter_context(line)
            for end, seconds in ((self._line, _LOOK_SECONDS), (line, _IDLE_SECONDS)):
                timeout = struct.pack("ll", *divmod(int(seconds * 1e6), 1_000_000))
                end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
            shared = theirs.enter_context(memory_file("savedserve-tensors")).fileno()
            os.ftruncate(shared, shared_bytes + (1 << 20))  # only what is written takes memory
            self._shared = wire.Shared(mmap.mmap(shared, 0))
            lifeline, held = os.pipe()
            theirs.callback(os.close, lifeline)
            ours.callback(os.close, held)
            descriptors = (line.fileno(), shared, lifeline)
            path = [str(Path(__file__).parent), *sys.path]
            code = f"import sys; sys.path[:] = {path!r}; from worker.main import main"
            # It gets no secret of the server's.
            environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"{code}; main{descriptors}"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=environment | _ENVIRONMENT,
                process_group=0,
            )
            helpers.add(self._process)
            self.stop = weakref.finalize(self, _stop, self._process, ours.pop_all(), os.getpid())

    @property
    def is_alive(self) -> bool:
        """One that was killed while idle is noticed, unless it was in use a moment ago."""
        is_recent = time.monotonic() < self._budget_at
        return self.stop.alive and (is_recent or self._process.poll() is None)

    def check(self, entry: Entry, shapes: wire.Shapes, seconds: float) -> None:
        self._limit_memory()
        self._ask(_encoded(entry.subgraph, shapes, 0, limits.max_tensor_bytes), seconds)

    def run(
        self, entry: Entry, inputs: Sequence[Array], threads: int
    ) -> tuple[Sequence[Array], str]:
        """The outputs, and why XNNPACK left them to the builtin kernels, if it did."""
        self._limit_memory()
        shapes, limit = tuple([array.shape for array in inputs]), limits.max_tensor_bytes
        try:
            used = self._shared.write(entry.input_types, shapes, inputs)
        except wire.TooLarge:
            raise InvalidInput("The inputs are larger than max_tensor_bytes allows.") from None
        try:
            shapes, remark = self._ask(_encoded(entry.subgraph, shapes, threads, limit))
            views, size = self._shared.read(entry.output_types, shapes)
            used = max(used, size)
            for view in views if size > min(limit, memory.LARGE_BYTES) else ():
                limits.check_allocation(view.shape, view.dtype)
            return [view.copy() for view in views], remark
        except (wire.TooLarge, ValueError) as error:
            raise self._lost() from error
        finally:
            if used > _KEPT_SHARED_BYTES:
                self._shared.memory.madvise(mmap.MADV_REMOVE)

    def _limit_memory(self) -> None:
        """For the tensors whose sizes depend on values, which nothing can check beforehand."""
        if time.monotonic() < self._budget_at:
            return
        self._budget_at, pid = time.monotonic() + _BUDGET_SECONDS, self._process.pid
        allowed = _WEIGHT_COPIES * self._weights + _TENSOR_COPIES * limits.max_tensor_bytes
        with suppress(OSError, ValueError, OverflowError):  # it has just ended
            taken = int(Path(f"/proc/{pid}/statm").read_text().split()[5]) * mmap.PAGESIZE
            most = int(min(_BASE_BYTES + allowed, taken + max(memory.spare_bytes(), 0)))
            hard = resource.prlimit(pid, resource.RLIMIT_DATA)[1]
            soft = most if hard == resource.RLIM_INFINITY else min(most, hard)
            resource.prlimit(pid, resource.RLIMIT_DATA, (soft, hard))

    def _ask(self, request: bytes, seconds: float = math.inf) -> tuple[wire.Shapes, str]:
        """With a time of its own, it does not heed the caller's deadline."""
        try:
            self._line.send(request, _SEND_FLAGS)
            shapes, remark, failed_stage = _decoded(self._receive(seconds))
        except (OSError, ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise self._lost() from error
        except BaseException:  # its answer must not reach the next caller
            self.stop()
            raise
        if failed_stage:
            raise error_for(failed_stage, remark)
        return shapes, remark

    def _receive(self, seconds: float) -> bytes:
        end, error = time.monotonic() + seconds, None
        while True:
            try:
                return self._line.recv(wire.MAX_MESSAGE_BYTES)
            except BlockingIOError:
                if time.monotonic() > end:
                    late = f"LiteRT took more than {seconds:g} s to prepare it."
                    raise error or DeadlineExceeded(late) from None
            try:
                if end == math.inf:
                    limits.check_deadline()
            except (DeadlineExceeded, Cancelled) as reason:
                end, error = time.monotonic() + self._grace, reason

    def _lost(self) -> EngineError:
        """It has ended, or has answered with nonsense."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        status = self._process.returncode
        self.stop()
        if status == -signal.SIGKILL:
            return error_for("memory", "")
        how = signal.strsignal(-status) if status and status < 0 else "no answer"
        return Crashed(
            f"The TFLite model crashed its interpreter on these inputs ({how}). A size or an "
            "index may be out of range, or a tensor larger than max_tensor_bytes allows."
        )


@lru_cache(wire.REMEMBERED)
def _encoded(*request: object) -> bytes:
    return pickle.dumps(request)


@lru_cache(wire.REMEMBERED)
def _decoded(answer: bytes) -> tuple[wire.Shapes, str, str]:
    shapes, remark, failed_stage = json.loads(answer)
    return tuple(tuple(map(int, shape)) for shape in shapes), str(remark), str(failed_stage)


def _stop(process: "subprocess.Popen[bytes]", descriptors: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        process.kill()
        process.wait()
    descriptors.close()


@cache
def _warn_unconfined(reason: str) -> None:
    log.warning("TFLite models run without a filter on their system calls: %s.", reason)
