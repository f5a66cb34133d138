"""Recurrent layers become one kernel and answer as TensorFlow does; near misses stay loops."""

from functools import cache

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from keras import layers

import engine
from tests.support import oracle
from tests.support.loop_checks import assert_agrees, call, dynamic_batch, ops_of, planned
from tests.support.oracle import floats, program, replace_kernel

# Keras says so of any mask that is passed as an argument.
pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
UNITS = 4
X = floats(5, 6, 3)
# No padding; padded left; padded right; holes; nothing but padding.
MASK = np.array(
    [[c == "x" for c in row] for row in ["xxxxxx", "..xxxx", "xx....", ".x.x.x", "......"]]
)


def dynamic_time(shape):
    return (None, None, *shape[2:]) if shape[1] == X.shape[1] else dynamic_batch(shape)


def traced_layer(make, masked=False, states=0):
    inputs = [keras.Input((None, 3))] + [keras.Input((None,), dtype="bool")] * masked
    initial = [keras.Input((UNITS,)) for _ in range(states)]
    outputs = make()(inputs[0], mask=inputs[1] if masked else None, initial_state=initial or None)
    model = keras.Model(inputs + initial, outputs)
    weights = [floats(*w.shape, low=-0.7, high=0.7, seed=i) for i, w in enumerate(model.weights)]
    values = [X] + [MASK] * masked + [floats(len(X), UNITS, seed=i) for i in range(states)]

    def build(*tensors):
        for tensor, declared in zip(tensors, model.inputs, strict=True):
            tensor.set_shape(declared.shape)
        others = [tf.constant(v) for v in seeds]
        return model.stateless_call(list(map(tf.constant, weights)), others, list(tensors))[0]

    seeds = [variable.numpy() for variable in model.non_trainable_variables]
    return oracle.trace(program(build, *values))


def layer(kind, both_ways=False, masked=False, states=0, **options):
    def make():
        made = kind(UNITS, **options)
        return layers.Bidirectional(made) if both_ways else made

    flags = [
        name
        for name, on in (("both ways", both_ways), ("masked", masked), ("states", states))
        if on
    ]
    name = " ".join([kind.__name__, *flags, *(f"{key}={value}" for key, value in options.items())])
    return pytest.param(make, masked, states, id=name)


EVERYTHING = {"return_sequences": True, "return_state": True}
LAYERS = [
    layer(layers.LSTM),
    layer(layers.LSTM, masked=True, states=2, **EVERYTHING),
    layer(layers.LSTM, masked=True, both_ways=True, return_sequences=True),
    layer(layers.LSTM, masked=True, go_backwards=True, use_bias=False),
    layer(layers.LSTM, masked=True, zero_output_for_mask=True, dropout=0.5),
    layer(layers.LSTM, activation="relu", recurrent_activation="hard_sigmoid", **EVERYTHING),
    layer(layers.LSTM, activation=None, recurrent_activation="softsign"),
    layer(layers.GRU, masked=True, states=1, **EVERYTHING),
    layer(layers.GRU, masked=True, both_ways=True, reset_after=False),
    layer(layers.GRU, use_bias=False, activation="relu", recurrent_activation="hard_sigmoid"),
    layer(layers.GRU, reset_after=False, activation=None, recurrent_activation="softsign"),
    layer(layers.SimpleRNN, masked=True, states=1, **EVERYTHING),
    layer(layers.SimpleRNN, go_backwards=True, activation="relu", return_sequences=True),
    layer(layers.SimpleRNN, activation=None, use_bias=False),
]


@pytest.fixture
def no_fallback(monkeypatch):
    """From when it is called, the answers can come from ONNX Runtime alone."""

    def refuse(*_, **__):
        raise AssertionError("the reference kernel ran")

    return lambda: replace_kernel(monkeypatch, "Recurrent", refuse)


@pytest.mark.parametrize(("make", "masked", "states"), LAYERS)
def test_a_keras_layer_is_one_region(make, masked, states, no_fallback, any_kernels):
    traced = traced_layer(make, masked, states)
    values = list(traced.feeds.values())
    reference = planned(traced, dynamic_time, "reference")
    assert "Recurrent" in ops_of(reference)
    assert_agrees(reference, traced, values)
    no_fallback()
    for declare in (dynamic_time, dynamic_batch):
        signature = planned(traced, declare)
        assert [step.backend for step in signature.plan.steps] == ["cpu"]
        assert_agrees(signature, traced, values)
    assert signature.unbatchable_reason is None


@cache
def masked_layer(kind, zeros):
    def make():
        return kind(UNITS, zero_output_for_mask=zeros, **EVERYTHING)

    traced = traced_layer(make, True, 2 if kind is layers.LSTM else 1)
    return traced, planned(traced, dynamic_time)


KINDS = [(layers.LSTM, False), (layers.GRU, True), (layers.SimpleRNN, False)]


@given(st.sampled_from(KINDS), arrays(bool, st.tuples(st.integers(1, 5), st.integers(1, 7))))
def test_any_mask(kind, mask):
    traced, signature = masked_layer(*kind)
    states = [floats(len(mask), UNITS, seed=i) for i in range(len(traced.feeds) - 2)]
    assert_agrees(signature, traced, [floats(*mask.shape, 3), mask, *states])


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind[0].__name__)
def test_unusual_requests(kind):
    traced, signature = masked_layer(*kind)
    states = [floats(len(X), UNITS, seed=i) for i in range(len(traced.feeds) - 2)]
    spoilt = X.copy()
    spoilt[0, 2, 0] = spoilt[1, 0, 0] = np.nan  # the second is masked
    assert_agrees(signature, traced, [spoilt, MASK, *states])
    assert_agrees(signature, traced, [X * 1e4, MASK, *states])
    assert_agrees(signature, traced, [X, MASK, *(state[:1] for state in states)])  # broadcast
    assert_agrees(signature, traced, [X[:0], MASK[:0], *(state[:0] for state in states)])
    for rejected in (
        [X[:, :0], MASK[:, :0], *states],
        [X, MASK[:, :3], *states],
        [X, MASK[:2], *states],
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            assert_agrees(lambda _: {}, traced, rejected)
        with pytest.raises(engine.InvalidInput):
            call(signature, rejected)


def test_an_exported_model(tmp_path):
    keras.utils.set_random_seed(0)
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    steps = layers.Embedding(9, 3, mask_zero=True)(tokens)
    model = keras.Model(
        tokens,
        layers.GRU(2, dropout=0.5, recurrent_dropout=0.5)(
            layers.LSTM(UNITS, return_sequences=True)(steps)
        ),
    )
    model.export(tmp_path, verbose=False)
    signature = engine.load(tmp_path, engine.Options(device="cpu", threads=1)).signature()
    assert [step.backend for step in signature.plan.steps] == ["cpu"]
    assert signature.unbatchable_reason is None
    request = oracle.ints(*MASK.shape, low=1, high=9) * MASK
    oracle.assert_same(*signature({"tokens": request}).values(), model(request).numpy())


W, R = floats(3, 4 * UNITS) / 2, floats(UNITS, 4 * UNITS) / 2


def lstm(x, h, c, keep=lambda f, c: tf.sigmoid(f), admit=tf.sigmoid):
    """As TF1's cells spell it: one product, the gates in another order, and a forget bias."""
    i, g, f, o = tf.split(tf.concat([x, h], 1) @ np.concatenate([W, R]), 4, 1)
    c = c * keep(f + 1, c) + tf.tanh(g) * admit(i)
    return tf.tanh(c) * tf.sigmoid(o), c


def gru(x, h, c, mix=lambda z, h, new: z * h + (1 - z) * new):
    r, z = tf.split(tf.sigmoid(x @ W[:, :8] + h @ R[:, :8]), 2, 1)
    return mix(z, h, tf.tanh(tf.concat([x, r * h], 1) @ np.concatenate([W, R])[:, -4:])), c


def loop(
    cell, read=lambda t: t, write=lambda t: t, shown=lambda h, c: h, skip=0, masks=(None, None)
):
    def build(x, mask):
        steps, live = (tf.transpose(x, [1, 0, 2]), tf.transpose(mask))
        count, zeros = tf.shape(x)[1], tf.zeros([tf.shape(x)[0], UNITS])
        steps, live = (tf.TensorArray(t.dtype, count).unstack(t) for t in (steps, live))

        def body(t, outputs, *old):
            new = cell(steps.read(read(t)), *old)
            triples = zip(masks, new, old, strict=True)
            new = [m(live.read(t)[:, None], a, b) if m else a for m, a, b in triples]
            return t + 1, outputs.write(write(t), shown(*new)), *new

        bound = count - skip
        start = (0, tf.TensorArray(tf.float32, count), zeros, zeros + 1)
        _, outputs, h, _ = tf.while_loop(lambda t, *_: t < bound, body, start)
        return tf.transpose(outputs.stack(), [1, 0, 2]), h

    return program(build, X, MASK)


@pytest.mark.parametrize(
    ("case", "is_fused"),
    [
        pytest.param(loop(lstm), True, id="LSTM in another spelling"),
        pytest.param(
            loop(lambda x, h, c: lstm(x, h * tf.ones_like(h), c)), True, id="Keras 2's dropout"
        ),
        pytest.param(loop(gru), True, id="GRU in another spelling"),
        pytest.param(
            loop(lambda *a: lstm(*a, keep=lambda f, c: tf.sigmoid(f + c))), False, id="peephole"
        ),
        pytest.param(loop(lambda *a: lstm(*a, admit=tf.tanh)), False, id="gates differ"),
        pytest.param(loop(lambda x, h, c: lstm(x, c, c)), False, id="gates see the memory"),
        pytest.param(loop(lambda *a: (lstm(*a)[0], a[2] / 2)), False, id="memory is not kept"),
        pytest.param(loop(lambda x, *a: lstm(x * x, *a)), False, id="input is changed"),
        pytest.param(
            loop(lambda *a: gru(*a, mix=lambda z, h, n: z * n + (1 - z) * h)),
            False,
            id="update reversed",
        ),
        pytest.param(
            loop(lambda *a: gru(*a, mix=lambda z, h, n: z * h + (2 - z) * n)),
            False,
            id="not a mean",
        ),
        pytest.param(loop(lstm, read=lambda t: 5 - t), False, id="read in reverse"),
        pytest.param(loop(lstm, write=lambda t: 5 - t), False, id="written in reverse"),
        pytest.param(loop(lstm, shown=lambda h, c: c), False, id="outputs the memory"),
        pytest.param(loop(lstm, skip=1), False, id="stops early"),
        pytest.param(loop(lstm, masks=(tf.where, None)), False, id="memory is not masked"),
        pytest.param(
            loop(gru, masks=(lambda m, a, b: tf.where(m, b, a), None)), False, id="mask inverted"
        ),
        pytest.param(
            loop(gru, masks=(lambda m, a, b: tf.where(m, a, -b), None)),
            False,
            id="masked steps act",
        ),
    ],
)
def test_hand_written_loops(case, is_fused):
    traced = oracle.trace(case)
    signature = planned(traced)
    assert ("Recurrent" in ops_of(signature)) == is_fused
    assert ("For" in ops_of(signature)) != is_fused
    assert signature.unbatchable_reason is None
    assert_agrees(signature, traced, [X, MASK])
