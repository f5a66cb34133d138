"""Matrix products through cuBLAS. CuPy's own calls refuse capture, and cannot choose TF32."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from cuda import pathfinder

from engine.backends.cuda.errors import DeviceFull, LibraryError
from engine.backends.cuda.handles import Handles, Memory
from engine.backends.cuda.program import Addresses, start_of
from engine.backends.cuda.values import FLOAT16, FLOAT32, FLOAT64, Buffer, Value
from engine.dtypes import BFLOAT16, DType

WORKSPACE_BYTES = 32 << 20  # without one of ours, cuBLAS would allocate inside a graph
DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM, _ALLOCATION_FAILED = -1, 3
_NO_REDUCED_PRECISION_REDUCTION = 16  # or the parts of a 16-bit result may be added in 16 bits
_HEAD = [c_void_p, *[c_int] * 5, c_void_p]  # handle, two transposes, m, n, k, alpha
_MATRIX = [c_void_p, c_int, c_int]  # address, type, leading dimension
_BATCH = [*_MATRIX, c_longlong]
_PROTOTYPES: dict[str, Sequence[Any]] = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasGemmBatchedEx": [*_HEAD, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, *[c_int] * 3],
    "cublasGemmEx": [*_HEAD, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int],
    "cublasGemmStridedBatchedEx": [*_HEAD, *_BATCH, *_BATCH, c_void_p, *_BATCH, *[c_int] * 3],
}


def _check(status: Any, function: Any, _arguments: Any) -> Any:
    if status:
        error = DeviceFull if status == _ALLOCATION_FAILED else LibraryError
        raise error(f"{function.__name__} returned status {status}")


def load(short_name: str, prototypes: Mapping[str, Sequence[Any]]) -> ctypes.CDLL:
    loaded = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(short_name).abs_path)
    for name, types in prototypes.items():
        function = getattr(loaded, name)
        function.argtypes, function.errcheck = types, _check
    return loaded


@cache
def library() -> ctypes.CDLL:
    return load("cublas", _PROTOTYPES)


def compute_type(factors: DType, tf32: bool) -> int:
    if factors == FLOAT64:
        return _COMPUTE_64F
    return _COMPUTE_TF32 if tf32 and factors == FLOAT32 else _COMPUTE_32F


class Handle:
    def __init__(self, stream: int, workspace: Memory) -> None:
        self.pointer, self.workspace = c_void_p(), workspace
        library().cublasCreate_v2(ctypes.byref(self.pointer))
        library().cublasSetStream_v2(self.pointer, stream)  # resets the workspace, so it is first
        library().cublasSetWorkspace_v2(self.pointer, workspace.address, workspace.size)
        library().cublasSetMathMode(self.pointer, _NO_REDUCED_PRECISION_REDUCTION)


class Layout(NamedTuple):
    transposed: bool
    leading: int


def layout_of(matrices: Value) -> Layout | None:
    """How cuBLAS can read a [..., rows, columns] value where it lies, if it can."""
    if not matrices.is_stored:
        return None
    (rows, columns), (*between, down, across) = matrices.shape[-2:], matrices.position.strides
    if any(stride < 0 for stride in between):
        return None
    if (columns == 1 or across == 1) and (rows == 1 or down >= columns):
        layout = Layout(False, columns if rows == 1 else down)
    elif (rows == 1 or down == 1) and across >= rows:
        layout = Layout(True, across)
    else:
        return None
    return layout if matrices.is_aligned else None  # asked last, since it varies with the sizes


@dataclass(frozen=True)
class Product:
    """Each value has a layout, the result's not transposed. They are [batch, rows, columns], or
    have more leading axes and a `table`: the addresses of their matrices, as [3, batch]."""

    left: Value
    right: Value
    result: Value
    tf32: bool
    table: Value | None = None
    library = "cublas"

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [v.buffer for v in (self.left, self.right, self.result, self.table) if v]

    def bind(self, stream: Handles, address: Addresses) -> Callable[[], None]:
        *leading, rows, columns = self.result.shape
        batch, table = math.prod(leading), self.table

        def described(number: int, value: Value) -> tuple[bool, list[int]]:
            layout = layout_of(value)
            assert layout
            start = start_of(table.row(number) if table else value, address)
            between = value.position.strides[:1] if batch > 1 and not table else ()
            return layout.transposed, [start, DATA_TYPES[value.storage], layout.leading, *between]

        # cuBLAS is column-major: it sees our matrices transposed, and (A B)' is B' A'.
        values = enumerate((self.left, self.right, self.result))
        (flip_b, b), (flip_a, a), (_, c) = (described(*pair) for pair in values)
        number = ctypes.c_double if self.result.dtype == FLOAT64 else ctypes.c_float
        one, zero = ctypes.pointer(number(1)), ctypes.pointer(number(0))
        compute = compute_type(self.left.storage, self.tf32)
        arguments = [stream.blas.pointer, flip_a, flip_b, columns, rows, self.left.shape[-1]]
        arguments += [one, *a, *b, zero, *c, *[batch] * (batch > 1), compute, _DEFAULT_ALGORITHM]
        function = library().cublasGemmStridedBatchedEx if batch > 1 else library().cublasGemmEx
        if table:
            function = library().cublasGemmBatchedEx
        return lambda: function(*arguments)
