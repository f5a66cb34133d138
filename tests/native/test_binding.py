"""What Python, our kernels and ONNX Runtime must agree on."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import pytest
import tensorflow as tf

from native.binding import open_build
from tests.support import oracle

# Not on trial here: they only make what the others are tried on.
GET_ERROR_CODE, GET_ERROR_MESSAGE, CREATE_SESSION_OPTIONS = 1, 2, 10
CREATE_TENSOR, GET_ALLOCATOR = 48, 78
FLOAT32, INVALID_ARGUMENT = 1, 2
DIRECT = {
    *("CreateStatus", "ReleaseStatus", "CreateCustomOpDomain", "AddCustomOpDomain"),
    *("GetTensorMutableData", "GetTensorTypeAndShape", "GetDimensionsCount", "GetDimensions"),
    "ReleaseTensorTypeAndShapeInfo",
}
IN_A_KERNEL = {
    *("CustomOpDomain_Add", "KernelContext_GetInputCount", "KernelContext_GetInput"),
    *("KernelContext_GetOutput", "KernelContext_ParallelFor"),
}


@pytest.fixture
def library(native_build):
    return open_build(native_build)


@pytest.fixture
def ort(library):
    """Calls a function of the running ONNX Runtime, by the slot that our kernels use for it."""
    (path,) = (Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so*")
    base = ctypes.CDLL(path).OrtGetApiBase
    base.restype = POINTER(ctypes.CFUNCTYPE(POINTER(c_void_p), c_int))
    table = base()[0](17)

    def call(name, *arguments, result=c_void_p):
        slot = name if isinstance(name, int) else library.enums["OrtSlot"][f"Slot{name}"]
        return ctypes.CFUNCTYPE(result)(table[slot])(*arguments)

    return call


def made(ort, name, *arguments):
    pointer = c_void_p()
    assert ort(name, *arguments, byref(pointer)) is None
    assert pointer.value
    return pointer


def leaks(action):
    before = psutil.Process().memory_info().rss
    for _ in range(100_000):
        action()
    return psutil.Process().memory_info().rss - before > 5 << 20


def test_every_slot_is_tried(library):
    assert {f"Slot{name}" for name in DIRECT | IN_A_KERNEL} == library.enums["OrtSlot"].keys()


def test_the_slots_for_statuses(ort):
    def status():
        return c_void_p(ort("CreateStatus", INVALID_ARGUMENT, b"why" * 100))

    assert ort(GET_ERROR_CODE, status(), result=c_int) == INVALID_ARGUMENT
    assert ort(GET_ERROR_MESSAGE, status(), result=c_char_p) == b"why" * 100
    assert not leaks(lambda: ort("ReleaseStatus", status(), result=None))


def test_the_slots_for_tensors(ort):
    sizes = (c_int64 * 8)(2, 3, 5, 1, 1, 1, 1, 7)
    tensor = made(ort, CREATE_TENSOR, made(ort, GET_ALLOCATOR), sizes, c_size_t(8), FLOAT32)
    info, rank, read = made(ort, "GetTensorTypeAndShape", tensor), c_size_t(), (c_int64 * 8)()
    assert ort("GetDimensionsCount", info, byref(rank)) is None
    assert ort("GetDimensions", info, read, rank) is None
    assert (rank.value, list(read)) == (8, list(sizes))
    assert made(ort, "GetTensorMutableData", tensor).value % 64 == 0  # as its allocator aligns

    def describe():
        described = made(ort, "GetTensorTypeAndShape", tensor)
        ort("ReleaseTensorTypeAndShapeInfo", described, result=None)

    assert not leaks(describe)


def test_the_slots_for_domains(ort):
    domain = made(ort, "CreateCustomOpDomain", b"tried")
    assert ort("AddCustomOpDomain", made(ort, CREATE_SESSION_OPTIONS), domain) is None


@pytest.mark.parametrize("threads", [1, 2])
def test_the_slots_that_only_a_running_kernel_can_call(library, threads, monkeypatch):
    """A layer without a bias leaves inputs out, and this one is work enough to share."""
    ops, packed = [], type(library).packed
    monkeypatch.setattr(type(library), "packed", lambda *a: ops.append(a[1]) or packed(*a))
    weights, x = oracle.floats(256, 512), oracle.floats(64, 256)
    traced = oracle.trace(oracle.program(lambda x: tf.matmul(x, weights), x))
    signature = oracle.engine_signature(traced, "cpu", tuple, threads=threads)
    (answer,) = signature(dict.fromkeys(signature.inputs, x)).values()
    np.testing.assert_allclose(answer, x @ weights, atol=1e-3)
    assert set(ops) == {"Dense"}
    assert not signature.placement.cpu_fallbacks


def test_settings_go_by_name_in_the_order_that_c_declares(library):
    axis = {"after": 5, "before": 4, "dilation": 3, "stride": 2, "size": 1}
    window = {"x": axis, "y": axis | {"size": 9}, "outputs": 8, "channels": 7, "activation": 6}
    expected = [6, 7, 8, 9, 2, 3, 4, 5, 1, 2, 3, 4, 5, 1, 0]
    settings = {"reaches_minus_infinity": False, "is_mean": True, "window": window}
    assert library.packed("Pool", settings) == expected
    with pytest.raises(TypeError, match="is_mean"):
        library.packed("Pool", {"is_max": True, "window": window})
