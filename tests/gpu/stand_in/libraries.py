"""Stands in for cuBLAS and cuBLASLt, as their manuals define our calls."""

import ctypes
import math
from functools import cache

import numpy as np
from cupy_backends.cuda.api import runtime
from numpy.lib.stride_tricks import as_strided

from engine.dtypes import BFLOAT16
from tests.gpu.stand_in.building import HERE, build

_DTYPES = {0: np.dtype("f4"), 1: np.dtype("f8"), 2: np.dtype("f2"), 14: BFLOAT16}
_FLOAT32, _FLOAT64, _TF32 = 68, 70, 77
# The types of A, B and C that each compute type takes.
_SUPPORTED = {
    _FLOAT32: [(0, 0, 0), (2, 2, 0), (2, 2, 2), (14, 14, 0), (14, 14, 14)],
    _FLOAT64: [(1, 1, 1)],
    _TF32: [(0, 0, 0)],
}
_EXECUTION_FAILED, _NOT_SUPPORTED = 13, 15
_TRANSPOSE_A, _TRANSPOSE_B, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_RELU, _BIAS, _GELU = 2, 4, 32
_ALGORITHM = 0xA160
ACTIVATIONS = {
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    "gelu_approx_tanh": lambda x: x * (1 + np.tanh(0.79788456 * (x + 0.044715 * x**3))) / 2,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}
_Receiver = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_longlong), ctypes.c_int
)


def as_tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def strided(machine, address, dtype, sizes, strides):
    width = np.dtype(dtype).itemsize
    extent = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    machine.require(address % 16 == 0, "a library is given an address that is not aligned")
    memory = machine.memory(address, extent * width).view(dtype)
    return as_strided(memory, sizes, [stride * width for stride in strides])


@cache
def cublas_path():
    return str(build((HERE / "cublas.cpp").read_text()))


class Cublas:
    """A test may name, in `refuses`, "heuristic" or "matmul"."""

    refuses = ()

    def __init__(self, machine):
        self._machine, self._receiver = machine, _Receiver(self._receive)
        slot = ctypes.c_void_p.in_dll(ctypes.CDLL(cublas_path()), "receiver")
        slot.value = ctypes.cast(self._receiver, ctypes.c_void_p).value

    def _receive(self, name, words, count):
        if name.decode() in self.refuses:
            return _NOT_SUPPORTED
        try:
            getattr(self, name.decode())(*words[:count])
        except runtime.CUDARuntimeError:
            return _EXECUTION_FAILED
        except Exception as error:
            self._machine.misuses.append(repr(error))
            return _EXECUTION_FAILED
        return 0

    def create(self, where):
        ctypes.c_void_p.from_address(where).value = self._machine.handle_for({})

    def set_stream(self, handle, stream):
        self._machine.objects[handle] = {"stream": stream}

    def set_workspace(self, handle, address, size):
        self._machine.objects[handle]["workspace"] = self._machine.memory(address, size).size

    def set_math_mode(self, handle, mode):
        assert mode == 16  # sums in full precision

    def _matrices(self, address, kind, leading, between, count, rows, columns, flip):
        stored = (columns, rows) if flip else (rows, columns)
        assert leading >= stored[0]
        sizes, strides = (count, *stored), (between, 1, leading)
        array = strided(self._machine, address, _DTYPES[kind], sizes, strides)
        return array.mT if flip else array

    def _product(self, compute, a, b, result):
        assert not any(np.shares_memory(result, factor) for factor in (a, b))
        factors = map(as_tf32, (a, b)) if compute == _TF32 else (a, b)
        return np.matmul(*(x.astype("f8" if compute == _FLOAT64 else "f4") for x in factors))

    def gemm_by_table(self, *arguments):
        self.gemm(*arguments, by_table=True)

    def gemm(self, handle, flip_a, flip_b, m, n, k, alpha, beta, count, *rest, by_table=False):
        machine, (compute, algorithm, *rest) = self._machine, rest
        a, b, c = rest[:4], rest[4:8], rest[8:]
        assert (a[1], b[1], c[1]) in _SUPPORTED[compute] and algorithm == -1
        assert machine.objects[handle]["workspace"]
        number = ctypes.c_double if compute == _FLOAT64 else ctypes.c_float
        assert (number.from_address(alpha).value, number.from_address(beta).value) == (1, 0)
        machine.calls[f"gemm {compute} of {_DTYPES[a[1]]}"] += 1

        def matrices(given, *sizes):
            if not by_table:
                return [self._matrices(*given, count, *sizes)]
            addresses = machine.memory(given[0], 8 * count).view(np.uint64).tolist()
            return [self._matrices(address, *given[1:], 1, *sizes) for address in addresses]

        def run():
            each = matrices(a, m, k, flip_a), matrices(b, k, n, flip_b), matrices(c, m, n, False)
            for left, right, result in zip(*each, strict=True):
                result[...] = self._product(compute, left, right, result)

        machine.enqueue(machine.objects[handle]["stream"], run)

    def describe(self, where, *fields):
        ctypes.c_void_p.from_address(where).value = self._machine.handle_for({"fields": fields})

    def set_attribute(self, of, name, value, size):
        is_preference = not self._machine.objects[of]["fields"]
        assert size == (8 if name == (1 if is_preference else _BIAS_POINTER) else 4)
        self._machine.objects[of][name] = int.from_bytes(ctypes.string_at(value, size), "little")

    def heuristic(self, handle, operation, preference, wanted, results, found):
        objects = self._machine.objects
        assert wanted == 1 and objects[preference][1] <= objects[handle]["workspace"]
        assert [objects[preference][alignment] for alignment in (5, 6, 7, 8)] == [16] * 4
        ctypes.c_uint64.from_address(results).value = _ALGORITHM
        ctypes.c_int.from_address(found).value = 1

    def matmul(self, operation, alpha, beta, algorithm, workspace, size, stream, *rest):
        machine, settings = self._machine, self._machine.objects[operation]
        layouts = [machine.objects[layout]["fields"] for layout in rest[1::2]]
        (compute, scale), epilogue = settings["fields"], settings[_EPILOGUE]
        alpha, beta = (ctypes.c_float.from_address(number).value for number in (alpha, beta))
        assert ctypes.c_uint64.from_address(algorithm).value == _ALGORITHM
        assert tuple(layout[0] for layout in layouts[:3]) in _SUPPORTED[compute] and scale == 0
        assert layouts[2][:3] == layouts[3][:3] and epilogue in (1, 2, 4, 6, 32, 36)
        machine.calls[f"gemm {compute} of {_DTYPES[layouts[0][0]]}"] += 1

        def run():
            machine.memory(workspace, size)
            a, b, c, d = (
                self._matrices(address, kind, leading, 0, 1, rows, columns, False)[0]
                for address, (kind, rows, columns, leading) in zip(rest[::2], layouts, strict=True)
            )
            a, b = a.T if settings[_TRANSPOSE_A] else a, b.T if settings[_TRANSPOSE_B] else b
            total = alpha * self._product(compute, a, b, d)
            if beta:
                total += beta * c.astype("f4")
            if epilogue & _BIAS:
                bias = strided(machine, settings[_BIAS_POINTER], d.dtype, (len(d), 1), (1, 0))
                total += bias.astype("f4")
            if epilogue & _GELU:
                total = ACTIVATIONS["gelu_approx_tanh"](total)
            assert total.shape == d.shape
            d[...] = np.fmax(total, 0) if epilogue & _RELU else total

        machine.enqueue(stream, run)
