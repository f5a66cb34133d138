"""A compiled model in two unnamed files, which any number of processes can map.

One file is memory, and holds the weights and tables that calls read. The other is on disk, with
the plans and the weights that only a fallback would read. Neither outlives the server, so they have
no stable format.
"""

import io
import mmap
import os
import pickle
import sys
import tempfile
import threading
import weakref
from functools import lru_cache
from typing import Any, BinaryIO

import cloudpickle
import numpy as np

from engine.dtypes import Array
from engine.ir import graph
from engine.ir.op import Op
from engine.ir.recipes import Recipes
from engine.ir.weights import WeightStore
from engine.ops.registry import OPS, get_op
from engine.runtime.model import Model
from native.binding import Library, open_build

_LEAST_MAPPED_BYTES = 4096
_ALIGNMENT = 64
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
        in_memory, on_disk = self.descriptors
        files = _mapped(in_memory, mmap.MAP_POPULATE), _mapped(on_disk, 0)
        views = [memoryview(file) for file in files]
        places = pickle.loads(views[1][int.from_bytes(views[1][-8:]) :])
        *buffers, plans = [views[file][start : start + size] for file, start, size in places]
        model = pickle.loads(plans, buffers=buffers)
        files[1].madvise(mmap.MADV_DONTNEED)  # ONNX Runtime has copied what it read there
        return model


def _mapped(descriptor: int, flags: int) -> mmap.mmap:
    return mmap.mmap(descriptor, 0, mmap.MAP_SHARED | flags, mmap.PROT_READ)


def pack(model: Model, recipes: Recipes) -> Package:
    """`recipes` are those recorded while it loaded."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _MAX_DEPTH))
    buffers: list[memoryview] = []

    def keeps_inline(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _LEAST_MAPPED_BYTES:
            buffers.append(buffer.raw())
        return not is_large

    _Pickler(plans := io.BytesIO(), recipes, keeps_inline).dump(model)
    buffers.append(plans.getbuffer())
    tables = [table.packed.block for table in model.artifact.tables if table.packed]
    resident = {_address(array) for array in (*model.artifact.weights, *tables)}
    try:
        return _written(buffers, resident, tempfile.TemporaryFile())
    except OSError:  # the temporary folder is full, or cannot be written
        return _written(buffers, resident, _in_memory())


def _written(buffers: list[memoryview], resident: set[int], on_disk: BinaryIO) -> Package:
    with _in_memory() as in_memory, on_disk:
        files, places = (in_memory, on_disk), list[_Place]()
        in_memory.write(b"\0")  # an empty file cannot be mapped
        for buffer in buffers:
            number = int(_address(np.frombuffer(buffer, np.uint8)) not in resident)
            start = files[number].seek(-files[number].tell() % _ALIGNMENT, os.SEEK_CUR)
            places.append((number, start, files[number].write(buffer)))
        on_disk.write(pickle.dumps(places) + on_disk.tell().to_bytes(8))
        for file in files:
            file.flush()
        return Package([os.dup(file.fileno()) for file in files])


def _in_memory() -> BinaryIO:
    return open(os.memfd_create("savedserve-model"), "w+b")


def _address(array: Array) -> int:
    return array.__array_interface__["data"][0]


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: BinaryIO, recipes: Recipes, buffer_callback: Any) -> None:
        super().__init__(file, 5, buffer_callback)
        self._recipes = recipes
        self._kernels = {id(op.kernel): name for name, op in OPS.items()}

    def reducer_override(self, value: Any) -> Any:
        if recipe := self._recipes.get(id(value)):
            return recipe[1:]
        if isinstance(value, Op):
            return _op_named, (value.name,)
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
