"""Native code never sees a call in which some tensor is empty, or too large."""

import tracemalloc

import numpy as np
import psutil
import pytest
import tensorflow as tf

from engine import InvalidInput, limits
from engine.backends.cpu.session import Session
from tests.support import oracle
from tests.support.oracle import engine_signature, floats, program, trace

FILTER = floats(3, 3, 16, 16)


def decoded(pooled):
    sizes = tf.shape(pooled) * [1, 2, 2, 1]
    return tf.nn.conv2d_transpose(pooled, floats(2, 2, 16, 16), sizes, 2)


# Each takes [batch, steps].
SHRINKING = {
    "any difference": lambda x: tf.reduce_any(tf.not_equal(x[:, 1:], x[:, :-1]), 1),
    "all rising": lambda x: tf.reduce_all(x[:, 2:] > x[:, :-2], 1),
    "mean of the rest": lambda x: tf.reduce_mean(x[:, 1:], 1),
    "largest of the middle": lambda x: tf.reduce_max(x[:, 1:-1] + 1, 1),
    "product of a half": lambda x: tf.reduce_prod(x[:, : tf.shape(x)[1] // 2] * 2, 1),
    "every third, backwards": lambda x: tf.reduce_min(x[:, -3::-3] * 2, 1),
    "other rows": lambda x: tf.reduce_mean(x[1:] * 2, 0),
    "slice": lambda x: tf.reduce_max(tf.slice(x * 2, [0, 1], [-1, -1]), 1),
    "split": lambda x: tf.reduce_mean(tf.split(x * 2, [1, -1], 1)[1], 1),
    "range": lambda x: tf.reduce_max(tf.range(tf.shape(x)[1] - 1)),
    "tile": lambda x: tf.reduce_mean(tf.tile(x, [1, tf.shape(x)[1] - 1]), 1),
    "fill": lambda x: tf.reduce_min(tf.fill(tf.shape(x) - 1, 2.0)),
    "product of nothing": lambda x: tf.matmul(x[:, 1:], x[:, 1:], transpose_b=True),
    "softmax": lambda x: tf.reduce_sum(tf.nn.softmax(x[:, 1:]), 1),
    "cut by a value": lambda x: tf.reduce_max(x[:, : tf.argmax(x[0])] * 2, 1),
    "top k by a value": lambda x: tf.reduce_min(
        tf.math.top_k(x, tf.argmax(x[0], output_type=tf.int32))[0], 1
    ),
}


def answers(function, sample, declared):
    traced = trace(program(function, sample))
    signature = engine_signature(traced, "cpu", lambda _: declared)

    def both(x):
        traced.feeds = dict.fromkeys(traced.feeds, x)
        try:
            want = oracle.tensorflow_answer(traced)[0]
        except oracle.REFUSALS:
            with pytest.raises(InvalidInput):
                signature({"in000": x})
        else:
            oracle.assert_same(signature({"in000": x})["out000"], want, 1e-4, str(x.shape))
        assert "error" not in signature.placement.cpu_fallbacks

    return signature, both


@pytest.mark.parametrize("name", SHRINKING)
def test_tensors_that_become_empty(name, any_kernels):
    signature, compare = answers(SHRINKING[name], floats(2, 5), [None, None])
    compare(np.sort(floats(2, 5)))
    assert not signature.placement.cpu_fallbacks
    for shape in [(1, 1), (2, 1), (1, 2), (2, 3)]:
        compare(-np.sort(floats(*shape)))
    assert signature.placement.cpu_fallbacks.keys() == {"empty"}


@pytest.mark.parametrize("pool", [tf.nn.max_pool2d, tf.nn.avg_pool2d])
@pytest.mark.parametrize("after", [tf.identity, decoded])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_images_that_are_smaller_than_a_window(pool, after, padding, any_kernels):
    def network(x):
        return after(pool(tf.nn.conv2d(x, FILTER, 1, padding), 3, 2, "VALID"))

    signature = engine_signature(
        trace(program(network, floats(1, 8, 8, 16))), "cpu", lambda _: [None, None, None, 16]
    )
    for height, width in [(1, 1), (2, 2), (2, 9), (9, 2), (3, 3), (4, 4), (9, 9)]:
        if min(height, width) >= (3 if padding == "SAME" else 5):
            want = network(x := floats(1, height, width, 16)).numpy()
            oracle.assert_same(signature({"in000": x})["out000"], want, 1e-4)
            continue
        try:  # TensorFlow's own pool may divide by zero here
            assert not signature({"in000": floats(1, height, width, 16)})["out000"].size
        except InvalidInput:
            continue
    assert signature.placement.cpu_fallbacks.keys() <= {"empty"}


def column_and_row(combine):
    return lambda x: tf.reduce_sum(combine(tf.reshape(x, [-1, 1]), tf.reshape(x, [1, -1])))


def attention(x):
    steps = x[:, None, :, None]
    weights = tf.nn.softmax(tf.matmul(steps, steps, transpose_b=True))
    return weights @ steps, weights


# From [1, 3000], each makes 30 MB or more.
GROWING = {
    "broadcast": column_and_row(tf.subtract),
    "comparison": column_and_row(lambda a, b: tf.cast(a < b, tf.float32)),
    "outer product": column_and_row(tf.matmul),
    "where": column_and_row(lambda a, b: tf.where(a > 0, a, b)),
    "sum of unlike shapes": column_and_row(lambda a, b: tf.raw_ops.AddN(inputs=[a, b])),
    "bias of another size": column_and_row(lambda a, b: tf.nn.bias_add(a, b[0])),
    "select of unlike shapes": column_and_row(
        lambda a, b: tf.raw_ops.Select(condition=True, x=a, y=b)
    ),
    "broadcast to another shape": column_and_row(lambda a, b: tf.broadcast_to(a, tf.shape(b))),
    "embedding": lambda x: tf.gather(floats(3, 4000), tf.cast(x > 0, tf.int32)),
    "one-hot": lambda x: tf.one_hot(tf.cast(x, tf.int32), 4000),
    "tile": lambda x: tf.tile(x, [tf.size(x), 1]),
    "fill": lambda x: tf.fill([tf.size(x), tf.size(x)], x[0, 0]),
    "pad": lambda x: tf.pad(x, [[0, tf.size(x)], [0, 0]]),
    "diagonal": tf.linalg.diag,
    "dense layer": lambda x: tf.reduce_max(x[..., None] @ floats(1, 4000)),
    "convolution": lambda x: tf.nn.conv2d(x[..., None, None], floats(1, 1, 1, 4000), 1, "SAME"),
    "resize": lambda x: tf.image.resize(x[..., None, None], [tf.size(x), tf.size(x)]),
    "attention": attention,
}


@pytest.mark.parametrize("name", GROWING)
def test_tensors_past_the_limit(name, any_kernels, monkeypatch):
    signature = engine_signature(
        trace(program(GROWING[name], floats(1, 1))), "cpu", lambda _: [1, None]
    )
    signature({"in000": floats(1, 1)})
    monkeypatch.setattr(limits, "max_tensor_bytes", 1 << 20)
    monkeypatch.setattr(Session, "run", lambda *_: pytest.fail("The region ran"))
    tracemalloc.start()
    try:
        with pytest.raises(
            InvalidInput, match=None if " of " in name or "another" in name else "max_"
        ):
            signature({"in000": floats(1, 3000)})
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_a_session_gives_its_working_memory_back(monkeypatch):
    releases = []
    monkeypatch.setattr("engine.system.memory.release_when_quiet", releases.append)
    spread = column_and_row(lambda a, b: tf.abs(a - b))
    signature = engine_signature(trace(program(spread, floats(1, 1))), "cpu", lambda _: [1, None])
    signature({"in000": floats(1, 6000)})
    held = psutil.Process().memory_info().rss
    for release in releases:
        release()
    assert held - psutil.Process().memory_info().rss > 6000 * 6000 * 4 * 0.9
