"""Matrix products through cuBLAS. CuPy's own calls refuse capture, and cannot choose TF32."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from cuda import pathfinder

from engine.backends.cuda.errors import DeviceFull, LibraryError
from engine.backends.cuda.handles import Handles, Memory
from engine.backends.cuda.program import Addresses, start_of
from engine.backends.cuda.values import FLOAT16, FLOAT32, FLOAT64, Buffer, Value

WORKSPACE_BYTES = 32 << 20  # without one of ours, cuBLAS would allocate inside a graph
_DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM, _ALLOCATION_FAILED = -1, 3
_HEAD = [c_void_p, *[c_int] * 5, c_void_p]  # handle, two transposes, m, n, k, alpha
_MATRIX = [c_void_p, c_int, c_int]  # address, type, leading dimension
_BATCH = [*_MATRIX, c_longlong]
_PROTOTYPES: dict[str, Sequence[Any]] = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx": [*_HEAD, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int],
    "cublasGemmStridedBatchedEx": [*_HEAD, *_BATCH, *_BATCH, c_void_p, *_BATCH, *[c_int] * 3],
}


def _check(status: Any, function: Any, _arguments: Any) -> Any:
    if status:
        error = DeviceFull if status == _ALLOCATION_FAILED else LibraryError
        raise error(f"{function.__name__} returned status {status}")


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    for name, types in _PROTOTYPES.items():
        function = getattr(loaded, name)
        function.argtypes, function.errcheck = types, _check
    return loaded


class Handle:
    def __init__(self, stream: int, workspace: Memory) -> None:
        self.pointer, self._workspace = c_void_p(), workspace
        library().cublasCreate_v2(ctypes.byref(self.pointer))
        library().cublasSetStream_v2(self.pointer, stream)  # resets the workspace, so it is first
        library().cublasSetWorkspace_v2(self.pointer, workspace.address, workspace.size)


class Layout(NamedTuple):
    transposed: bool
    leading: int
    batch_stride: int


def layout_of(matrices: Value) -> Layout | None:
    """How cuBLAS can read a [batch, rows, columns] value where it lies, if it can."""
    if not matrices.is_aligned:
        return None
    (_, rows, columns), (between, down, across) = matrices.shape, matrices.position.strides
    if between < 0:
        return None
    if (columns == 1 or across == 1) and (rows == 1 or down >= columns):
        return Layout(False, max(down, columns), between)
    if (rows == 1 or down == 1) and across >= rows:
        return Layout(True, across, between)
    return None


@dataclass(frozen=True)
class Product:
    """Each value is [batch, rows, columns] and has a layout, the result's not transposed."""

    left: Value
    right: Value
    result: Value
    tf32: bool

    @property
    def buffers(self) -> Sequence[Buffer]:
        return self.left.buffer, self.right.buffer, self.result.buffer

    def bind(self, stream: Handles, address: Addresses) -> Callable[[], None]:
        batch, rows, columns = self.result.shape

        def described(value: Value) -> tuple[bool, list[int]]:
            layout = layout_of(value)
            assert layout
            fields = [start_of(value, address), _DATA_TYPES[value.dtype], layout.leading]
            return layout.transposed, [*fields, layout.batch_stride] if batch > 1 else fields

        # cuBLAS is column-major: it sees our matrices transposed, and (A B)' is B' A'.
        (flip_a, a), (flip_b, b), (_, c) = map(described, (self.right, self.left, self.result))
        double = self.result.dtype == FLOAT64
        number = ctypes.c_double if double else ctypes.c_float
        one, zero = ctypes.pointer(number(1)), ctypes.pointer(number(0))
        fast = self.tf32 and self.left.dtype == FLOAT32
        compute = _COMPUTE_64F if double else _COMPUTE_TF32 if fast else _COMPUTE_32F
        arguments = [stream.blas.pointer, flip_a, flip_b, columns, rows, self.left.shape[2]]
        arguments += [one, *a, *b, zero, *c, *[batch] * (batch > 1), compute, _DEFAULT_ALGORITHM]
        function = library().cublasGemmStridedBatchedEx if batch > 1 else library().cublasGemmEx
        return lambda: function(*arguments)
