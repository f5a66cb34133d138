"""Stands in for cuBLAS and for cuDNN's front end, as their manuals define our calls."""

import ctypes
from functools import cache
from types import SimpleNamespace

import numpy as np
from cupy_backends.cuda.api import runtime
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tests.gpu.stand_in.building import HERE, build

_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16}
_FLOAT32, _FLOAT64, _TF32 = 68, 70, 77
# The types of A, B and C that each compute type takes.
_SUPPORTED = {
    _FLOAT32: [(0, 0, 0), (2, 2, 0), (2, 2, 2)],
    _FLOAT64: [(1, 1, 1)],
    _TF32: [(0, 0, 0)],
}
_EXECUTION_FAILED = 13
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
    def __init__(self, machine):
        self._machine, self._receiver = machine, _Receiver(self._receive)
        slot = ctypes.c_void_p.in_dll(ctypes.CDLL(cublas_path()), "receiver")
        slot.value = ctypes.cast(self._receiver, ctypes.c_void_p).value

    def _receive(self, name, words, count):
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

    def gemm(self, handle, flip_a, flip_b, m, n, k, alpha, beta, count, compute, algorithm, *rest):
        machine, (a, b, c) = self._machine, (rest[:4], rest[4:8], rest[8:])
        assert (a[1], b[1], c[1]) in _SUPPORTED[compute] and algorithm == -1
        assert machine.objects[handle]["workspace"]
        number = ctypes.c_double if compute == _FLOAT64 else ctypes.c_float
        assert (number.from_address(alpha).value, number.from_address(beta).value) == (1, 0)
        machine.calls[f"gemm {compute} of {_DTYPES[a[1]].__name__}"] += 1

        def matrices(address, kind, leading, between, rows, columns, flip):
            stored = (columns, rows) if flip else (rows, columns)
            assert leading >= stored[0]
            array = strided(
                machine, address, _DTYPES[kind], (count, *stored), (between, 1, leading)
            )
            return array.mT if flip else array

        def run():
            factors = matrices(*a, m, k, flip_a), matrices(*b, k, n, flip_b)
            result = matrices(*c, m, n, False)
            assert not any(np.shares_memory(result, factor) for factor in factors)
            factors = map(as_tf32, factors) if compute == _TF32 else factors
            result[...] = np.matmul(*(factor.astype(result.dtype) for factor in factors))

        machine.enqueue(machine.objects[handle]["stream"], run)


class _Tensor:
    def __init__(self, dim=None, stride=None, data_type=None):
        self.dim, self.stride, self.data_type = dim, stride, data_type

    def set_output(self, is_output):
        return self

    def set_data_type(self, data_type):
        self.data_type = data_type
        return self

    def set_dim(self, dim):
        self.dim = dim
        return self

    def set_stride(self, stride):
        self.stride = stride
        return self


def cudnn(machine):
    """Like some real engines, its only one takes no uneven padding."""

    class Graph:
        def __init__(self, *, io_data_type, intermediate_data_type, compute_data_type, handle):
            self._tensor_cores = True

        def tensor(self, *, name, dim, stride, data_type):
            return _Tensor(dim, stride, data_type)

        def conv_fprop(self, *, image, weight, pre_padding, post_padding, stride, dilation):
            self._tensors = image, weight, _Tensor()
            self._geometry = pre_padding, post_padding, stride, dilation
            return self._tensors[2]

        def deselect_numeric_notes(self, notes):
            self._tensor_cores = "tensor cores" not in notes

        def check_support(self):
            if self._geometry[0] != self._geometry[1]:
                raise RuntimeError("no engine")

        def get_workspace_size(self):
            return 4096

        def _step(self, *_):
            """Planning has nothing to do here."""

        validate = build_operation_graph = create_execution_plans = build_plans = _step
        deselect_workspace_greater_than = _step

        def execute(self, pointers, workspace, handle):
            machine.calls["cudnn"] += 1
            machine.enqueue(handle["stream"], lambda: self._convolve(pointers, workspace))

        def _convolve(self, pointers, workspace):
            machine.memory(workspace, self.get_workspace_size()).fill(0xFF)
            images, filters, result = (
                strided(machine, pointers[t], t.data_type, t.dim, t.stride) for t in self._tensors
            )
            images, filters = images.astype(np.float32), filters.astype(np.float32)
            if self._tensor_cores:
                images, filters = as_tf32(images), as_tf32(filters)
            before, after, (down, across), rates = self._geometry
            images = np.pad(images, [(0, 0), (0, 0), *zip(before, after, strict=True)])
            spans = [(size - 1) * r + 1 for size, r in zip(filters.shape[2:], rates, strict=True)]
            patches = sliding_window_view(images, spans, (2, 3))
            patches = patches[:, :, ::down, ::across, :: rates[0], :: rates[1]]
            groups = images.shape[1] // filters.shape[1]
            parts = zip(np.split(patches, groups, 1), np.split(filters, groups), strict=True)
            sums = [np.einsum("nchwrs,kcrs->nkhw", *part, optimize=True) for part in parts]
            result[...] = np.concatenate(sums, 1)

    return SimpleNamespace(
        pygraph=Graph,
        create_handle=dict,
        set_stream=lambda *, handle, stream: handle.update(stream=stream),
        data_type=SimpleNamespace(FLOAT=np.float32, HALF=np.float16),
        heur_mode=SimpleNamespace(A="A", FALLBACK="fallback"),
        numerical_note=SimpleNamespace(TENSOR_CORE="tensor cores", DOWN_CONVERT_INPUTS="narrow"),
    )
