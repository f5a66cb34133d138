"""Strides move up only past what no other consumer needs whole."""

import pytest
import tensorflow as tf

from tests.support.oracle import check, engine_signature, floats, program, trace


def conv(x, size, stride=1, padding="SAME", seed=0, **options):
    return tf.nn.conv2d(x, floats(size, size, 4, 4, seed=seed) / 4, stride, padding, **options)


def block(x, size=3, padding="SAME"):
    return tf.nn.relu(conv(tf.nn.relu(conv(x, size, 1, padding) + floats(4)), 1) + x)


def two_consumers(first, second):
    return lambda x: (first(shared := block(x)), second(shared))


def halved(x):
    return conv(x, 1, 2, "VALID", seed=1)


def pooled(x):
    return tf.nn.max_pool2d(x, 1, 2, "VALID")


@pytest.mark.parametrize("size", [(8, 8), (9, 7), (1, 2)])
@pytest.mark.parametrize(
    ("function", "moves"),
    [
        pytest.param(lambda x: halved(block(x)), True, id="residual block"),
        pytest.param(lambda x: halved(block(x, 2)), True, id="even window"),
        pytest.param(lambda x: conv(block(x), 1, (3, 2)), True, id="unequal strides"),
        pytest.param(two_consumers(halved, pooled), True, id="two strided consumers"),
        pytest.param(
            lambda x: halved(block(x, 3, [[0, 0], [2, 0], [1, 1], [0, 0]])), True, id="explicit"
        ),
        pytest.param(
            lambda x: halved(tf.nn.depthwise_conv2d(x, floats(3, 3, 4, 1), [1] * 4, "SAME")),
            True,
            id="depthwise",
        ),
        pytest.param(two_consumers(halved, tf.identity), False, id="also returned"),
        pytest.param(two_consumers(halved, lambda x: conv(x, 1, 3)), False, id="strides differ"),
        pytest.param(lambda x: conv(block(x), 3, 2), False, id="a wider window"),
        pytest.param(
            lambda x: conv(block(x), 1, 2, [[0, 0], [1, 0], [1, 0], [0, 0]]), False, id="padded"
        ),
        pytest.param(lambda x: halved(conv(x, 3, dilations=2)), False, id="dilated"),
        pytest.param(lambda x: halved(conv(x, 3) * x[:, :1]), False, id="broadcast over space"),
    ],
)
def test_strides(function, moves, size):
    case = program(function, floats(2, *size, 4), tolerance=1e-4)
    check(case)
    plan = engine_signature(trace(case), "cpu", lambda shape: (None, *shape[1:])).plan
    first = next(n for step in plan.steps for n in step.nodes if "Conv" in n.op)
    if min(size) > 1:
        assert (max(first.attrs["sliding"].strides) > 1) == moves
