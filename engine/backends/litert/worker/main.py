"""Answers the server's calls, one at a time.

A call is a pickle, and its answer JSON: the server does not trust this process.
"""

import ctypes
import fcntl
import gc
import json
import mmap
import os
import pickle
import resource
import signal
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path

from . import sandbox, wire
from .session import Entry, Failure, Program, Session

_SPARE_BYTES = 64 << 20  # what it may keep, beyond its first call's memory, while it is idle
_MAX_CAUSE = 2000


def main(line: int, shared: int, lifeline: int) -> None:
    _bind_to_server(lifeline)
    memory = mmap.mmap(shared, 0)
    statm = os.open("/proc/self/statm", os.O_RDONLY)
    try:
        session, unconfined = _start(line, memory)
    except Exception as error:
        os.write(line, _encoded((), repr(error), "start"))
        return
    os.write(line, _encoded((), unconfined))
    gc.freeze()
    tensors, usual = wire.Shared(memory), 0
    while True:
        try:
            request = os.read(line, wire.MAX_MESSAGE_BYTES)
        except BlockingIOError:  # the line's time-out: no call has come for a while
            if usual and _resident(statm) > usual + _SPARE_BYTES:
                session.forget()
                getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
            continue
        if not request:
            return
        os.write(line, _answer(session, tensors, request))
        usual = usual or _resident(statm)


def _bind_to_server(lifeline: int) -> None:
    """It ends when the server does, even in mid-call, and not before the server has drained."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    # The pipe's end closes with the server, and then this signal is sent, which kills.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # if memory runs out, the kernel should take this process first
        Path("/proc/self/oom_score_adj").write_text("1000")


def _start(line: int, memory: mmap.mmap) -> tuple[Session, str]:
    library = import_module("ai_edge_litert.interpreter")
    primer, size = pickle.loads(os.read(line, wire.MAX_MESSAGE_BYTES))
    content, entries, keeps_state = pickle.loads(memoryview(memory)[:size])
    # LiteRT reads the files that it needs, once, when it first prepares a model.
    library.Interpreter(model_content=primer).allocate_tensors()
    unconfined = ""
    try:
        sandbox.confine()
    except OSError as error:
        unconfined = str(error)
    program = Program({entry[0]: Entry(*entry) for entry in entries}, keeps_state)
    return Session(library, content, program), unconfined


def _answer(session: Session, shared: wire.Shared, request: bytes) -> bytes:
    """With no threads, it only checks the shapes."""
    subgraph, shapes, threads, limit = _decoded(request)
    entry = session.program.entries[subgraph]
    try:
        if not threads:
            session.check(subgraph, shapes, limit)
            return _encoded()
        inputs, _ = shared.read(entry.input_types, shapes)
        outputs = session.run(subgraph, inputs, shapes, threads, limit)
        shapes = tuple([each.shape for each in outputs])
        shared.write(entry.output_types, shapes, outputs)
        return _encoded(shapes, session.left_delegate[:_MAX_CAUSE])
    except Failure as failure:
        return _encoded((), failure.args[1][:_MAX_CAUSE], failure.args[0])
    except wire.TooLarge:
        return _encoded((), "The outputs are larger than max_tensor_bytes allows.", "limit")
    except MemoryError:
        return _encoded((), "", "memory")


_decoded = lru_cache(wire.REMEMBERED)(pickle.loads)


@lru_cache(wire.REMEMBERED)
def _encoded(shapes: wire.Shapes = (), remark: str = "", failed_stage: str = "") -> bytes:
    return json.dumps([shapes, remark, failed_stage]).encode()


def _resident(statm: int) -> int:
    """Of its own memory, without what it shares."""
    _, resident, shared, *_ = os.pread(statm, 256, 0).split()
    return (int(resident) - int(shared)) * mmap.PAGESIZE
