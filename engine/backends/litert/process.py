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
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from engine import limits
from engine.backends.litert.failures import Crashed, error_for
from engine.backends.litert.worker import wire
from engine.backends.litert.worker.session import Entry, Program
from engine.dtypes import Array
from engine.errors import Cancelled, DeadlineExceeded, EngineError, InvalidInput, Unavailable
from engine.system import memory

log = logging.getLogger(__name__)

_LOOK_SECONDS, _IDLE_SECONDS, _BUDGET_SECONDS, _START_SECONDS = 0.02, 5.0, 1.0, 120.0
# How long a call that nobody waits for may go on. A new worker costs about the first, and the
# second is for a worker whose state would be lost.
_GRACE_SECONDS, _STATEFUL_GRACE_SECONDS = 0.25, 5.0
_KEPT_SHARED_BYTES, _MAX_SHARED_BYTES = 32 << 20, 64 << 30
_BASE_BYTES = 1 << 30  # of address space: Python, and the stacks of threads
_WEIGHT_COPIES, _TENSOR_COPIES = 16, 4  # weights are unpacked and packed again, in two interpreters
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
        model = pickle.dumps((content.tobytes(), entries, *program[1:]))
        try:
            self._spawn(max(min(2 * limits.max_tensor_bytes, _MAX_SHARED_BYTES), len(model)))
        except OSError as error:
            raise Unavailable(f"No process can be started for LiteRT: {error}") from error
        self._memory[: len(model)] = model
        try:
            answer = self._ask((primer, len(model)), _START_SECONDS)
        except Crashed as error:
            raise Unavailable("LiteRT's process ended as it started.") from error
        self._memory.madvise(mmap.MADV_REMOVE)
        if answer["unconfined"]:
            _warn_unconfined(answer["unconfined"])

    def _spawn(self, shared_bytes: int) -> None:
        with ExitStack() as theirs, ExitStack() as ours:
            self._line, line = socket.socketpair(type=socket.SOCK_SEQPACKET)
            ours.enter_context(self._line)
            theirs.enter_context(line)
            for end, seconds in ((self._line, _LOOK_SECONDS), (line, _IDLE_SECONDS)):
                timeout = struct.pack("ll", *divmod(int(seconds * 1e6), 1_000_000))
                end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
            theirs.callback(os.close, shared := os.memfd_create("savedserve-tensors"))
            os.ftruncate(shared, shared_bytes + (1 << 20))  # only what is written takes memory
            self._memory = mmap.mmap(shared, 0)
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
            self.stop = weakref.finalize(self, _stop, self._process, ours.pop_all(), os.getpid())

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def check(self, entry: Entry, shapes: Sequence[wire.Shape], seconds: float) -> None:
        self._limit_memory()
        self._ask((entry.subgraph, tuple(shapes), 0, limits.max_tensor_bytes), seconds)

    def run(self, entry: Entry, inputs: Sequence[Array], threads: int) -> tuple[list[Array], str]:
        """The outputs, and why XNNPACK left them to the builtin kernels, if it did."""
        self._limit_memory()
        used = _KEPT_SHARED_BYTES
        try:
            used = wire.write(self._memory, inputs)
            shapes = tuple(array.shape for array in inputs)
            answer = self._ask((entry.subgraph, shapes, threads, limits.max_tensor_bytes))
            try:
                dtypes = list(map(np.dtype, entry.output_types))
                for shape, dtype in zip(answer["shapes"], dtypes, strict=True):
                    limits.check_allocation(shape, dtype)
                views, size = wire.read(self._memory, dtypes, answer["shapes"])
                used = max(used, size)
                return [view.copy() for view in views], str(answer["left"])
            except (ValueError, TypeError, KeyError, OverflowError) as error:
                raise self._lost() from error
        except wire.TooLarge:
            raise InvalidInput("The inputs are larger than max_tensor_bytes allows.") from None
        finally:
            if used >= _KEPT_SHARED_BYTES:
                self._memory.madvise(mmap.MADV_REMOVE)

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

    def _ask(self, request: object, seconds: float = math.inf) -> dict[str, Any]:
        """With a time of its own, it does not heed the caller's deadline."""
        try:
            self._line.send(pickle.dumps(request), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            answer = dict(json.loads(self._receive(seconds)))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise self._lost() from error
        except BaseException:  # its answer must not reach the next caller
            self.stop()
            raise
        if "stage" in answer:
            raise error_for(str(answer["stage"]), str(answer.get("cause")))
        return answer

    def _receive(self, seconds: float) -> bytes:
        end = time.monotonic() + seconds
        error: EngineError = DeadlineExceeded(f"LiteRT took more than {seconds:g} s to prepare it.")
        while True:
            try:
                return self._line.recv(wire.MAX_MESSAGE_BYTES)
            except BlockingIOError:
                if time.monotonic() > end:
                    raise error from None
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


def _stop(process: "subprocess.Popen[bytes]", descriptors: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        process.kill()
        process.wait()
    descriptors.close()


@cache
def _warn_unconfined(reason: str) -> None:
    log.warning("TFLite models run without a filter on their system calls: %s.", reason)
