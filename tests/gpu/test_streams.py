"""What a call asks of the device."""

import gc
from unittest.mock import patch

import pytest
from cupy_backends.cuda.api import runtime

from engine.backends.cuda import program_cache, visible_gpus
from engine.backends.cuda.batches import bucket
from tests.gpu.recordings import read
from tests.gpu.stand_in import stand_in
from tests.gpu.stand_in.machine import CAPTURE_INVALIDATED

MODELS = read("models")
RANKER = MODELS["ranker"]


def call(signature, model, rows):
    model.check(signature(model.rows(rows)), rows)


@pytest.mark.parametrize("name", MODELS)
def test_a_warm_call_is_two_copies_one_graph_and_one_wait(name):
    with stand_in() as machine:
        signature = MODELS[name].load()
        for rows in (5, 6):
            call(signature, MODELS[name], slice(rows))
        gc.collect()
        visible_gpus()[0].settle()  # another thread frees what the warm-up has outgrown
        machine.calls.clear()
        call(signature, MODELS[name], slice(7, 12))
        assert machine.calls == {
            "setDevice": 1,
            "memcpyAsync": 2,
            "graphLaunch": 1,
            "eventRecord": 1,
            "eventSynchronize": 1,
        }


@pytest.mark.parametrize(
    ("precision", "product"),
    [
        ("float32", "gemm 68 of float32"),
        ("tf32", "gemm 77 of float32"),
        ("float16", "gemm 68 of float16"),
    ],
)
def test_precision_chooses_the_product(precision, product):
    with stand_in(cudnn=True) as machine:
        MODELS["cnn"].load(precision=precision)
        assert {name for name in machine.calls if name.startswith("gemm")} == {
            product,
            "gemm 68 of float32",
        }
        assert machine.calls["cudnn"]


def test_equal_weights_are_held_once():
    with stand_in() as machine:
        first = RANKER.load()
        machine.calls.clear()
        second = RANKER.load()
        assert first.placement.gpus() == second.placement.gpus() == ["cuda:0"]
        assert machine.calls["malloc"] == 0


def test_rows_that_affect_each_other_are_not_padded():
    recording = read("ops")["a product over the rows"]
    with stand_in():
        signature = recording.load()
        recording.check(signature(recording.inputs))
        assert len(recording.inputs["in0"]) == 5 and signature.placement.gpu_calls == 1


def test_buckets_are_few_and_waste_under_a_third():
    assert len({bucket(rows) for rows in range(1, 1025)}) == 20
    assert all(rows <= bucket(rows) < 1.5 * rows for rows in range(1, 1025))


def test_the_cache_of_graphs_is_bounded():
    with stand_in() as machine, patch.object(program_cache, "CACHED_PROGRAMS", 2):
        signature = RANKER.load()
        for rows in (24, 24, 16, 16, 12, 12, 8, 8, 6, 6):
            call(signature, RANKER, slice(rows))

        visible_gpus()[0].settle()
        assert (machine.calls["graphInstantiate"], machine.calls["graphExecDestroy"]) == (7, 5)


@pytest.mark.parametrize("fault", ["fails", "loses a launch"])
def test_a_bad_capture_is_not_replayed(fault, caplog):
    with stand_in() as machine:
        end_capture = machine.streamEndCapture

        def faulty(stream):
            graph = end_capture(stream)
            if fault == "fails":
                raise runtime.CUDARuntimeError(CAPTURE_INVALIDATED)
            del machine.objects[graph][1]
            return graph

        signature = RANKER.load()
        machine.streamEndCapture = faulty
        machine.calls.clear()
        for start in range(5):
            call(signature, RANKER, slice(start, start + 2))
        assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (5, {})
        assert machine.calls["graphLaunch"] == (fault != "fails")
        assert caplog.text.count("A CUDA graph is not used") == 1
