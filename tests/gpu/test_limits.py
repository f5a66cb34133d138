"""Large inputs and a full device. The stand-in gets smaller sizes."""

from contextlib import suppress
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from cupy_backends.cuda.api import runtime

from engine.backends.cuda import dnn, region
from engine.backends.cuda.agreement import FLOAT32_TOLERANCE, disagreement
from tests.gpu.fixtures import ON_REAL_GPU
from tests.gpu.recordings import read

CNN = read("models")["cnn"]


def of_any_size(recording):
    meta_graph = recording.bundle().meta_graph
    shapes = [meta_graph.signature_def["serving_default"].inputs["in0"].tensor_shape]
    shapes += [n.attr["shape"].shape for n in meta_graph.graph_def.node if n.op == "Placeholder"]
    for dim in (dim for shape in shapes for dim in shape.dim[:3]):
        dim.size = -1
    return replace(recording, meta_graph=meta_graph.SerializeToString())


def check(recording, rows, *sides):
    on_gpu, on_cpu = recording.load(threads=0), recording.load("cpu", threads=0)
    ((alias, spec),) = on_gpu.inputs.items()
    shape = (rows, *sides, *spec.shape[1 + len(sides) :])
    batch = np.random.default_rng(0).random(shape, np.float32)
    on_gpu.placement.fallbacks.clear()
    (got,), (wanted,) = on_gpu({alias: batch}).values(), on_cpu({alias: batch[[0, -1]]}).values()
    assert not disagreement([got[[0, -1]]], [wanted], FLOAT32_TOLERANCE)
    assert on_gpu.placement.gpu_calls and on_gpu.placement.fallbacks.keys() <= {"memory"}


@pytest.mark.parametrize("library", ["cudnn", "cublas"])
def test_large_images(gpu, library):
    with patch.object(dnn, "frontend", dnn.frontend if library == "cudnn" else lambda: None):
        check(
            of_any_size(read("ops")["filter (3, 3, 4, 5), same"]),
            3,
            *[2048 if ON_REAL_GPU else 32] * 2,
        )


@pytest.mark.parametrize("library", ["cudnn", "cublas"])
def test_large_batches(gpu, library):
    recording = read("full_size")["resnet50"] if ON_REAL_GPU else CNN
    with patch.object(dnn, "frontend", dnn.frontend if library == "cudnn" else lambda: None):
        check(recording, 129 if ON_REAL_GPU else 25)


def test_the_cpu_answers_while_the_device_has_no_memory(gpu):
    signature, ballast = CNN.load(), []
    placement = signature.placement
    gpu.trim()
    gpu.settle()
    runtime.setDevice(gpu.index)
    with patch.object(region, "RETRY_SECONDS", 0):
        try:
            for bits in range(36, 11, -1):  # as another program would, behind our accounts
                with suppress(runtime.CUDARuntimeError):
                    while True:
                        ballast.append(runtime.malloc(1 << bits))
            CNN.check(signature(CNN.inputs))
            assert placement.fallbacks["memory"] and not placement.gpu_calls
        finally:
            for address in ballast:
                runtime.free(address)
        CNN.check(signature(CNN.inputs))
    assert placement.gpu_calls == 1 and not gpu.retired
