"""Frees a packaged model that nobody can call any more, without a garbage collection.

A collection visits every loaded model while requests wait, and evictions may never pause. Only the
cycles between nodes and their outputs hold such a model, and those are undone here.
"""

import mmap
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from engine.ir.graph import Node
from engine.runtime.model import Model

_unused = deque[tuple[Sequence[Node], Sequence[mmap.mmap], object]]()
_cleared = weakref.WeakSet[mmap.mmap]()  # that something else still holds
_clearing = threading.Lock()
_garbage = deque[None](maxlen=1)  # unlike an event, a finaliser can set it without a lock


class _Use:
    """Lives as long as any of a model's signatures can run."""


def watch(model: Model, nodes: Sequence[Node], files: Sequence[mmap.mmap]) -> None:
    # Held here, its sessions and workers end in `clear_away`, and not on the event loop.
    parts = [vars(signature.execute) for signature in model.signatures.values()]
    weakref.finalize(use := _Use(), _unused.append, (nodes, files, parts))
    for signature in model.signatures.values():
        weakref.finalize(signature.execute, id, use)


def watch_unpackaged(model: Model) -> None:
    """Compiling it has left garbage, and so will its end."""
    expect_garbage()
    for signature in model.signatures.values():
        weakref.finalize(signature, expect_garbage)


def expect_garbage() -> None:
    _garbage.append(None)


def clear_away() -> None:
    """Unmapping a large model takes a while, so this is not for the event loop."""
    with _clearing:
        while _unused:
            _undo(*_unused.popleft())


def _undo(nodes: Sequence[Node], files: Sequence[mmap.mmap], _: object) -> None:
    _cleared.update(files)
    for node in nodes:
        for tensor in node.outputs:
            tensor.value = None  # a plan that was made for a fallback may hold the tensor
        node.outputs = ()


def needs_collection() -> bool:
    """Whether only a collection can free what has been left since the last call."""
    with _clearing:
        is_needed = bool(_cleared)
        _cleared.clear()
    with suppress(IndexError):
        _garbage.pop()
        return True
    return is_needed
