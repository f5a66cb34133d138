"""A product with its bias, sum and ReLU or GELU as one call of cuBLASLt."""

from __future__ import annotations

import ctypes
import logging
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from engine.backends.cuda import blas
from engine.backends.cuda.errors import LibraryError, PlanRefused
from engine.backends.cuda.handles import Handles
from engine.backends.cuda.program import Addresses, start_of
from engine.backends.cuda.values import FLOAT32, Buffer, Value

log = logging.getLogger(__name__)
EPILOGUES = {"Affine": 0, "Relu": 2, "GeluTanh": 32}  # its GELU is the approximate one
_NO_EPILOGUE, _WITH_BIAS = 1, 4
_TRANSPOSE_A, _TRANSPOSE_B, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_MAX_WORKSPACE, _REDUCTION_SCHEMES, _ALIGNMENTS = 1, 3, (5, 6, 7, 8)
_IN_COMPUTE_TYPE = 2
_SET = [c_void_p, c_int, c_void_p, c_size_t]
_PROTOTYPES: dict[str, Sequence[Any]] = {
    "cublasLtMatmulDescCreate": [c_void_p, c_int, c_int],
    "cublasLtMatmulDescSetAttribute": _SET,
    "cublasLtMatmulDescDestroy": [c_void_p],
    "cublasLtMatrixLayoutCreate": [c_void_p, c_int, c_uint64, c_uint64, c_int64],
    "cublasLtMatrixLayoutDestroy": [c_void_p],
    "cublasLtMatmulPreferenceCreate": [c_void_p],
    "cublasLtMatmulPreferenceSetAttribute": _SET,
    "cublasLtMatmulPreferenceDestroy": [c_void_p],
    "cublasLtMatmulAlgoGetHeuristic": [*[c_void_p] * 7, c_int, c_void_p, c_void_p],
    "cublasLtMatmul": [*[c_void_p] * 14, c_size_t, c_void_p],
}
refused: set[tuple[int, Problem]] = set()  # on each GPU, what was planned and then not run


class Heuristic(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_size", c_size_t),
        ("state", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    )


@cache
def library() -> ctypes.CDLL:
    return blas.load("cublasLt", _PROTOTYPES)


class Matrix(NamedTuple):
    """As it lies, in column-major terms."""

    data_type: int
    rows: int
    columns: int
    leading: int


class Problem(NamedTuple):
    matrices: tuple[Matrix, ...]  # cuBLAS's A, B, C and D
    transposes: tuple[bool, bool]
    compute_type: int
    epilogue: int


class Plan:
    """Its descriptors are only read once it is made, so streams may share it."""

    def __init__(self, problem: Problem, bias: int | None, handle: c_void_p) -> None:
        lt, self.problem = library(), problem
        self.operation = self._create("MatmulDesc", problem.compute_type, blas.DATA_TYPES[FLOAT32])
        self.layouts = [self._create("MatrixLayout", *matrix) for matrix in problem.matrices]
        settings: dict[int, Any] = {
            _TRANSPOSE_A: c_int(problem.transposes[0]),
            _TRANSPOSE_B: c_int(problem.transposes[1]),
            _EPILOGUE: c_int(problem.epilogue),
            _BIAS_POINTER: c_void_p(bias),
        }
        for name, value in settings.items():
            size = ctypes.sizeof(value)
            lt.cublasLtMatmulDescSetAttribute(self.operation, name, byref(value), size)
        preference = self._create("MatmulPreference")
        settings = {
            _MAX_WORKSPACE: c_uint64(blas.WORKSPACE_BYTES),
            _REDUCTION_SCHEMES: c_int(_IN_COMPUTE_TYPE),
            **dict.fromkeys(_ALIGNMENTS, c_int(16)),
        }
        for name, value in settings.items():
            size = ctypes.sizeof(value)
            lt.cublasLtMatmulPreferenceSetAttribute(preference, name, byref(value), size)
        self.best, found = Heuristic(), c_int()
        lt.cublasLtMatmulAlgoGetHeuristic(  # cuBLAS's handle is one of cuBLASLt's too
            handle, self.operation, *self.layouts, preference, 1, byref(self.best), byref(found)
        )
        if not found.value or self.best.state:
            raise LibraryError("it has no algorithm")

    def _create(self, kind: str, *arguments: int) -> c_void_p:
        made = c_void_p()
        getattr(library(), f"cublasLt{kind}Create")(byref(made), *arguments)
        weakref.finalize(self, getattr(library(), f"cublasLt{kind}Destroy"), made).atexit = False
        return made


@dataclass(frozen=True)
class Operands:
    """`activation(left @ right + bias + addend)`, of matrices that have layouts.

    The bias is a constant. It and the addend lie in the result's type.
    """

    left: Value
    right: Value
    bias: Value | None
    addend: Value | None
    result: Value

    def problem(self, activation: str, tf32: bool) -> Problem:
        matrices, flips = [], []
        # Column-major, it sees our matrices transposed, and (A B)' is B' A'.
        for value in (self.right, self.left, self.addend or self.result, self.result):
            layout = blas.layout_of(value)
            assert layout
            rows, columns = value.shape if layout.transposed else value.shape[::-1]
            matrices.append(Matrix(blas.DATA_TYPES[value.storage], rows, columns, layout.leading))
            flips.append(layout.transposed)
        epilogue = EPILOGUES[activation] | _WITH_BIAS * bool(self.bias) or _NO_EPILOGUE
        compute = blas.compute_type(self.left.storage, tf32)
        return Problem(tuple(matrices), (flips[0], flips[1]), compute, epilogue)


def plan_for(problem: Problem, bias: Value | None, stream: Handles) -> Plan | None:
    if (stream.gpu.index, problem) in refused:
        return None
    handle, pointer = stream.blas.pointer, bias.buffer.resident.address if bias else None
    try:
        with stream.gpu.exclusive:
            return Plan(problem, pointer, handle)
    except LibraryError as error:
        log.debug("A layer runs unfused, because cuBLASLt declines: %s", error)
        return None


@dataclass(frozen=True)
class FusedProduct:
    plan: Plan
    operands: Operands
    library = "cublasLt"

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [value.buffer for value in vars(self.operands).values() if value]

    def bind(self, stream: Handles, address: Addresses) -> Callable[[], None]:
        plan, given, handle = self.plan, self.operands, stream.blas
        values = (given.right, given.left, given.addend or given.result, given.result)
        a, b, c, d = zip((start_of(v, address) for v in values), plan.layouts, strict=True)
        alpha, beta = (ctypes.pointer(c_float(number)) for number in (1, bool(given.addend)))
        arguments = [handle.pointer, plan.operation, alpha, *a, *b, beta, *c, *d, byref(plan.best)]
        arguments += [handle.workspace.address, handle.workspace.size, stream.handle]
        function, gpu = library().cublasLtMatmul, stream.gpu.index

        def launch() -> None:
            try:
                function(*arguments)
            except LibraryError as error:
                refused.add((gpu, plan.problem))
                raise PlanRefused(str(error)) from error

        return launch
