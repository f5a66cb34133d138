"""Bounds on the memory and time that one call may take."""

import math
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar

import numpy as np
from numpy.typing import DTypeLike

from engine.errors import Cancelled, DeadlineExceeded, InvalidInput
from engine.system import memory

# Shapes come from requests, so a few bytes can ask for any amount of memory.
max_tensor_bytes = 2 << 30
# When the running call must end, on time.monotonic's clock.
deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class Cancellation:
    """Lets another thread stop a running call."""

    __slots__ = ("interrupt", "requested")

    def __init__(self) -> None:
        self.requested = False
        # Native code never reaches `check_deadline`, so it leaves here a way to stop it.
        self.interrupt: Callable[[], None] | None = None

    def request(self) -> None:
        self.requested = True
        if interrupt := self.interrupt:
            interrupt()


cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def check_allocation(shape: Iterable[int], dtype: DTypeLike) -> tuple[int, ...]:
    """Return `shape` as a tuple of ints, if a tensor of that shape may be made."""
    sizes = tuple(int(size) for size in shape)
    if any(size < 0 for size in sizes):
        raise InvalidInput(f"Shape {list(sizes)} has a negative size.")
    needed = math.prod(sizes) * np.dtype(dtype).itemsize
    if needed > max_tensor_bytes:
        raise InvalidInput(
            f"A tensor of shape {list(sizes)} needs {needed} bytes, but max_tensor_bytes "
            f"is {max_tensor_bytes}."
        )
    memory.check_room(needed)
    return sizes


def check_deadline() -> None:
    """Raise if nobody waits for the running call any more."""
    if time.monotonic() > deadline.get():
        raise DeadlineExceeded("The request's deadline passed while the model was running.")
    if (call := cancellation.get()) and call.requested:
        raise Cancelled("The request was cancelled while the model was running.")
