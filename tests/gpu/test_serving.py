"""What a server's calls do and do not wait for."""

import asyncio
import threading
import time
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import tensorflow as tf

from engine import InvalidInput, Options, limits
from engine.backends.cpu import CpuBackend
from engine.backends.cuda import (
    batches,
    parts,
    program_cache,
    stream,
    tracing,
    visible_gpus,
)
from engine.backends.cuda.errors import DeviceFull
from engine.backends.cuda.preparer import PREPARER
from engine.compile import devices
from engine.errors import DeadlineExceeded
from engine.ir.decline import Decline
from engine.serving.batching import BatchingParameters, SignatureScheduler, WorkerPool
from tests.gpu import dry_run
from tests.gpu.launches import preparer_held
from tests.gpu.recordings import read
from tests.gpu.stand_in import stand_in
from tests.support import oracle

RANKER = read("models")["ranker"]
X = oracle.floats(24, 6)


def load(function, device="cuda", **options):
    traced = oracle.trace(oracle.program(function, X))
    with patch.object(oracle, "Options", partial(Options, **options)):
        return oracle.engine_signature(traced, device, lambda shape: [None, None])


@contextmanager
def tracing_threads():
    names, trace = [], tracing.Tracer.program

    def noted(*arguments):
        names.append(threading.current_thread().name)
        return trace(*arguments)

    with patch.object(tracing.Tracer, "program", noted):
        yield names


def test_the_usual_sizes_are_graphs_at_load_and_serve_every_other():
    with stand_in() as machine, patch.object(batches, "USUAL_ROWS", (1, 2, 8)):
        signature = RANKER.load()
        signature.placement.start_serving()
        machine.calls.clear()
        with tracing_threads() as names:
            with preparer_held():
                for rows in (1, 3, 8, 10):  # three are padded, and ten are cut into pieces
                    RANKER.check(signature(RANKER.rows(slice(rows))), slice(rows))
                assert not names and machine.calls["launchKernel"] == 0
                assert machine.calls["graphLaunch"] == signature.placement.gpu_calls == 5
            assert names and all(name.startswith("gpu-preparer") for name in names)
        RANKER.check(signature(RANKER.rows(slice(10))), slice(10))
        assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (6, {})
        bad = RANKER.rows(slice(21)) | {"ids": RANKER.inputs["ids"][:21].copy()}
        bad["ids"][20, 1] = 40
        with pytest.raises(InvalidInput, match=r"indices\[20\]"):
            signature(bad)


@pytest.mark.parametrize("function", [tf.tanh, lambda x: tf.tanh(x) + tf.reduce_max(x)])
def test_the_cpu_answers_until_a_trace_that_fits_is_checked(function):
    with stand_in(), patch.object(batches, "USUAL_ROWS", ()):
        signature = load(function)
        (placement := signature.placement).start_serving()
        x, wanted = X[:2, :1], function(X[:2, :1]).numpy()  # a length of one is traced apart
        with preparer_held():
            oracle.assert_same(signature(x)["out000"], wanted)
        assert (placement.gpu_calls, placement.fallbacks) == (0, {"preparing": 1})
        oracle.assert_same(signature(x)["out000"], wanted)
        assert (placement.gpu_calls, placement.fallbacks) == (1, {"preparing": 1})


def test_a_large_batch_that_no_trace_fits_runs_in_pieces_of_a_small_program():
    with stand_in(), patch.object(batches, "USUAL_ROWS", ()):
        signature = load(tf.tanh)
        signature.placement.start_serving()
        with preparer_held():
            oracle.assert_same(signature(X[:, :1])["out000"], tf.tanh(X[:, :1]).numpy())
            assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (3, {})


@contextmanager
def spoiling(spoil):
    """Changes what the device answers."""
    run = stream.Stream.run

    def spoiled(self, program, inputs, *others):
        return [spoil(np.asarray(inputs[0]), output) for output in run(self, program, inputs)]

    with patch.object(stream.Stream, "run", spoiled):
        yield


def test_a_program_that_is_wrong_at_one_size_never_answers():
    with stand_in(), spoiling(lambda x, output: output + (len(x) == 8)):
        signature = load(tf.tanh)
        for start in range(5):
            x = X[start : start + 8]
            oracle.assert_same(signature(x)["out000"], tf.tanh(x).numpy())
        placement = signature.placement
        assert placement.gpu_calls == 0 and placement.fallbacks["mismatch"]
        signature(X[:4])
        assert placement.gpu_calls == 1


@pytest.mark.parametrize("function", [tf.tanh, lambda x: tf.tanh(x) + tf.reduce_max(x)])
def test_a_new_length_is_answered_at_once_and_checked_afterwards(function):
    def is_right(x):
        return np.allclose(signature(x)["out000"], function(x).numpy(), atol=1e-5)

    with stand_in(), patch.object(batches, "USUAL_ROWS", ()):
        signature = load(function)
        (placement := signature.placement).start_serving()
        with preparer_held():
            assert is_right(X[:, :3])
        assert (placement.gpu_calls, placement.fallbacks) == (1, {})
        with spoiling(lambda x, output: output + (x.shape[1] == 4)):
            answers = []
            for start in range(5):
                answers.append(is_right(X[start : start + 2, :4]))
                PREPARER.wait()
        assert answers == [False, True, True, True, True] and placement.fallbacks["mismatch"]
        with preparer_held():  # from then on, that trace's programs wait for their checks
            assert is_right(X[:2, :5]) and placement.gpu_calls == 2
        assert is_right(X[:2, :5]) and placement.gpu_calls == 3


@pytest.mark.parametrize(
    ("wrong", "answered"),
    [
        pytest.param(range(2, 9), 3, id="three in a row"),
        pytest.param((2, 3, 5, 6), 7, id="now and then"),
    ],
)
def test_failed_checks_add_up_over_a_traces_lengths(wrong, answered, caplog):
    with stand_in(), patch.object(batches, "USUAL_ROWS", ()):
        signature = load(tf.tanh)
        signature.placement.start_serving()
        with spoiling(lambda x, output: output + (x.shape[1] in wrong)):
            for length in range(2, 9):
                signature(oracle.floats(2, length))
                PREPARER.wait()
        assert signature.placement.gpu_calls == answered
        assert ("calls may have been affected" in caplog.text) == (answered == 3)


def test_a_replay_that_answers_what_the_cpu_refuses_fails_its_check():
    with stand_in(), patch.object(batches, "USUAL_ROWS", ()):
        signature = load(tf.tanh)
        signature.placement.start_serving()
        with patch.object(signature.plan.steps[0].run, "_fallback", side_effect=InvalidInput):
            signature(X[:2, :3])
            PREPARER.wait()
            with pytest.raises(InvalidInput):
                signature(X[:2, :3])
        assert signature.placement.fallbacks["mismatch"] == 1


def test_bad_requests_that_the_gpu_would_answer_do_not_cost_it():
    with stand_in(), patch.object(devices, "_TRIAL_ROWS", ()):
        signature = load(tf.tanh)
        with patch.object(signature.plan.steps[0].run, "_fallback", side_effect=InvalidInput):
            for start in range(4):
                with pytest.raises(InvalidInput):
                    signature(X[start : start + 2])
        signature(X[:2])
        assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (1, {})


@pytest.mark.parametrize("rows", [(3, 3, 3), (1, 3, 3), (3, 1, 3), (3, 3, 1), (1, 1, 3)], ids=str)
@pytest.mark.parametrize("product", [tf.matmul, partial(tf.einsum, "bhij,bhjk->bhik")])
def test_attention_broadcasts_only_where_its_products_do(product, rows):
    def attention(queries, keys, values):
        return product(tf.nn.softmax(product(queries, keys)), values)

    inputs = [oracle.floats(count, 2, 4, 4) for count in rows]
    traced = oracle.trace(oracle.program(attention, *inputs))
    signature = oracle.engine_signature(traced, "reference", lambda shape: [None, *shape[1:]])
    trace = partial(dry_run.trace, dry_run.graph_of(signature), inputs, "float32")
    try:
        oracle.tensorflow_answer(traced)
    except oracle.REFUSALS:
        with pytest.raises(Decline):
            trace()
    else:
        assert trace().launches


def test_a_loop_passes_on_that_its_body_has_no_program_or_no_memory():
    def looping(x):
        return tf.map_fn(lambda row: tf.tanh(tf.strings.to_number(tf.as_string(row))), x)

    with stand_in(), patch.object(batches, "USUAL_ROWS", ()):
        signature = load(looping)
        assert signature.unbatchable_reason is None
        signature.placement.start_serving()
        with preparer_held():
            oracle.assert_same(signature(X[:2, :1])["out000"], looping(X[:2, :1]).numpy())
        with patch.object(stream.Stream, "run", side_effect=DeviceFull):
            oracle.assert_same(signature(X[:2, :1])["out000"], looping(X[:2, :1]).numpy())
        assert signature.placement.fallbacks.keys() == {"op", "preparing", "memory"}


def test_a_burst_of_new_lengths_uploads_float32s_weights_once_and_frees_them():
    model = read("models")["transformer"]
    with stand_in(), patch.object(batches, "USUAL_ROWS", ()):
        signature = model.load(precision="float16")
        signature.placement.start_serving()
        (region,) = (step.run for step in signature.plan.steps)
        with patch.object(region._exact_tracer, "trace", wraps=region._exact_tracer.trace) as spy:
            with preparer_held():
                for length in range(3, 9):
                    signature(model.rows(np.s_[:1, :length]))
            PREPARER.wait()
        assert spy.call_count == 1 and not region._exact_tracer._weights


def device_bytes():
    """What the device holds that it cannot give back when it is full."""
    (gpu,) = visible_gpus()
    for _ in range(2):  # a check leaves a job behind it
        PREPARER.wait()
    gpu.trim()
    gpu.settle()
    return gpu.used


@pytest.mark.parametrize("fault", ["a bad id", "a doubt", "a deadline"])
def test_a_check_that_does_not_end_keeps_no_weights_in_float32(fault):
    table, matrix = oracle.floats(5, 64), oracle.floats(64, 64)
    with stand_in(), patch.object(batches, "USUAL_ROWS", ()):
        signature = load(
            lambda x: tf.gather(table, tf.cast(tf.abs(x), tf.int32)) @ matrix, precision="float16"
        )
        signature.placement.start_serving()
        before, (step,) = device_bytes(), signature.plan.steps
        with {
            "a bad id": pytest.raises(InvalidInput),
            "a doubt": spoiling(lambda x, output: output + 1),
            "a deadline": patch.object(step.run, "_fallback", side_effect=DeadlineExceeded),
        }[fault]:
            signature(X[:1, :3] + 9 * (fault == "a bad id"))
            PREPARER.wait()
        assert device_bytes() == before


def test_arrays_that_are_made_for_each_length_do_not_fill_the_device():
    def causal(x):
        steps = tf.range(tf.shape(x)[1])
        return x[:, None] * tf.cast(steps[:, None] >= steps, tf.float32)

    with stand_in(capacity=1 << 20), patch.object(batches, "USUAL_ROWS", ()):
        signature = load(causal)
        signature.placement.start_serving()
        lengths = range(100, 120)  # whose masks would take all of it
        for x in (oracle.floats(1, length) for length in lengths):
            oracle.assert_same(signature(x)["out000"], causal(x).numpy())
            assert device_bytes() < 1 << 17
        assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (len(lengths), {})


def test_long_programs_take_the_room_of_several():
    with stand_in(), patch.multiple(program_cache, CACHED_PROGRAMS=4, _LAUNCHES_PER_SLOT=1):
        signature = load(lambda x: tf.concat([tf.tanh(x), x], 1))  # two launches
        for length in range(2, 7):
            signature(X[:, :length])
        assert len(signature.plan.steps[0].run._cache._entries) == 2


def test_one_tipped_argmax_does_not_cost_the_gpu():
    with stand_in(), spoiling(lambda x, output: output + np.array_equal(x, X[:1])):
        signature = load(lambda x: tf.argmax(x, 1))
        for x in (*[X[:1]] * 4, X[1:2]):
            assert signature(x)["out000"] == x.argmax()
        assert signature.placement.gpu_calls == 1
        assert signature.placement.fallbacks.keys() == {"preparing"}


def test_drift_is_reported_apart():
    with stand_in():
        exact, rounded = RANKER.load().placement, RANKER.load(precision="float16").placement
    assert exact.drift == 0 < rounded.drift < 1e-2 and not rounded.fallbacks


@pytest.mark.parametrize(("gpu_seconds", "gpu_rows"), [(0, [1, 24]), (10, [24]), (1e4, [])])
def test_auto_decides_by_size(gpu_seconds, gpu_rows):
    """On this clock the CPU takes a second a row, and the GPU the same time for any batch."""
    now = [0]

    def ticking(function, seconds):
        def call(*arguments):
            now[0] += seconds(*arguments)
            return function(*arguments)

        return call

    compile_region, run = CpuBackend.compile, ticking(stream.Stream.run, lambda *_: gpu_seconds)
    with (
        stand_in(),
        patch.object(batches, "USUAL_ROWS", (1,)),
        patch.object(time, "perf_counter", lambda: now[0]),
        patch.object(stream.Stream, "run", run),
        patch.object(
            CpuBackend, "compile", lambda *a: ticking(compile_region(*a), lambda x, *_: len(x))
        ),
    ):
        signature, used = RANKER.load("auto"), []
        signature.placement.start_serving()
        for rows in (1, 24):
            signature(RANKER.rows(slice(rows)))
            PREPARER.wait()
            calls = signature.placement.gpu_calls
            RANKER.check(signature(RANKER.rows(slice(rows))), slice(rows))
            used += [rows] * (signature.placement.gpu_calls - calls)
        assert (used, bool(signature.placement.gpus())) == (gpu_rows, bool(gpu_rows))


def test_outputs_that_are_not_asked_for_stay_on_the_device():
    with stand_in() as machine:
        signature = load(lambda x: [tf.tile(tf.tanh(x), [1, 200]), tf.tanh(x)])
        signature(X)
        copy, sizes = machine.memcpyAsync, []
        machine.memcpyAsync = lambda *given: (sizes.append(given[2]), copy(*given))
        results = signature(X + 1, ["out001"])
        assert results.keys() == {"out001"} and X.nbytes < sum(sizes) < 4 * X.nbytes
        oracle.assert_same(results["out001"], tf.tanh(X + 1).numpy())


def test_requests_are_joined_and_padded_in_pinned_memory():
    async def send():
        parameters = BatchingParameters(max_batch_size=5, batch_timeout_micros=60_000_000)
        scheduler = SignatureScheduler(signature, pool, parameters=parameters)
        return await asyncio.gather(*(scheduler.run(RANKER.rows(rows)) for rows in requests))

    requests, pool = [slice(2), slice(7, 10)], WorkerPool(1)
    with stand_in(), patch.object(batches, "USUAL_ROWS", (6,)):
        signature = RANKER.load()
        signature.placement.start_serving()
        with patch.object(parts.Parts, "__array__", side_effect=AssertionError) as joins:
            results = asyncio.run(send())
    pool.close()
    for rows, result in zip(requests, results, strict=True):
        RANKER.check(result, rows)
    assert (signature.placement.gpu_calls, joins.call_count) == (1, 0)


@pytest.mark.parametrize(
    ("function", "has_work"),
    [(tf.tanh, False), (lambda x: tf.tanh(tf.strings.to_number(tf.as_string(x))), True)],
)
def test_work_on_the_host_is_noticed(function, has_work):
    with stand_in():
        assert load(function).placement.has_host_work == has_work


def test_zeros_for_bad_ids_need_no_help_from_the_cpu():
    table, ids = oracle.floats(5, 3), np.float32([[0, -1], [5, 4]])
    with stand_in():
        signature = load(lambda x: tf.gather(table, tf.cast(x, tf.int32)), zeros_for_bad_ids=True)
        assert signature(ids)["out000"].tolist() == [[[*table[0]], [0] * 3], [[0] * 3, [*table[4]]]]
    assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (1, {})


@pytest.mark.parametrize("serves", [False, True], ids=["library", "server"])
def test_a_batch_that_padding_takes_past_max_tensor_bytes_is_split(serves):
    def function(x):
        return tf.reduce_max(tf.tanh(tf.tile(x, (1, 10))), 1)

    with stand_in(), patch.object(batches, "USUAL_ROWS", (1, 4)):
        signature = load(function)
        placement, batch = signature.placement, X[:17]
        if serves:
            placement.start_serving()
        with patch.object(limits, "max_tensor_bytes", 10 * batch.nbytes):
            for _ in range(3):
                calls = placement.gpu_calls
                (got,) = signature(batch).values()
                np.testing.assert_allclose(got, function(batch), 1e-5)
                assert placement.gpu_calls > calls
                PREPARER.wait()
    assert placement.fallbacks.keys() <= {"memory", "preparing"}


def test_pieces_are_not_joined_past_max_tensor_bytes():
    with stand_in(), patch.object(batches, "USUAL_ROWS", (1, 4)):
        signature = load(lambda x: tf.tanh(tf.tile(x, (1, 10))))
        signature.placement.start_serving()
        with (
            patch.object(limits, "max_tensor_bytes", 5 * X.nbytes),
            pytest.raises(InvalidInput, match=r"\[24, .*max_tensor_bytes"),
        ):
            signature(X)
