"""Stands in for the CUDA runtime and driver, under the names that CuPy gives their calls.

Work is queued, and runs only when its stream is waited for. Misuse that a device would punish, or
let pass with a wrong answer, is recorded in `misuses`: the back end would swallow an exception.
"""

import ctypes
import mmap
import threading
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from cupy_backends.cuda.api import runtime

from tests.gpu.stand_in.building import HostKernel

OUT_OF_MEMORY, ILLEGAL_ADDRESS, CAPTURE_INVALIDATED = 2, 700, 901
_MAX_ARGUMENT_BYTES = 4096
SOURCES = {}  # of each image that NVRTC has made


@dataclass
class Device:
    capacity: int
    allocations: dict = field(default_factory=dict)  # arrays of bytes, by address
    is_broken: bool = False
    launches: int = 0

    @property
    def used(self):
        return sum(block.size for block in list(self.allocations.values()))


@dataclass
class Stream:
    device: Device
    queue: list = field(default_factory=list)
    recording: list | None = None


class Machine:
    def __init__(self, gpus, capacity):
        self.devices = [Device(capacity) for _ in range(gpus)]
        self.misuses, self.calls = [], Counter()
        self.objects = {}  # streams, modules, functions and graphs, by handle
        self.pinned = {}
        self._thread, self._handles = threading.local(), count(0x7000_0000_0000, 8)

    def require(self, condition, misuse):
        if not condition:
            self.misuses.append(misuse)
            raise AssertionError(misuse)

    @property
    def device(self):
        self.require(hasattr(self._thread, "device"), "this thread has set no device")
        if self._thread.device.is_broken:
            raise runtime.CUDARuntimeError(ILLEGAL_ADDRESS)
        return self._thread.device

    def handle_for(self, thing):
        handle = next(self._handles)
        self.objects[handle] = thing
        return handle

    def memory(self, address, size, blocks=None):
        """The bytes at a device address, or at one of other `blocks`."""
        for start, block in list((self.device.allocations if blocks is None else blocks).items()):
            if start <= address and address + size <= start + block.size:
                return block[address - start :][:size]
        return self.require(False, f"{size} bytes at {address:#x} are in the wrong kind of memory")

    def stream(self, handle):
        stream = self.objects[handle]
        self.require(stream.device is self.device, "the stream is another device's")
        return stream

    def enqueue(self, handle, work, may_be_captured=True):
        stream = self.stream(handle)
        self.require(may_be_captured or stream.recording is None, "a copy during capture")
        (stream.queue if stream.recording is None else stream.recording).append(work)

    def _waits_for_device(self):
        streams = [s for s in list(self.objects.values()) if isinstance(s, Stream)]
        capturing = any(s.device is self.device and s.recording is not None for s in streams)
        self.require(not capturing, "a call that may wait for the device, during a capture")

    def _allocate(self, size, blocks):
        self._waits_for_device()
        block = np.frombuffer(mmap.mmap(-1, size), np.uint8)
        block[: 1 << 22] = 0xFF  # NaN, or -1
        blocks[block.ctypes.data] = block
        return block.ctypes.data

    def getDeviceCount(self):
        return len(self.devices)

    def getDeviceProperties(self, device):
        capacity = self.devices[device].capacity
        return {"name": b"stand-in", "major": 9, "minor": 0, "totalGlobalMem": capacity}

    def setDevice(self, device):
        self._thread.device = self.devices[device]

    def malloc(self, size):
        if self.device.used + size > self.device.capacity:
            raise runtime.CUDARuntimeError(OUT_OF_MEMORY)
        return self._allocate(size, self.device.allocations)

    def free(self, ptr):
        self._waits_for_device()
        del self.device.allocations[ptr]

    def hostAlloc(self, size, flags):
        return self._allocate(size, self.pinned)

    def freeHost(self, ptr):
        self._waits_for_device()
        del self.pinned[ptr]

    def memcpyAsync(self, dst, src, size, kind, stream):
        def copy():
            if kind == runtime.memcpyHostToDevice:
                ctypes.memmove(self.memory(dst, size).ctypes.data, src, size)
            else:
                self.memory(dst, size, self.pinned)[:] = self.memory(src, size)

        self.enqueue(stream, copy, may_be_captured=False)

    def memsetAsync(self, ptr, value, size, stream):
        self.enqueue(stream, lambda: self.memory(ptr, size).fill(value))

    def streamCreateWithFlags(self, flags):
        self.require(flags == runtime.streamNonBlocking, "a stream that waits for the null stream")
        return self.handle_for(Stream(self.device))

    def streamSynchronize(self, stream):
        waited_for = self.stream(stream)
        self.require(waited_for.recording is None, "a wait during capture")
        queue, waited_for.queue = waited_for.queue, []
        for work in queue:
            try:
                work()
            except runtime.CUDARuntimeError:
                raise
            except Exception as error:
                self.require(False, repr(error))

    def eventCreateWithFlags(self, flags):
        self.require(flags & runtime.eventBlockingSync, "an event whose wait would spin")
        return self.handle_for([self.device, None])

    def eventRecord(self, event, stream):
        self.require(self.objects[event][0] is self.stream(stream).device, "another device's event")
        self.objects[event][1] = stream

    def eventSynchronize(self, event):
        self.streamSynchronize(self.objects[event][1])

    def streamBeginCapture(self, stream, mode):
        self.require(mode == runtime.streamCaptureModeRelaxed, "other threads would be refused")
        self.stream(stream).recording = []

    def streamEndCapture(self, stream):
        recording, self.objects[stream].recording = self.objects[stream].recording, None
        return self.handle_for(recording)

    def graphInstantiate(self, graph):
        return self.handle_for(list(self.objects[graph]))

    def graphLaunch(self, graphExec, stream):
        for work in self.objects[graphExec]:
            self.enqueue(stream, work)

    def graphDestroy(self, graph):
        del self.objects[graph]

    def graphExecDestroy(self, graphExec):
        del self.objects[graphExec]

    def moduleLoadData(self, image):
        self._waits_for_device()
        return self.handle_for(SOURCES[image])

    def moduleGetFunction(self, module, funcname):
        return self.handle_for((self.device, HostKernel(self.objects[module], funcname)))

    def launchKernel(
        self,
        f,
        grid_dim_x,
        grid_dim_y,
        grid_dim_z,
        block_dim_x,
        block_dim_y,
        block_dim_z,
        shared_mem_bytes,
        stream,
        kernel_params,
        extra,
    ):
        device, kernel = self.objects[f]
        self.require(device is self.device, "the kernel was loaded on another device")
        others = (grid_dim_y, grid_dim_z, block_dim_y, block_dim_z, shared_mem_bytes, extra)
        self.require(grid_dim_x > 0 and others == (1, 1, 1, 1, 0, 0), "a bad launch")
        self.require(kernel.argument_bytes <= _MAX_ARGUMENT_BYTES, "too many arguments")
        start = ctypes.c_void_p.from_address(kernel_params).value
        arguments = ctypes.string_at(start, kernel.argument_bytes)

        def run():
            for pointer in np.frombuffer(arguments, np.uint64, kernel.pointers).tolist():
                self.memory(pointer, 1)
            device.launches += 1
            kernel.run(arguments, grid_dim_x, block_dim_x)

        self.enqueue(stream, run)
