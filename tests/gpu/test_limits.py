"""Large inputs and a full device. The stand-in gets smaller sizes."""

from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pytest
from cupy_backends.cuda.api import runtime

from engine.backends.cuda import dnn, region
from engine.backends.cuda.agreement import FLOAT32_TOLERANCE, disagreement
from engine.backends.cuda.stream import Stream
from tests.gpu.fixtures import ON_REAL_GPU
from tests.gpu.launches import libraries
from tests.gpu.recordings import read

CNN = read("models")["cnn"]


@pytest.fixture(params=[True, False], ids=["cudnn", "cublas"])
def has_cudnn(gpu, request):
    with patch.object(dnn, "frontend", dnn.frontend if request.param else lambda: None):
        yield request.param


def check(recording, has_cudnn, rows, *sides):
    on_gpu, on_cpu = recording.load(threads=0), recording.load("cpu", threads=0)
    ((alias, spec),) = on_gpu.inputs.items()
    shape = (rows, *sides, *spec.shape[1 + len(sides) :])
    batch = np.random.default_rng(0).random(shape, np.float32)
    on_gpu.placement.fallbacks.clear()
    with patch.object(Stream, "run", autospec=True, side_effect=Stream.run) as run:
        (got,) = on_gpu({alias: batch}).values()
    (wanted,) = on_cpu({alias: batch[[0, -1]]}).values()
    assert not disagreement([got[[0, -1]]], [wanted], FLOAT32_TOLERANCE)
    assert on_gpu.placement.gpu_calls and on_gpu.placement.fallbacks.keys() <= {"memory"}
    program = run.call_args.args[1]
    assert ("cudnn" in libraries(program.launches)) == has_cudnn and not program.provisional


def test_large_images(has_cudnn):
    recording = read("ops")["filter (3, 3, 4, 5), same"].of_any_size(axes=3)
    check(recording, has_cudnn, 3, *[2048 if ON_REAL_GPU else 32] * 2)


def test_large_batches(has_cudnn):
    recording = read("full_size")["resnet50"] if ON_REAL_GPU else CNN
    check(recording, has_cudnn, 129 if ON_REAL_GPU else 25)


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
