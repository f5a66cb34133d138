"""One device: its memory, kernels and streams, shared by all models.

Only CuPy's bindings of the CUDA runtime are used. Its arrays and pools cannot be trusted inside a
captured graph, and programs need neither: their memory is laid out in advance.
"""

import hashlib
import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import numpy as np
from cupy_backends.cuda.api import driver, runtime

from engine.backends.base import STREAMS_PER_GPU
from engine.backends.cuda import kernels
from engine.backends.cuda.compiler import compile_kernel
from engine.backends.cuda.errors import DeviceFull
from engine.backends.cuda.handles import Memory
from engine.backends.cuda.stream import Stream
from engine.dtypes import Array

log = logging.getLogger(__name__)
_OUT_OF_MEMORY = 2


class Gpu:
    def __init__(self, index: int) -> None:
        properties = runtime.getDeviceProperties(index)
        self.index, self.name = index, f"cuda:{index}"
        self.model = properties["name"].decode()
        self.capability = (properties["major"], properties["minor"])
        self.capacity = self.limit = properties["totalGlobalMem"]
        self.used = 0  # bytes
        self.load = 0  # calls that have a stream, or wait for one
        self.retired = False
        # Allocating, freeing and loading code may wait for the device, which breaks a capture.
        self.exclusive = threading.RLock()
        self._functions: dict[str, int] = {}
        self._constants: weakref.WeakValueDictionary[bytes, Memory] = weakref.WeakValueDictionary()
        self.streams = [Stream(self) for _ in range(STREAMS_PER_GPU)]
        self._idle, self._returned = list(self.streams), threading.Condition()
        # The collector may run anywhere, even in mid-capture, so it leaves freeing to a thread.
        self._disposals: SimpleQueue[Callable[[], object]] = SimpleQueue()
        threading.Thread(target=self._dispose, name=f"{self.name}-disposal", daemon=True).start()

    @contextmanager
    def stream(self, wanted: Stream | None = None) -> Iterator[Stream]:
        """Borrow a stream. If the device is beyond use after an error, it is retired."""
        with self._returned:
            self.load += 1
            self._returned.wait_for(lambda: wanted in self._idle if wanted else self._idle)
            self._idle.remove(stream := wanted or self._idle[-1])
        try:
            runtime.setDevice(self.index)
            stream.open()
            yield stream
        except Exception:
            self._check_health(stream)
            raise
        finally:
            with self._returned:
                self._idle.append(stream)
                self.load -= 1
                self._returned.notify_all()

    def _check_health(self, stream: Stream) -> None:
        """After a fatal error every call fails, until the process ends."""
        try:
            runtime.setDevice(self.index)
            stream.open()
            runtime.streamSynchronize(stream.handle)
        except runtime.CUDARuntimeError as error:
            if is_out_of_memory(error):  # there is no room even for a context, for now
                return
            with self.exclusive:
                if not self.retired:
                    log.error("%s is out of use until the server restarts: %s", self.name, error)
                self.retired = True

    def function(self, source: str) -> int:
        if source not in self._functions:
            image = compile_kernel(source, "sm_{}{}".format(*self.capability))
            with self.exclusive:
                if source not in self._functions:
                    module = driver.moduleLoadData(image)
                    self._functions[source] = driver.moduleGetFunction(module, kernels.NAME)
        return self._functions[source]

    def allocate(self, size: int) -> Memory:
        try:
            return self._allocate(size)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        self.trim()
        self.settle()
        return self._allocate(size)

    def _allocate(self, size: int) -> Memory:
        with self.exclusive:
            if self.used + size > self.limit:
                raise DeviceFull(f"{size} more bytes would pass the cap of {self.limit}")
            memory = Memory(runtime.malloc(size), size)
            self.used += size
        self.when_unused(memory, partial(self._free, memory.address, size))
        return memory

    def _free(self, address: int, size: int) -> None:
        self.used -= size
        runtime.free(address)

    def allocate_pinned(self, size: int) -> Memory:
        with self.exclusive:
            memory = Memory(runtime.hostAlloc(size, runtime.hostAllocDefault), size)
        self.when_unused(memory, partial(runtime.freeHost, memory.address))
        return memory

    def constant(self, array: Array, stream: Stream) -> Memory:
        """Equal weights, as of two signatures or two versions, are held once."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        digest = hashlib.sha256(data.data).digest()
        if (memory := self._constants.get(digest)) is None:
            memory = self.allocate(data.size)
            kind = runtime.memcpyHostToDevice
            runtime.memcpyAsync(memory.address, data.ctypes.data, data.size, kind, stream.handle)
            stream.wait()  # before any other stream may read it
            self._constants[digest] = memory
        return memory

    def trim(self) -> None:
        """Let go of the streams' arenas and graphs. Running calls keep theirs until they end."""
        for stream in self.streams:
            stream.forget()

    def when_unused(self, owner: Any, dispose: Callable[[], object]) -> None:
        weakref.finalize(owner, self._disposals.put, dispose).atexit = False

    def settle(self) -> None:
        """Wait until what is unused by now has been freed."""
        done = threading.Event()
        self._disposals.put(done.set)
        done.wait()

    def _dispose(self) -> None:
        while True:
            dispose = self._disposals.get()
            with self.exclusive:
                for step in (partial(runtime.setDevice, self.index), dispose):
                    try:
                        step()
                    except runtime.CUDARuntimeError as error:  # as on a retired device
                        log.debug("%s could not free something: %s", self.name, error)


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, (runtime.CUDARuntimeError, driver.CUDADriverError)):
        return error.status == _OUT_OF_MEMORY
    return isinstance(error, DeviceFull)


@cache
def visible_gpus() -> list[Gpu]:
    return [Gpu(index) for index in range(runtime.getDeviceCount())]
