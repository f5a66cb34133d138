"""Runs programs on one CUDA stream, which one thread holds at a time."""

from __future__ import annotations

import ctypes
import logging
import weakref
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
from cupy_backends.cuda.api import runtime

from engine.backends.cuda import blas, dnn
from engine.backends.cuda.agreement import disagreement
from engine.backends.cuda.errors import LibraryError
from engine.backends.cuda.handles import Device, Memory
from engine.backends.cuda.layouts import blank
from engine.backends.cuda.parts import Input, copy_into
from engine.backends.cuda.program import Program
from engine.backends.cuda.values import Buffer, Value
from engine.dtypes import Array

log = logging.getLogger(__name__)
_CAPTURE_ON_RUNS = (2, 8, 64)  # a shape that comes once is not worth it; a failure may be chance
_SMALL_GAP = 1 << 14  # bytes, which take less time to copy than a second call does
_REPLAY_TOLERANCE = 1e-3  # some of cuDNN's engines add in no fixed order


class Stream:
    def __init__(self, gpu: Device) -> None:
        self.gpu, self.handle, self._event = gpu, 0, 0
        self._blas: blas.Handle | None = None
        self._dnn: object = None
        self.forget()

    def open(self) -> None:
        if not self.handle:
            self.handle = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
        if not self._event:
            flags = runtime.eventBlockingSync | runtime.eventDisableTiming
            self._event = runtime.eventCreateWithFlags(flags)

    def wait(self) -> None:
        """Sleep until the queued work is done. Waiting for the stream itself would spin a core."""
        runtime.eventRecord(self._event, self.handle)
        runtime.eventSynchronize(self._event)

    # Not cached_property: on Python 3.11 it has a lock for all streams, which could deadlock.
    @property
    def blas(self) -> blas.Handle:
        if self._blas is None:
            workspace = self.gpu.allocate(blas.WORKSPACE_BYTES)
            with self.gpu.exclusive:
                self._blas = blas.Handle(self.handle, workspace)
        return self._blas

    @property
    def dnn(self) -> object:
        if self._dnn is None:
            with self.gpu.exclusive:
                self._dnn = dnn.create_handle(self.handle)
        return self._dnn

    def forget(self) -> None:
        """May be called from any thread."""
        self._bindings: weakref.WeakKeyDictionary[Program, _Binding] = weakref.WeakKeyDictionary()
        # Programs take turns in one arena and one pinned buffer, which their bindings keep alive.
        self._shared: weakref.WeakValueDictionary[str, Memory] = weakref.WeakValueDictionary()

    def run(
        self, program: Program, inputs: Sequence[Input], skipped: Collection[int] = ()
    ) -> list[Array] | None:
        """None if a kernel met a value that TensorFlow would not answer in the same way.

        The outputs at the `skipped` positions stay on the device, and zeros stand for them.
        """
        return self._bound(program).run(inputs, skipped)

    def warm(self, program: Program, inputs: Sequence[Input]) -> None:
        """Run it until it is a graph, so that no request pays for that."""
        binding = self._bound(program)
        while binding.runs < _CAPTURE_ON_RUNS[0]:
            binding.run(inputs, ())

    def _bound(self, program: Program) -> _Binding:
        binding = self._bindings.get(program)
        if binding is None:
            arena = self._room("arena", program.size, self.gpu.allocate)
            pinned = self._room("pinned", program.mirrored, self.gpu.allocate_pinned)
            binding = self._bindings[program] = _Binding(self, program, arena, pinned)
        return binding

    def _room(self, kind: str, size: int, allocate: Callable[[int], Memory]) -> Memory:
        memory = self._shared.get(kind)
        if memory is None or memory.size < size:
            if memory is not None:
                self._bindings = weakref.WeakKeyDictionary()
            del memory  # so that the smaller one can make way
            memory = self._shared[kind] = allocate(size)
        return memory


class _Binding:
    """A program at the addresses of one stream. It must not refer to the program itself."""

    def __init__(self, stream: Stream, program: Program, arena: Memory, pinned: Memory) -> None:
        offsets = program.offsets

        def address(buffer: Buffer) -> int:
            return buffer.resident.address if buffer.resident else arena.address + offsets[buffer]

        self._stream, self._arena, self._pinned = stream, arena, pinned
        self._calls = [launch.bind(stream, address) for launch in program.launches]
        self._flag_at = offsets[program.flag]
        self._graph = self.runs = 0
        mirror = memoryview((ctypes.c_ubyte * program.mirrored).from_address(pinned.address))

        def mirrored(value: Value) -> Array:
            return np.ndarray(value.shape, value.dtype, mirror, offsets[value.buffer])

        self._flag: Array = np.ndarray((), np.int32, mirror, self._flag_at)
        self._inputs = [(position, mirrored(value)) for position, value in program.inputs.items()]
        self._outputs = [mirrored(v) if isinstance(v, Value) else v for v in program.outputs]
        self._spans = [
            (offsets[v.buffer], offsets[v.buffer] + v.buffer.size) if isinstance(v, Value) else None
            for v in program.outputs
        ]
        self._everything = [(self._flag_at, program.mirrored)]

    def run(self, inputs: Sequence[Input], skipped: Collection[int]) -> list[Array] | None:
        for position, staged in self._inputs:
            copy_into(staged, inputs[position])
        self.runs += 1
        if not self._graph and self.runs in _CAPTURE_ON_RUNS:
            return self._run_and_capture()
        return self._compute(self._graph, skipped)

    def _compute(self, graph: int, skipped: Collection[int] = ()) -> list[Array] | None:
        """One copy in, the kernels, one copy out, and only then a wait."""
        stream, flag = self._stream.handle, self._flag_at
        device, host = self._arena.address, self._pinned.address
        self._flag[...] = 0
        runtime.memcpyAsync(device, host, flag + 4, runtime.memcpyHostToDevice, stream)
        if graph:
            runtime.graphLaunch(graph, stream)
        elif self.runs == 1:
            with self._stream.gpu.exclusive:  # a library loads a kernel when it first needs it
                self._launch_each()
        else:
            self._launch_each()
        for start, end in self._spans_without(skipped) if skipped else self._everything:
            kind = runtime.memcpyDeviceToHost
            runtime.memcpyAsync(host + start, device + start, end - start, kind, stream)
        self._stream.wait()
        if self._flag:
            return None
        return [
            blank(x.shape, x.dtype) if position in skipped else x.copy()
            for position, x in enumerate(self._outputs)
        ]

    def _spans_without(self, skipped: Collection[int]) -> list[tuple[int, int]]:
        wanted = {span for i, span in enumerate(self._spans) if span and i not in skipped}
        spans = [(self._flag_at, self._flag_at + 4)]
        for start, end in sorted(wanted):
            if start - spans[-1][1] < _SMALL_GAP:
                start = spans.pop()[0]
            spans.append((start, end))
        return spans

    def _launch_each(self) -> None:
        for call in self._calls:
            call()

    def _run_and_capture(self) -> list[Array] | None:
        expected = self._compute(0)
        if expected is None:
            return None
        try:
            graph = self._capture()
            # Wiped, so that a graph which lacks a launch cannot pass on what is left there.
            start, size = self._arena.address + self._flag_at, self._arena.size - self._flag_at
            runtime.memsetAsync(start, 0, size, self._stream.handle)
            replayed = self._compute(graph)
            if replayed is None or disagreement(replayed, expected, _REPLAY_TOLERANCE):
                raise LibraryError("its answer differs")
            self._graph = graph
        except Exception as error:  # a fatal one shows again in the wait
            self._stream.wait()
            if self.runs == _CAPTURE_ON_RUNS[0]:
                log.warning("A CUDA graph is not used, which costs time: %s", error)
        return expected

    def _capture(self) -> int:
        gpu, stream = self._stream.gpu, self._stream.handle
        with gpu.exclusive:
            runtime.streamBeginCapture(stream, runtime.streamCaptureModeRelaxed)
            try:
                self._launch_each()
            finally:
                recording = runtime.streamEndCapture(stream)
                gpu.when_unused(self, partial(runtime.graphDestroy, recording))
            graph = runtime.graphInstantiate(recording)
        gpu.when_unused(self, partial(runtime.graphExecDestroy, graph))
        return graph
