"""Each rewrite and each near miss: TensorFlow's answer, and the ops that are left."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from engine.ops.registry import find_op
from tests.support.oracle import check, engine_signature, floats, program, trace

ROWS, IMAGE = floats(2, 3, 8), floats(2, 9, 8, 4)
GAMMA, BETA = floats(8, seed=1), floats(8, seed=2)


def ops_left(case):
    signature = engine_signature(trace(case), "cpu", lambda shape: (None, *shape[1:]))
    return Counter(node.op for step in signature.plan.steps for node in step.nodes)


def rewrite(name, function, *inputs, **counts):
    return pytest.param(program(function, *inputs, tolerance=1e-4), counts, id=name)


def conv(x, size, stride=1, padding="SAME", seed=0):
    return tf.nn.conv2d(x, floats(size, size, 4, 4, seed=seed) / 4, stride, padding)


def batch_norm(x, channels=4):
    statistics = [floats(channels, low=0.5, seed=seed) for seed in range(4)]
    return tf.compat.v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0]


def normalised(x, mean_axis=-1, variance_axis=-1):
    centred = x - tf.reduce_mean(x, mean_axis, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), variance_axis, keepdims=True)
    return centred / tf.sqrt(variance + 1e-3) * GAMMA + BETA


def keras_layer_norm(x):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, -1, keepdims=True), BETA, GAMMA, 1e-3)


def padded(x, pads=((0, 0), (1, 2), (0, 1), (0, 0))):
    return tf.pad(x, pads)


def used_twice(x):
    convolved = conv(x, 3)
    return convolved, batch_norm(convolved)


REWRITES = [
    rewrite("batch norm", lambda x: batch_norm(conv(x, 3)), IMAGE, Mul=0, Add=1),
    rewrite(
        "batch norm after depthwise",
        lambda x: batch_norm(tf.nn.depthwise_conv2d(x, floats(3, 3, 4, 2), [1] * 4, "SAME"), 8),
        IMAGE,
        Mul=0,
    ),
    rewrite("batch norm of a shared result", used_twice, IMAGE, Mul=1, Convolution=1),
    rewrite("batch norm after relu", lambda x: batch_norm(tf.nn.relu(conv(x, 3))), IMAGE, Mul=1),
    rewrite("a scale for each pixel", lambda x: conv(x, 3) * floats(8, 1), IMAGE, Mul=1),
    rewrite("an infinite scale", lambda x: conv(x, 3) * np.inf, IMAGE, Mul=1),
    rewrite(
        "a scale after transposed weights",
        lambda x: tf.matmul(x, floats(8, 8), transpose_b=True) * GAMMA,
        ROWS[0],
        Mul=0,
    ),
    rewrite("padding", lambda x: conv(padded(x), 3, 2, "VALID"), IMAGE, Pad=0),
    rewrite("padding before SAME", lambda x: conv(padded(x), 3, 2), IMAGE, Pad=1),
    rewrite(
        "padding before a pool of relu",
        lambda x: tf.nn.max_pool2d(padded(tf.nn.relu(x)), 3, 2, "VALID"),
        IMAGE,
        Pad=0,
    ),
    rewrite(
        "padding before a pool of negatives",
        lambda x: tf.nn.max_pool2d(padded(x), 3, 2, "VALID"),
        IMAGE - 3,
        Pad=1,
    ),
    rewrite("einsum", lambda x: tf.einsum("abc,cde->abde", x, floats(8, 2, 4)), ROWS, Einsum=0),
    rewrite("einsum of two inputs", lambda x: tf.einsum("bhxd,bhyd->byhx", x, x), IMAGE, Einsum=0),
    rewrite("einsum that sums alone", lambda x: tf.einsum("abc,cd->ad", x, floats(8, 2)), ROWS),
    rewrite("gelu", tf.nn.gelu, ROWS, Gelu=1),
    rewrite("gelu by tanh", lambda x: tf.nn.gelu(x, approximate=True), ROWS, Gelu=1),
    rewrite("gelu by erf", lambda x: x * (tf.math.erf(x / 2**0.5) + 1) * 0.5, ROWS, Gelu=1),
    rewrite("not gelu: slope", lambda x: x * (tf.math.erf(x / 1.4) + 1) * 0.5, ROWS, Gelu=0),
    rewrite("not gelu: sign", lambda x: x * tf.math.erfc(x / 2**0.5) * 0.5, ROWS, Gelu=0),
    rewrite(
        "not gelu: two inputs",
        lambda x, y: y * (tf.math.erf(x / 2**0.5) + 1) * 0.5,
        ROWS,
        -ROWS,
        Gelu=0,
    ),
    rewrite("layer norm", normalised, ROWS, LayerNorm=1, Reduce=0, Mul=0),
    rewrite("layer norm by moments", keras_layer_norm, ROWS, LayerNorm=1, Reduce=0),
    rewrite("not layer norm: axis", lambda x: normalised(x, 1, 1), ROWS, LayerNorm=0),
    rewrite("not layer norm: two axes", lambda x: normalised(x, 1, 2), ROWS, LayerNorm=0),
    rewrite("neutral operands", lambda x: tf.sin(x * 1.0 + 0.0), ROWS, Mul=0, Add=0),
    rewrite("a zero that broadcasts", lambda x: x[:, :1] + np.zeros((3, 8), "f"), ROWS, Add=1),
    rewrite("duplicates", lambda x: tf.sin(x) - tf.sin(x), ROWS, Sin=1),
]


@pytest.mark.parametrize(("case", "counts"), REWRITES)
def test_rewrite(case, counts):
    check(case)
    left = ops_left(case)
    assert all(map(find_op, counts))
    assert {op: left[op] for op in counts} == counts
