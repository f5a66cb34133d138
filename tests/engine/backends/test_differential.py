"""Seeded graphs that nobody tuned for, against TensorFlow: random ones, and near misses."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from engine import InvalidInput
from tests.support import oracle
from tests.support.oracle import VARIANTS, check, floats, program, rng_for

WIDTH = 8


def weights(rng, *shape):
    return rng.normal(0, 0.4, shape).astype(np.float32)


def along_steps(layer):
    return lambda r, x, _: layer(r, x[:, :, None])[:, :, 0]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def reduced(rng, x, _):
    reduce = pick(rng, tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min)
    return x - tf.tanh(reduce(x, pick(rng, [0], [1], [2], [1, 2], [0, 2]), keepdims=True))


def shortened(rng, x, _):
    return x[:, pick(rng, None, 1, -2) : pick(rng, None, -1, 2) : pick(rng, 1, 1, 2, -1)]


def attended(_, x, y):
    return tf.nn.softmax(tf.matmul(x, y, transpose_b=True) * 0.3) @ y


# Each takes a generator and two tensors of [batch, any steps, WIDTH], and gives another.
STEPS = [
    lambda r, x, _: pick(r, tf.tanh, tf.sigmoid, tf.nn.relu, tf.nn.gelu, tf.nn.silu, tf.nn.elu)(x),
    lambda r, x, _: pick(r, tf.add, tf.subtract, tf.multiply, tf.maximum)(x, weights(r, WIDTH)),
    lambda r, x, _: pick(r, tf.add, tf.subtract, tf.multiply)(weights(r), x),
    lambda r, x, _: x / (2 + np.abs(weights(r, WIDTH))),
    lambda r, x, _: x @ weights(r, WIDTH, WIDTH),
    lambda r, x, _: tf.einsum("bsi,oi->bso", x, weights(r, WIDTH, WIDTH)) + x,
    lambda r, x, y: pick(r, tf.add, tf.multiply, tf.minimum)(x, y[:, -1:]),
    lambda r, x, y: tf.concat([x, y], 1),
    lambda r, x, _: tf.concat(tf.split(x, 2, 2)[::-1], 2),
    lambda r, x, _: tf.pad(x, [[0, 0], r.integers(3, size=2), [0, 0]]),
    lambda r, x, _: tf.reshape(tf.transpose(x, [0, 2, 1]), tf.shape(x)),
    lambda r, x, _: tf.tile(x, [1, 2, 1]),
    lambda r, x, _: tf.cumsum(x, pick(r, 1, 2), reverse=pick(r, False, True)),
    lambda r, x, _: tf.nn.softmax(x, pick(r, 1, 2)),
    along_steps(
        lambda r, x: tf.nn.conv2d(x, weights(r, 2, 1, WIDTH, WIDTH), pick(r, 1, 2), "SAME")
    ),
    along_steps(
        lambda r, x: tf.nn.depthwise_conv2d(x, weights(r, 3, 1, WIDTH, 1), [1] * 4, "SAME")
    ),
    along_steps(lambda r, x: pick(r, tf.nn.max_pool, tf.nn.avg_pool)(x, [2, 1], [2, 1], "SAME")),
    reduced,
    shortened,
    shortened,
    attended,
]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed, any_kernels):
    def build(x):
        rng, made = rng_for("graph", seed), [x]
        x.set_shape([None, None, WIDTH])
        for _ in range(rng.integers(3, 9)):
            made.append(pick(rng, *STEPS)(rng, made[-1], pick(rng, *made)))
        return made[-1], tf.reduce_mean(pick(rng, *made), 1)

    traced = oracle.trace(program(build, floats(2, 5, WIDTH)))
    signature = oracle.engine_signature(traced, "cpu", lambda _: [None, None, WIDTH])
    for shape in [(2, 5), (1, 1), (3, 2), (0, 3), (1, 9)]:
        x = floats(*shape, WIDTH)
        traced.feeds = dict.fromkeys(traced.feeds, x)
        try:
            wanted = oracle.tensorflow_answer(traced)
        except oracle.REFUSALS:
            with pytest.raises(InvalidInput):
                signature({"in000": x})
            continue
        for got, want in zip(signature({"in000": x}).values(), wanted, strict=True):
            oracle.assert_same(got, want, 1e-4, str(shape))
    assert "error" not in signature.placement.cpu_fallbacks


class Choices:
    """Gives the first of each choice, which spells a pattern, but for the one that is numbered."""

    def __init__(self, changed):
        self.changed, self.offered = changed, 0

    def __call__(self, usual, *others):
        number, self.offered = self.changed - self.offered, self.offered + len(others)
        return others[number] if 0 <= number < len(others) else usual


def swapped(operation):
    return lambda a, b: operation(b, a)


def layer_norm(c, x):
    def mean(v):
        reduce = c(tf.reduce_mean, tf.reduce_sum)
        return reduce(v, c(-1, -2, [-2, -1]), keepdims=c(True, False))

    centred = c(tf.subtract, swapped(tf.subtract), tf.add)(x, mean(c(x, tf.abs(x))))
    variance = mean(c(centred, x) ** c(2.0, 4.0)) + c(1e-3, 1.0, np.abs(floats(WIDTH)))
    scale = c(
        lambda v: v / tf.sqrt(variance),
        lambda v: v * tf.math.rsqrt(variance),
        lambda v: v * tf.sqrt(variance),
        lambda v: v / tf.math.rsqrt(variance),
        lambda v: v / variance,
        lambda v: v / (tf.sqrt(variance) + 0.1),
    )
    gain = c(floats(WIDTH), floats(WIDTH, 1), floats(2, 1, 1, 1, 1), 0.0)
    return c(tf.add, swapped(tf.subtract))(scale(c(centred, x)) * gain, c(floats(WIDTH), x))


def gelu(c, x):
    curve = c(tf.math.erf, tf.math.erfc, tf.tanh)(c(x, -x) / c(2**0.5, 1.4, 2.0))
    return c(0.5, 0.51) * c(x, x * x) * c(tf.add, tf.subtract)(c(1.0, 1.01), curve)


def tanh_gelu(c, x):
    cubic = x + c(0.044715, 0.05) * tf.pow(c(x, x + 1), c(3.0, 2.0))
    return c(0.5, 1.0) * x * (c(1.0, 0.0) + c(tf.tanh, tf.sigmoid)(c(0.7978845608, 0.8) * cubic))


def swish(c, x):
    y = x @ floats(WIDTH, WIDTH)
    return c(y, x, y[..., :1]) * c(tf.sigmoid, tf.tanh)(c(y, y * 1.702, -y))


def hard_swish(c, x):
    y = x @ floats(WIDTH, WIDTH)
    shifted = c(tf.add, tf.subtract, swapped(tf.subtract))(y, c(3.0, 2.0, floats(WIDTH)))
    return c(y, x) * (c(tf.nn.relu6, tf.nn.relu)(shifted) / c(6.0, 5.0, np.float32([6] * 7 + [5])))


def attention(c, x):
    keys, values = tf.sin(x), c(tf.cos(x), tf.cos(x[:1]), tf.cos(x[:, :1]))
    scores = tf.matmul(x, keys, transpose_a=c(False, True), transpose_b=c(True, False))
    scores = c(tf.multiply, tf.divide)(scores, c(0.3, -0.3, floats(WIDTH)))
    bias = c(floats(WIDTH), floats(WIDTH, 1), floats(WIDTH, WIDTH), x)
    scores = c(tf.add, swapped(tf.add), tf.subtract)(scores, bias)
    shares = c(tf.nn.softmax, tf.nn.log_softmax)(scores, c(-1, -2, 1))
    return tf.matmul(shares, values, transpose_a=c(False, True), transpose_b=c(False, True))


def convolution(c, x):
    source = c(tf.nn.relu, tf.identity)(x)
    pads = [[0, 0], c([1, 1], [0, 2], [3, 3]), [1, 1], [0, 0]]
    padded = tf.pad(source, pads, c("CONSTANT", "REFLECT"), c(0, 1))
    layer = c(
        lambda v, *a: tf.nn.conv2d(v, floats(3, 3, WIDTH, WIDTH), *a),
        lambda v, *a: tf.nn.max_pool2d(v, 3, *a),
        lambda v, *a: tf.nn.avg_pool2d(v, 3, *a),
    )
    y = layer(padded, 1, c("VALID", "SAME"))
    scaled = c(tf.multiply, tf.divide)(y, c(floats(WIDTH), floats(2, 1, 1, 1), 0.0))
    return tf.nn.relu(c(tf.add, tf.subtract, swapped(tf.subtract))(scaled, c(floats(WIDTH), y)))


def unrolled_by_a_loop(step, states):
    class Cell(keras.layers.Layer):
        state_size = [WIDTH] * states

        def call(self, x, held):
            new = step(x, *held)
            return new[0], new

    return lambda x: keras.layers.RNN(Cell(), return_sequences=True)(x[:, 0])


def gates(x, h, count):
    whole = x @ floats(WIDTH, count * WIDTH) + h @ floats(WIDTH, count * WIDTH, seed=1) * 0.2
    return tf.split(whole, count, 1)


def gru(c, x):
    squash, mix = c(tf.sigmoid, tf.tanh), c(tf.add, tf.subtract)
    has_reset, one, is_swapped = c(True, False), c(1.0, 0.9), c(False, True)

    def step(x, h):
        update, reset = gates(x, h, 2)
        update = tf.sigmoid(update)
        inner = (squash(reset) * h if has_reset else h) @ floats(WIDTH, WIDTH) * 0.2
        new = tf.tanh(x @ floats(WIDTH, WIDTH, seed=2) + inner)
        kept, taken = (new, h) if is_swapped else (h, new)
        return [mix(update * kept, (one - update) * taken)]

    return unrolled_by_a_loop(step, 1)(x)


def lstm(c, x):
    squash, mix, shown = c(tf.sigmoid, tf.tanh), c(tf.add, tf.subtract), c(tf.tanh, tf.sin)
    is_coupled, peeps, shows_old = c(False, True), c(False, True), c(False, True)

    def step(x, h, memory):
        admit, keep, offer, emit = gates(x, h, 4)
        keep = squash(keep + memory if peeps else keep)
        admit = 1 - keep if is_coupled else tf.sigmoid(admit)
        new = mix(keep * memory, admit * tf.tanh(offer))
        return [tf.sigmoid(emit) * shown(memory if shows_old else new), new]

    return unrolled_by_a_loop(step, 2)(x)


def variations(pattern):
    with tf.Graph().as_default():
        pattern(choices := Choices(-1), tf.zeros([2, WIDTH, WIDTH, WIDTH]))
    return [
        pytest.param(pattern, n, id=f"{pattern.__name__} {n}") for n in range(-1, choices.offered)
    ]


PATTERNS = [layer_norm, gelu, tanh_gelu, swish, hard_swish, attention, convolution, gru, lstm]


@pytest.mark.parametrize(("pattern", "changed"), [v for p in PATTERNS for v in variations(p)])
def test_each_fusions_pattern_with_one_change(pattern, changed, any_kernels):
    def build(x):
        x.set_shape([None, WIDTH, WIDTH, WIDTH])
        return pattern(Choices(changed), x)

    x = floats(WIDTH if pattern is layer_norm else 2, WIDTH, WIDTH, WIDTH)
    shares_values = (pattern, changed) == (attention, 0)  # the fused kernel does not broadcast
    check(program(build, x, tolerance=2e-4, falls_back=shares_values), VARIANTS[1:3])
