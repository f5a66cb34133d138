"""What a region comes to for one set of input shapes: launches over buffers at fixed offsets."""

from __future__ import annotations

import ctypes
import struct
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from cupy_backends.cuda.api import driver

from engine.backends.cuda.handles import Handles
from engine.backends.cuda.kernels import THREADS, Kernel
from engine.backends.cuda.values import Buffer, Value
from engine.dtypes import Array

Addresses = Callable[[Buffer], int]
_ALIGNMENT = 256


class Launch(Protocol):
    @property
    def library(self) -> str:
        """Whose code it runs: "kernel" for our own."""

    @property
    def buffers(self) -> Sequence[Buffer]:
        """All that it reads or writes."""

    def bind(self, stream: Handles, address: Addresses) -> Callable[[], None]:
        """A call that queues the work, and neither allocates, copies nor waits."""


def start_of(value: Value, address: Addresses) -> int:
    return address(value.buffer) + value.position.offset * value.storage.itemsize


@dataclass(frozen=True)
class KernelLaunch:
    function: int
    kernel: Kernel
    library = "kernel"

    @property
    def buffers(self) -> Sequence[Buffer]:
        return self.kernel.buffers

    def bind(self, stream: Handles, address: Addresses) -> Callable[[], None]:
        packed = struct.pack(f"{len(self.buffers)}Q", *map(address, self.buffers))
        arguments = ctypes.create_string_buffer(packed + self.kernel.grid.arguments)
        # Made from a pointer, not an address, so that it keeps the arguments alive.
        parameters = ctypes.pointer(arguments)
        function, blocks, handle = self.function, self.kernel.grid.blocks, stream.handle

        def launch() -> None:
            where = ctypes.addressof(parameters)
            driver.launchKernel(function, blocks, 1, 1, THREADS, 1, 1, 0, handle, where, 0)

        return launch


@dataclass
class Checks:
    """How the programs of one trace have fared against the CPU."""

    passed: bool = False
    failed: bool = False
    doubts: int = 0  # checks that have failed since the last one passed, at whichever sizes

    @property
    def vouch(self) -> bool:
        return self.passed and not self.failed


class Program:
    """The arena starts with the inputs, the refusal flag and the outputs, which pinned memory
    mirrors. Other buffers follow, and share room where their lives do not overlap."""

    provisional = False  # it takes a slower way, because a library failed for the moment

    def __init__(
        self,
        inputs: Mapping[int, Value],
        flag: Buffer,
        launches: Sequence[Launch],
        outputs: Sequence[Value | Array],
        uploads: Sequence[Buffer],
        checks: Checks,
    ) -> None:
        """`uploads` were made for its sizes, such as a causal mask, and last as long as it."""
        self.inputs, self.flag, self.launches, self.outputs = inputs, flag, launches, outputs
        fixed = [*(value.buffer for value in inputs.values()), flag]
        fixed += dict.fromkeys(value.buffer for value in outputs if isinstance(value, Value))
        self.checks, self.mirrored = checks, 0
        self.own_bytes = sum(buffer.size for buffer in uploads)
        self.own_bytes += sum(x.nbytes for x in outputs if not isinstance(x, Value))
        self.offsets: dict[Buffer, int] = {}
        for buffer in fixed:
            self.offsets[buffer] = self.mirrored
            self.mirrored += _padded(buffer)
        self.size = _place(launches, self.offsets, self.mirrored)


def _padded(buffer: Buffer) -> int:
    return buffer.size + -buffer.size % _ALIGNMENT


def _place(launches: Sequence[Launch], offsets: dict[Buffer, int], start: int) -> int:
    """Put each buffer in the first gap that fits, and return the arena's size."""
    last_use = {b: step for step, launch in enumerate(launches) for b in launch.buffers}
    ending: dict[int, list[tuple[int, int]]] = defaultdict(list)
    taken: list[tuple[int, int]] = []
    size = start
    for step, launch in enumerate(launches):
        for buffer in launch.buffers:
            if buffer.resident or buffer in offsets:
                continue
            offset, needed = start, _padded(buffer)
            for begin, end in taken:
                if begin - offset >= needed:
                    break
                offset = end
            offsets[buffer], span = offset, (offset, offset + needed)
            insort(taken, span)
            ending[last_use[buffer]].append(span)
            size = max(size, span[1])
        for span in ending.pop(step, ()):
            taken.remove(span)
    return size
