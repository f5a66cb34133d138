"""Each way off the GPU, by injecting its fault under concurrent load. No request may be lost."""

import asyncio
import logging
import time
from unittest.mock import patch

import pytest

from engine import LoadError
from engine.backends.cuda import blas, kernels, visible_gpus
from engine.backends.cuda.errors import LibraryError
from engine.backends.cuda.rules.elementwise import FORMULAS
from engine.compile import devices
from engine.serving.batching import BatchingParameters, SignatureScheduler, WorkerPool
from tests.gpu.recordings import read
from tests.gpu.stand_in import stand_in

MODELS = read("models")
RANKER, CNN = MODELS["ranker"], MODELS["cnn"]
REQUESTS = 48


def under_load(signature, model=RANKER, midway=lambda: None, most_rows=3):
    """Eight clients send requests of several sizes, each of which must get TensorFlow's answer."""

    async def client(scheduler, numbers):
        for number in numbers:
            if number == REQUESTS // 2:
                midway()
            rows = slice(number % 8, number % 8 + 1 + number % most_rows)
            model.check(await scheduler.run(model.rows(rows)), rows)

    async def clients():
        parameters = BatchingParameters(max_batch_size=most_rows, max_enqueued_batches=REQUESTS)
        scheduler, numbers = (
            SignatureScheduler(signature, pool, parameters=parameters),
            iter(range(REQUESTS)),
        )
        await asyncio.gather(*(client(scheduler, numbers) for _ in range(8)))

    pool = WorkerPool(6, "gpu")
    try:
        asyncio.run(clients())
    finally:
        pool.close()


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "engine")
    devices._log_once.cache_clear()
    return lambda text: caplog.text.count(text)


@pytest.mark.parametrize(
    ("gpus", "attribute", "value", "missing"),
    [
        (1, "DRIVER", "libabsent.so.1", "driver"),
        (1, "find_spec", lambda name: None, "CuPy is not installed"),
        (0, "DRIVER", None, "no device"),
    ],
)
def test_no_gpu(gpus, attribute, value, missing, logged):
    with stand_in(gpus), patch.object(devices, attribute, value):
        with pytest.raises(LoadError, match=missing):
            RANKER.load("cuda")
        RANKER.load("auto")
        under_load(signature := RANKER.load("auto"))
    assert (signature.placement.gpus(), signature.placement.fallbacks) == ([], {"no_gpu": 1})
    assert logged(missing) == 1


def test_a_listed_gpu_is_absent():
    with stand_in(2):
        assert RANKER.load("cuda:1").placement.gpus() == ["cuda:1"]
        with pytest.raises(LoadError, match="only cuda:0, cuda:1"):
            RANKER.load("cuda:0,2")


def test_an_op_without_a_kernel_runs_on_the_host_alone(logged):
    with stand_in(), patch.dict(FORMULAS["f"]):
        del FORMULAS["f"]["Relu"]
        under_load(signature := RANKER.load())
    on_host = [step for step in signature.plan.steps if step.backend != "cuda"]
    assert {(s.backend, node.op) for s in on_host for node in s.nodes} == {("cpu", "Relu")}
    assert signature.placement.gpu_calls and signature.placement.fallbacks == {"op": 1}
    assert logged("these ops run on the host: Relu") == 1


@pytest.mark.parametrize(
    ("formula", "reason", "detail"),
    [("1 / (1 + expf({0}))", "mismatch", "differ"), ("nonsense({0})", "error", "nonsense")],
)
def test_a_wrong_or_broken_kernel_keeps_the_signature_on_the_cpu(formula, reason, detail, caplog):
    with stand_in() as machine:
        with patch.dict(FORMULAS["f"], Sigmoid=formula):
            signature = RANKER.load()
        other = RANKER.load()
        machine.calls.clear()
        under_load(signature)
        assert machine.calls["memcpyAsync"] == 0
        assert (signature.placement.gpus(), other.placement.gpus()) == ([], ["cuda:0"])
    del signature.placement.fallbacks["preparing"]  # it took several inputs to be sure
    assert signature.placement.fallbacks == {reason: 1}
    (record,) = caplog.records
    assert detail in record.message


def test_a_model_that_was_not_tried_at_load_is_checked_on_its_first_request():
    with (
        stand_in(),
        patch.dict(FORMULAS["f"], Sigmoid="{0}"),
        patch.object(devices, "_TRIAL_ROWS", ()),
    ):
        signature = RANKER.load()
        assert signature.placement.gpus() == ["cuda:0"]
        under_load(signature)
        assert (signature.placement.gpus(), signature.placement.gpu_calls) == ([], 0)
        assert signature.placement.fallbacks["mismatch"]


def test_a_late_failure_costs_only_its_shape():
    with stand_in():
        signature = RANKER.load()
        with patch.object(kernels, "_divider", side_effect=LibraryError):
            under_load(signature)
        assert signature.placement.fallbacks.keys() == {"error"}
        calls = signature.placement.gpu_calls
        RANKER.check(signature(RANKER.rows(slice(1))), slice(1))
        assert signature.placement.gpu_calls == calls + 1


@pytest.mark.parametrize("bound", ["device", "cap"])
def test_a_batch_that_does_not_fit_is_split(bound, logged):
    with stand_in() as machine, patch.object(blas, "WORKSPACE_BYTES", 256):
        signature, (gpu,) = CNN.load(), visible_gpus()
        gpu.settle()
        room = 3 * gpu.used  # for four rows on each stream, but not for sixteen on one
        if bound == "device":
            machine.devices[0].capacity = room
        else:
            CNN.load(per_process_gpu_memory_fraction=room / gpu.capacity)
        CNN.check(signature(CNN.inputs))
        with patch.object(signature.plan.steps[0].run, "_fallback", None):  # the CPU is not needed
            CNN.check(signature(CNN.inputs))
        assert signature.placement.gpu_calls > 1
        under_load(signature, CNN, most_rows=16)
        assert machine.devices[0].used <= room
    assert signature.placement.fallbacks.keys() == {"memory"}
    assert logged("cuda:0 is full") == 1


def test_with_no_memory_left_the_cpu_answers_until_there_is_some(logged):
    with stand_in() as machine:
        signature, (device,) = RANKER.load(), machine.devices

        def fill():
            device.capacity = 0
            visible_gpus()[0].trim()

        under_load(signature, midway=fill)
        assert signature.placement.fallbacks.keys() == {"memory"}
        device.capacity, calls, later = (
            1 << 30,
            signature.placement.gpu_calls,
            time.monotonic() + 99,
        )
        with patch.object(time, "monotonic", lambda: later):
            RANKER.check(signature(RANKER.rows(slice(3))), slice(3))
        assert signature.placement.gpu_calls == calls + 1
    assert logged("cuda:0 is full") == 1


@pytest.mark.parametrize(("gpus", "left"), [(1, []), (2, ["cuda:1"])])
@pytest.mark.parametrize("call", ["streamSynchronize", "launchKernel"])
def test_a_fatal_error_retires_the_gpu(gpus, left, call, logged):
    with stand_in(gpus) as machine:
        signature, working = RANKER.load(), getattr(machine, call)

        def breaking(*arguments):
            machine.devices[0].is_broken |= machine.device is machine.devices[0]
            return working(*arguments)

        def arm():
            setattr(machine, call, breaking)
            visible_gpus()[0].trim()  # graphs too, so that kernels are launched again

        under_load(signature, midway=arm)
        under_load(signature)
        assert signature.placement.gpus() == RANKER.load().placement.gpus() == left
        calls = signature.placement.gpu_calls
        RANKER.check(signature(RANKER.inputs))
        assert signature.placement.gpu_calls == calls + len(left)
    assert signature.placement.fallbacks.keys() == {"gpu_lost"}
    assert logged("cuda:0 is out of use") == 1


def test_the_least_loaded_replica_takes_the_batch():
    with stand_in(2) as machine:
        signature = RANKER.load()
        signature(RANKER.inputs)  # which is checked on both
        for busy, idle in ((0, 1), (1, 0)):
            before = [device.launches for device in machine.devices]
            with visible_gpus()[busy].stream():
                RANKER.check(signature(RANKER.inputs))
            assert machine.devices[busy].launches == before[busy]
            assert machine.devices[idle].launches > before[idle]
