"""Whatever cuDNN or cuBLASLt refuses has another way to TensorFlow's answer, on the device."""

import pytest

from engine.backends.cuda import dnn, visible_gpus
from engine.backends.cuda.stream import Stream
from engine.backends.cuda.tracing import Tracer
from tests.gpu.dry_run import graph_of
from tests.gpu.launches import libraries, run
from tests.gpu.recordings import read
from tests.gpu.stand_in import stand_in

VOLUME, ATTENTION = read("layers")["volume"], read("layers")["attention"]


@pytest.fixture
def machine():
    with stand_in(cudnn=True) as machine:
        yield machine


@pytest.mark.parametrize(
    ("declines", "plans"),
    [
        pytest.param(lambda ops: "relu" in ops, 2, id="activations"),
        pytest.param(lambda ops: len(ops) > 1, 2, id="epilogues"),
        pytest.param(lambda ops: True, 0, id="everything"),
    ],
)
def test_cudnn_has_no_engine(machine, declines, plans):
    machine.cudnn.declines = declines
    assert libraries(run(VOLUME, "float16"))["cudnn"] == plans


def test_attention_with_neither_library(machine):
    machine.cudnn.declines, machine.cublas.refuses = bool, ["heuristic"]
    assert libraries(run(ATTENTION, "float16")).keys() == {"cublas", "kernel"}


@pytest.mark.parametrize("model", [VOLUME, read("models")["ranker"]], ids=["cuDNN", "cuBLASLt"])
def test_a_plan_that_does_not_run_is_struck_off(machine, model):
    machine.cudnn.failures["execute"] = [RuntimeError("no")] * 2  # the planner's, then the server's
    machine.cublas.refuses = ["matmul"]
    signature = model.load()
    model.check(signature(model.rows(slice(4))), slice(4))
    assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (1, {})
    assert bool(machine.cudnn.failures["execute"]) != (model is VOLUME)


def traced(stream):
    inputs = list(VOLUME.rows(slice(3)).values())
    return Tracer(graph_of(VOLUME.load("reference")), "float32").trace(stream, inputs), inputs


@pytest.mark.parametrize("message", ["out of luck", "code: CUDNN_STATUS_INTERNAL_ERROR"])
def test_a_passing_failure_is_not_remembered(machine, message):
    error = machine.cudnn.cudnnGraphNotSupportedError if "CUDNN" in message else RuntimeError
    machine.cudnn.failures["plan"] = [error(message)] * 2  # in the planner, then in the server
    with visible_gpus()[0].stream() as stream:
        (first, _), (second, _) = traced(stream), traced(stream)
    assert (first.provisional, second.provisional) == (True, False)
    assert len(second.launches) < len(first.launches)


@pytest.mark.parametrize(
    "message",
    [
        "Warning: CUDNN_STATUS_NOT_SUPPORTED; Reason: CUDNN_STATUS_NOT_INITIALIZED == status",
        "No valid engine configs for ___\nError: CUDNN_STATUS_INTERNAL_ERROR; Reason: conv.g != 1",
    ],
)
def test_a_refusal_may_sound_like_a_passing_failure(machine, message):
    assert dnn.is_unsupported(machine.cudnn.cudnnGraphNotSupportedError(message))


@pytest.mark.parametrize("failures", [0, 2], ids=["copied", "built again"])
def test_each_stream_has_its_own_plans(machine, failures):
    with visible_gpus()[0].stream() as stream:
        program, inputs = traced(stream)
        machine.cudnn.failures["copy"] = [RuntimeError("no")] * failures
        (other := Stream(stream.gpu)).open()
        for each in (stream, other):  # the stand-in objects to a graph that two streams run
            VOLUME.check({"output": each.run(program, inputs)[0]}, slice(3))
    assert machine.calls["cudnn"] == 4 and machine.cudnn.built["handle"] == failures
