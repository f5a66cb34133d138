"""Where ONNX Runtime's kernels differ from TensorFlow's, and the patterns that it fuses."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import engine
from engine.backends.cpu import backend, sharing
from tests.support.oracle import assert_same, check, engine_signature, floats, ints, program, trace

ODD = np.float32([[np.nan, 1, -1, np.inf], [-np.inf, -0.0, 1e-30, 3e38], [-90, 90, -1e4, 1e4]])
HUGE = np.int64([[2**62 + 1, 2**62, -(2**63)], [2**53 + 1, 2**53, -(2**40)]])
TABLE = floats(5, 3)


def named(**functions):
    return [pytest.param(function, id=name) for name, function in functions.items()]


@pytest.mark.parametrize(
    "function",
    named(
        relu=tf.nn.relu,
        relu6=tf.nn.relu6,
        leaky_relu=tf.nn.leaky_relu,
        elu=tf.nn.elu,
        sigmoid=tf.sigmoid,
        tanh=tf.tanh,
        erf=tf.math.erf,
        exp=tf.exp,
        log=tf.math.log,
        softplus=tf.nn.softplus,
        softmax=tf.nn.softmax,
        log_softmax=tf.nn.log_softmax,
        maximum=lambda x: tf.maximum(x, 0.5),
        minimum=lambda x: tf.minimum(0.5, x),
        largest=lambda x: tf.reduce_max(x, 1),
        smallest=lambda x: tf.reduce_min(x, 0),
        mean=lambda x: tf.reduce_mean(x, 1),
        where=lambda x: tf.where(x > 0, x, 0.0),
        divide_no_nan=lambda x: tf.math.divide_no_nan(1.0, x),
        relu_after_product=lambda x: tf.nn.relu(x[:1] @ floats(4, 4)),
    ),
)
def test_values_that_are_not_finite(function):
    check(program(function, ODD, falls_back=True))


@pytest.mark.parametrize(
    "function",
    named(
        largest=lambda x: tf.reduce_max(x, 1),
        smallest=lambda x: tf.reduce_min(x, 1),
        total=lambda x: tf.reduce_sum(x, 1),
        mean=lambda x: tf.reduce_mean(x, 1),
        product=lambda x: tf.reduce_prod(x, 1),
        position=lambda x: tf.argmax(x, 1),
        maximum=lambda x: tf.maximum(x, x[:, ::-1]),
        minimum=lambda x: tf.minimum(x, 2**31),
        clip=lambda x: tf.clip_by_value(x, -(2**33), 2**62),
        sign=tf.sign,
        square=tf.square,
        floor_division=lambda x: x // 7,
        remainder=lambda x: x % -7,
        narrowed=lambda x: tf.cast(x, tf.int32),
    ),
)
def test_integers_beyond_float_precision(function):
    check(program(function, HUGE, falls_back=True))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        pytest.param(lambda x: tf.gather(TABLE, x), np.int32([-1]), id="negative index"),
        pytest.param(lambda x: tf.gather(TABLE, x), np.int64([5]), id="index past the end"),
        pytest.param(lambda x: 7 // x, np.int32([1, 0]), id="division by zero"),
        pytest.param(lambda x: 7 % x, np.int64([0]), id="remainder of zero"),
        pytest.param(lambda x: tf.slice(x, [2], [4]), floats(5), id="slice past the end"),
    ],
)
def test_what_tensorflow_refuses_is_refused(function, x):
    check(program(function, x, fails=True))


@pytest.mark.parametrize("shape", [(2, 64), (2, 3, 64)])
@pytest.mark.parametrize("after_a_sum", [False, True])
def test_layer_norm_far_from_zero(shape, after_a_sum):
    def normalised(x):
        x = x + tf.sin(x) if after_a_sum else x
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, -1, keepdims=True), 0.0, 1.0, 1e-3)

    check(program(normalised, floats(*shape) + 1000, tolerance=1e-3))


@pytest.fixture
def onnx_ops(monkeypatch):
    """Runs a case, and returns the ONNX ops that it was lowered to. No fallback may be needed."""

    def run(case):
        lowered, serialise = set(), backend.serialise

        def recording(graph):
            model, weights = serialise(graph)
            lowered.update(n.op for n in graph.nodes if n.op.rpartition(".")[2].encode() in model)
            return model, weights

        check(case)
        traced = trace(case)
        monkeypatch.setattr(backend, "serialise", recording)
        signature = engine_signature(traced, "cpu", lambda shape: (None, *shape[1:]))
        signature(dict(zip(signature.inputs, traced.feeds.values(), strict=True)))
        assert not signature.placement.cpu_fallbacks
        assert [step.backend for step in signature.plan.steps] == ["cpu"]
        return lowered

    return run


QUERIES, KEYS, VALUES = floats(2, 3, 5, 4), floats(2, 3, 6, 4), floats(2, 3, 6, 7)
MASK = (ints(2, 1, 1, 6, low=0, high=2) * -1e9).astype("float32")


def scores(q, k):
    return tf.matmul(q, k, transpose_b=True)


def weights_also_returned(q, k, v, _):
    weights = tf.nn.softmax(scores(q, k))
    return weights @ v, weights


@pytest.mark.parametrize(
    ("function", "fused"),
    [
        (lambda q, k, v, m: tf.nn.softmax(scores(q, k)) @ v, True),
        (lambda q, k, v, m: tf.nn.softmax(scores(q, k) / 2 + m + 1e-9) @ v, True),
        (lambda q, k, v, m: tf.nn.softmax(q @ tf.transpose(k, [0, 1, 3, 2]) * 0.3) @ v, True),
        (lambda q, k, v, m: tf.nn.softmax(scores(q, k) + floats(3, 5, 6)) @ v, True),
        (lambda q, k, v, m: tf.nn.softmax(scores(q, k) * 0.0) @ v, False),
        (lambda q, k, v, m: tf.nn.softmax(scores(q, k) * floats(3, 1, 1)) @ v, False),
        (lambda q, k, v, m: tf.nn.softmax((scores(q, k) + m) * 0.5) @ v, False),
        (lambda q, k, v, m: tf.nn.softmax(scores(q, k[:, :1])) @ v[:, :1], False),
        (lambda q, k, v, m: tf.nn.softmax(scores(QUERIES[:1], k)) @ v, False),
        (lambda q, k, v, m: tf.nn.softmax(scores(q, k), axis=2) @ v, False),
        (weights_also_returned, False),
    ],
)
def test_attention(any_kernels, onnx_ops, function, fused):
    lowered = onnx_ops(program(function, QUERIES, KEYS, VALUES, MASK))
    assert any(op.endswith("Attention") for op in lowered) == fused


def embedding(bound=0, shift=5):
    return lambda ids: tf.gather(TABLE, tf.where(ids < bound, ids + shift, ids))


@pytest.mark.parametrize(
    ("function", "fused"),
    [(embedding(), True), (embedding(shift=4), False), (embedding(bound=-1), False)],
)
def test_ids_that_count_from_the_end(onnx_ops, function, fused):
    assert ("Where" not in onnx_ops(program(function, np.int32([[0, 4], [-2, -4]])))) == fused


@pytest.mark.parametrize("bad", [-6, 5])
def test_ids_beyond_either_end_are_refused(bad):
    check(program(embedding(), np.int64([0, bad]), fails=True))


@pytest.mark.parametrize("last", [2, -1])
def test_a_split_into_many_parts_stays_in_its_region(last):
    def features(x):
        return tf.concat(tf.split(tf.tanh(x), [1] * 39 + [last], axis=1)[::-1], axis=1)

    check(case := program(features, floats(3, 41)))
    signature = engine_signature(trace(case), "cpu", lambda shape: [None, *shape[1:]])
    assert [step.backend for step in signature.plan.steps] == ["cpu"]
    assert signature.unbatchable_reason is None


@pytest.mark.parametrize("threads", [2, 4])
def test_callers_that_share_a_pool_get_their_own_answers_and_errors(tmp_path, monkeypatch, threads):
    @tf.function(input_signature=[tf.TensorSpec([None, 64, 64], tf.int32)])
    def convolved(ids):
        return tf.nn.conv2d(tf.gather(TABLE, ids), floats(5, 5, 3, 32), 1, "SAME")

    tf.saved_model.save(tf.Module(), str(tmp_path), convolved)
    model = engine.load(tmp_path, engine.Options(device="cpu", threads=threads))
    on_the_pool, queue = [], sharing.SimpleQueue
    monkeypatch.setattr(sharing, "SimpleQueue", lambda: on_the_pool.append(1) or queue())
    sent = [ints(1, 64, 64, low=0, high=5 if seed % 7 else 6, seed=seed) for seed in range(200)]

    def call(ids):
        try:
            return model.predict({"ids": ids})["output_0"]
        except engine.InvalidInput:
            return None

    with ThreadPoolExecutor(8) as callers:
        for ids, got in zip(sent, callers.map(call, sent), strict=True):
            if ids.max() < len(TABLE):
                assert_same(got, convolved(ids).numpy(), 1e-4)
            else:
                assert got is None
    assert on_the_pool
