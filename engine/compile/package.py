"""A compiled model in two unnamed files, which any number of processes can map.

One file is memory, and holds the weights and tables that calls read. The other is on disk, with
the plans and the weights that only a fallback would read. Neither outlives the server, so they have
no stable format.
"""

import ctypes
import io
import mmap
import os
import pickle
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, BinaryIO

import cloudpickle
import numpy as np

from engine.compile import remains
from engine.compile.overhead import Call, overhead_bytes
from engine.dtypes import BFLOAT16, Array
from engine.ir import graph
from engine.ir.op import Op
from engine.ir.recipes import Recipes
from engine.ir.weights import WeightStore
from engine.ops.registry import OPS, get_op
from engine.runtime.model import Model
from engine.system.memory_files import memory_file
from native.binding import Library, open_build

_LEAST_MAPPED_BYTES = 4096
_ALIGNMENT = 64
_PIECE_BYTES = 8 << 20
_LIBC = ctypes.CDLL(None)
_MAX_DEPTH = 20_000  # of pickling: a size's formula may go back through every layer
_Place = tuple[int, int, int]  # the file, the offset and the size
_Lock, _Cached = type(threading.Lock()), type(lru_cache(int))


class Package:
    def __init__(self, descriptors: list[int]) -> None:
        self.descriptors = descriptors
        for descriptor in descriptors:
            weakref.finalize(self, os.close, descriptor)

    @property
    def paths(self) -> list[str]:
        """By which other processes of this user can open it."""
        return [f"/proc/{os.getpid()}/fd/{descriptor}" for descriptor in self.descriptors]

    @classmethod
    def at(cls, paths: list[str]) -> "Package":
        return cls([os.open(path, os.O_RDONLY) for path in paths])

    def open(self) -> Model:
        files = [mmap.mmap(each, 0, mmap.MAP_SHARED, mmap.PROT_READ) for each in self.descriptors]
        # Faults every page in. MAP_POPULATE would hold the GIL meanwhile.
        np.frombuffer(files[0], np.uint8)[:: mmap.PAGESIZE].max()
        views = [memoryview(file) for file in files]
        places, overhead = pickle.loads(views[0][int.from_bytes(views[0][-8:]) :])
        *buffers, plans = [views[file][start : start + size] for file, start, size in places]
        unpickler = pickle.Unpickler(_YieldingReader(plans), buffers=buffers)
        remains.watch(model := unpickler.load(), unpickler.load(), files)
        files[1].madvise(mmap.MADV_DONTNEED)  # ONNX Runtime has copied what it read there
        return replace(model, artifact=replace(model.artifact, overhead_bytes=overhead))


class _YieldingReader(io.BytesIO):
    """The unpickler keeps the GIL until it next runs Python code, as here for each frame."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size)


class Pickled:
    """A model that is ready to be written. `recipes` are those recorded while it loaded."""

    def __init__(self, model: Model, recipes: Recipes) -> None:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _MAX_DEPTH))
        self._buffers: list[Array] = []
        pickler = _Pickler(plans := io.BytesIO(), recipes, self._keeps_inline)
        pickler.dump(model)
        pickler.dump(pickler.nodes)
        self._overhead = overhead_bytes(model, len(pickler.nodes), pickler.calls, plans.tell())
        self._buffers.append(np.frombuffer(plans.getbuffer(), np.uint8))
        tables = [table.packed.block for table in model.artifact.tables if table.packed]
        self._resident = {_address(array) for array in (*model.artifact.weights, *tables)}

    def _keeps_inline(self, buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _LEAST_MAPPED_BYTES:
            self._buffers.append(np.frombuffer(buffer.raw(), np.uint8))
        return not is_large

    def move_out(self) -> Package:
        """This destroys the model: its memory is given up as the files take it."""
        places, shared = list[_Place](), _overlapping(self._buffers)
        with memory_file() as in_memory, _on_disk() as on_disk:
            for number, buffer in enumerate(self._buffers):
                place, is_spent = None, number not in shared
                if _address(buffer) not in self._resident:
                    with suppress(OSError):  # the disk is full
                        place = 1, _append(on_disk, buffer, is_spent=False), len(buffer)
                if place and is_spent:
                    _give_up(buffer)
                places.append(place or (0, _append(in_memory, buffer, is_spent), len(buffer)))
            trailer = pickle.dumps((places, self._overhead))
            start = _append(in_memory, np.frombuffer(trailer, np.uint8), False)
            in_memory.write(start.to_bytes(8))
            return Package([os.dup(in_memory.fileno()), os.dup(on_disk.fileno())])


def _overlapping(buffers: list[Array]) -> set[int]:
    """The numbers of those that share memory with another."""
    found, furthest, end = set[int](), 0, 0
    for start, number in sorted((_address(buffer), n) for n, buffer in enumerate(buffers)):
        if start < end:
            found |= {number, furthest}
        end, furthest = max((end, furthest), (start + len(buffers[number]), number))
    return found


def _append(file: BinaryIO, buffer: Array, is_spent: bool) -> int:
    start, done = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR), 0
    while done < len(buffer):
        written = file.write(buffer[done : done + _PIECE_BYTES].data)
        if is_spent:
            _give_up(buffer[done : done + written])
        done += written
    return start


def _give_up(buffer: Array) -> None:
    """The pages that lie wholly inside it. Its owners are many, so it cannot be freed."""
    skipped = -_address(buffer) % mmap.PAGESIZE
    if (size := (len(buffer) - skipped) // mmap.PAGESIZE * mmap.PAGESIZE) > 0:
        start = ctypes.c_void_p(_address(buffer) + skipped)
        _LIBC.madvise(start, ctypes.c_size_t(size), mmap.MADV_DONTNEED)


def _on_disk() -> BinaryIO:
    """With a first byte, for an empty file cannot be mapped."""
    try:
        file: BinaryIO = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        file.write(b"\0")
    except OSError:  # the temporary folder cannot be written
        (file := memory_file()).write(b"\0")
    return file


def _address(array: Array) -> int:
    return array.__array_interface__["data"][0]


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: BinaryIO, recipes: Recipes, buffer_callback: Any) -> None:
        super().__init__(file, 5, buffer_callback)
        self._recipes = recipes
        self._kernels = {id(op.kernel): name for name, op in OPS.items()}
        self.nodes: list[graph.Node] = []
        self.calls: list[Call] = []  # that opening it will make

    def reducer_override(self, value: Any) -> Any:
        if recipe := self._recipes.get(id(value)):
            self.calls.append(recipe[1:])
            return recipe[1:]
        if isinstance(value, np.ndarray) and value.dtype == BFLOAT16:  # NumPy lends no such buffer
            return np.ndarray.view, (value.view(np.uint16), BFLOAT16)
        if isinstance(value, graph.Node):
            self.nodes.append(value)
        if isinstance(value, Op):
            is_ours = value.kernel or value in (graph.INPUT, graph.CONSTANT) or value.name in OPS
            return _op_named if is_ours else Op, (value.name,)  # or one that LiteRT runs
        if name := self._kernels.get(id(value)):
            return _kernel_of, (name,)
        if isinstance(value, Library):
            return open_build, (value.name,)
        if isinstance(value, _Lock):
            return threading.Lock, ()
        if isinstance(value, WeightStore):
            return WeightStore, ()
        if isinstance(value, _Cached) and not _is_global(cached := value):
            return _cached, (cached.__wrapped__, cached.cache_parameters()["maxsize"])
        return super().reducer_override(value)


def _is_global(function: Any) -> bool:
    return getattr(sys.modules[function.__module__], function.__qualname__, None) is function


def _op_named(name: str) -> Op:
    return {op.name: op for op in (graph.INPUT, graph.CONSTANT)}.get(name) or get_op(name)


def _kernel_of(name: str) -> Any:
    return get_op(name).kernel


def _cached(function: Any, size: int | None) -> Any:
    return lru_cache(size)(function)
