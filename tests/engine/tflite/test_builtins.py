"""What the converter emits gives its interpreter's answers, and is batched only where it may be."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import tflite
from tests.support.tflite import spec

RNG = np.random.default_rng(0)


def weights(*shape):
    return RNG.normal(0, 0.3, shape).astype(np.float32)


KERNEL, DEPTHWISE, CUBE = weights(3, 3, 4, 4), weights(3, 3, 4, 2), weights(2, 2, 2, 1, 2)
MATRIX, TABLE = weights(4, 4), weights(10, 4)


def rows(x):
    return tf.shape(x)[0]


def ids(x):
    return tf.cast(tf.abs(x), tf.int32) % 4


def attention(x):
    x = tf.reshape(x, [rows(x), 36, 4])
    return tf.nn.softmax(tf.matmul(x @ MATRIX, x, transpose_b=True)) @ x


def loop(x, times):
    step = lambda i, x: (i + 1, tf.tanh(x))  # noqa: E731
    return tf.while_loop(lambda i, _: i < times, step, (0, x))[1]


def transposed(x):
    return tf.nn.conv2d_transpose(x, KERNEL, [rows(x), 12, 12, 4], 2, "SAME")


# Each takes images of 6 x 6 x 4.
APART = {
    "windows": lambda x: tf.nn.avg_pool2d(
        tf.nn.depthwise_conv2d(tf.nn.conv2d(x, KERNEL, 1, "SAME"), DEPTHWISE, [1] * 4, "VALID"),
        *(2, 2, "SAME"),
    ),
    "dilated": lambda x: tf.nn.atrous_conv2d(x, KERNEL, 2, "SAME"),
    "transposed": transposed,
    "volumes": lambda x: tf.nn.conv3d(x[..., None], CUBE, [1] * 5, "SAME"),
    "attention": attention,
    "embedding": lambda x: tf.reduce_sum(tf.gather(TABLE, ids(x)) + tf.one_hot(ids(x), 4), 1),
    "joins": lambda x: tf.stack(tf.split(tf.concat([x, -x], 1), [6, 6], 1), 1),
    "cuts": lambda x: tf.unstack(tf.transpose(x, [3, 0, 1, 2]))[1][:, 1:, ::-1],
    "padding": lambda x: tf.pad(
        tf.pad(x, [[0, 0]] + [[1, 2]] * 3), [[0, 0]] + [[1, 1]] * 3, "REFLECT"
    ),
    "resizing": lambda x: tf.nn.depth_to_space(tf.image.resize(x, [4, 9]), 2),
    "ranking": lambda x: tf.math.top_k(x, 2).values + tf.cast(tf.argmax(x, 3), x.dtype)[..., None],
    "choices": lambda x: tf.where(x > 0, tf.nn.gelu(x), tf.cumsum(tf.math.l2_normalize(x, -1), 1)),
    "token_in_front": lambda x: tf.concat([tf.tile(weights(1, 1, 6, 4), [rows(x), 1, 1, 1]), x], 1),
    "fixed_loop": lambda x: loop(x, 3),
}
MIXED = {
    "centring": lambda x: x - tf.reduce_mean(x, 0),
    "running_sum": lambda x: tf.cumsum(x, 0),
    "reversal": lambda x: tf.reverse(x, [0]),
    "first_row": lambda x: x + x[:1],
    "count": lambda x: x * tf.cast(rows(x), x.dtype),
    "similarity": lambda x: tf.matmul(x[:, 0, 0], x[:, 0, 0], transpose_b=True) @ x[:, 0, 0],
    "softmax_of_rows": lambda x: tf.transpose(tf.nn.softmax(tf.transpose(x[:, 0, 0]))),
    "doubled": lambda x: tf.reshape(tf.concat([x, -x], 0), [rows(x), 288]),
    "other_rows": lambda x: tf.gather(x, ids(x[:, 0, 0, 0]) % rows(x)),
    "branch": lambda x: tf.cond(tf.reduce_max(x) > 50, lambda: loop(x, 2), lambda: tf.sin(x)),
    "absent_row": lambda x: tf.cond(rows(x) > 5, lambda: x * x[5], lambda: x / tf.norm(x)),
    "loop_by_rows": lambda x: loop(x, rows(x)),
}


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    signatures = {
        name: (lambda x, function=function: {"y": function(x)}, spec(None, 6, 6, 4))
        for name, function in (APART | MIXED).items()
    }
    content = tflite.convert_module(signatures)
    return tflite.load(tmp_path_factory.mktemp("builtins"), content), tflite.interpreter(content)


def uneven(*shape):
    """One row is far larger than the others, which a shared scale would flatten."""
    x = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    x[1] *= 40
    return x


@pytest.mark.parametrize("name", APART | MIXED)
def test_an_answer_and_the_proof(converted, name):
    model, theirs = converted
    x, oracle = uneven(3, 6, 6, 4), theirs.get_signature_runner(name)
    together = oracle(x=x)["y"]
    alone = np.concatenate([oracle(x=row[None])["y"] for row in x])
    np.testing.assert_allclose(model.predict({"x": x}, name)["y"], together, 1e-4, 1e-4)
    assert np.allclose(alone, together, 1e-4, 1e-4) == (name in APART)
    reason = model.signature(name).unbatchable_reason
    assert (reason is None) == (name in APART), reason


WIDE, DEEP, UP, DENSE = (
    weights(3, 3, 4, 32),
    weights(3, 3, 32, 4),
    weights(2, 2, 8, 128),
    weights(8, 160),
)


def network(x):
    """Its weights are large enough for the converter to quantise."""
    x = tf.nn.relu6(tf.nn.conv2d(x, WIDE / 2, 2, "SAME"))
    x = tf.nn.depthwise_conv2d(x, DEEP, [1] * 4, "SAME")
    x = tf.nn.conv2d_transpose(x, UP / 8, [rows(x), 6, 6, 8], 2, "SAME")
    return tf.tanh(tf.reduce_mean(x, [1, 2]) @ DENSE)


OPS = tf.lite.OpsSet
SMALL = {"optimizations": [tf.lite.Optimize.DEFAULT]}
CALIBRATED = SMALL | {"representative_dataset": lambda: [[weights(8, 6, 6, 4) * 3]]}
QUANTISATIONS = {
    "float16": (SMALL | {"supported_types": [tf.float16]}, np.float32, 1e-5),
    "dynamic range": (SMALL, np.float32, 2 / 127),
    "int8": (CALIBRATED | {"supported_ops": [OPS.TFLITE_BUILTINS_INT8]}, np.int8, 1),
    "uint8": (CALIBRATED | {"supported_ops": [OPS.TFLITE_BUILTINS_INT8]}, np.uint8, 1),
    "16x8": (
        CALIBRATED
        | {"supported_ops": [OPS.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]},
        np.int16,
        8,
    ),
}


@pytest.mark.parametrize(("settings", "dtype", "step"), QUANTISATIONS.values(), ids=QUANTISATIONS)
def test_a_quantised_network(tmp_path, settings, dtype, step):
    ends = dict.fromkeys(["inference_input_type", "inference_output_type"], tf.as_dtype(dtype))
    content = tflite.convert(network, spec(None, 6, 6, 4), **settings, **ends)
    model, x = tflite.load(tmp_path, content), uneven(3, 6, 6, 4)
    if dtype != np.float32:
        x = np.random.default_rng(2).integers(0, np.iinfo(dtype).max, x.shape, dtype)
    (ours,), (theirs,) = tflite.call(model, x), tflite.interpret(content, x)
    assert ours.dtype == dtype and len(np.unique(theirs)) > 20
    np.testing.assert_allclose(ours.astype(float), theirs.astype(float), 0, step)
    assert model.signature().unbatchable_reason is None
    alone = np.concatenate([tflite.call(model, row[None])[0] for row in x])
    np.testing.assert_allclose(ours.astype(float), alone.astype(float), 0, 1e-5)


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    module = tf.Module()
    module.total = tf.Variable(0.0)
    pairs = tf.lookup.KeyValueTensorInitializer(["a", "b\0", ""], tf.constant([5, 6, 7], tf.int64))
    module.table = tf.lookup.StaticHashTable(pairs, -1)
    signatures = {
        "add": (lambda x: {"y": module.total.assign_add(x)}, spec()),
        "find": (lambda x: {"y": module.table.lookup(x)}, spec(None, dtype=tf.string)),
        "pair": (lambda x: {"y": tf.reshape(x, [1, 1])}, spec(dtype=tf.string)),
        "words": (lambda x: {"y": tf.gather([b"", b"\xff\0"], x)}, spec(dtype=tf.int32)),
    }
    content = tflite.convert_module(signatures, module)
    return tflite.load(tmp_path_factory.mktemp("stateful"), content)


def test_a_variable_starts_as_saved_and_keeps_what_requests_add(stateful):
    assert [stateful.predict({"x": x}, "add")["y"] for x in (1.0, 2.0, 4.0)] == [1, 3, 7]
    assert stateful.signature("add").stateful and stateful.signature("add").unbatchable_reason


@pytest.mark.parametrize(
    ("signature", "x", "expected"),
    [
        ("find", [b"b\0", b"b", b"", b"a"], [6, -1, 7, 5]),
        ("find", [], []),
        ("pair", b"one\0", [[b"one\0"]]),
        ("pair", b"", [[b""]]),
        ("words", 1, b"\xff\0"),
        ("words", 0, b""),
    ],
)
def test_strings_and_tables(stateful, signature, x, expected):
    assert stateful.predict({"x": x}, signature)["y"].tolist() == expected


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_a_fused_lstm_starts_every_call_from_zero(tmp_path, in_a_branch):
    writer = tflite.Writer()
    if in_a_branch:
        given = [writer.constant([True], "bool"), writer.input("x", [1, None, 2])]
        writer.add("IF", given, [writer.output("y", [1, None, 3])], tflite.schema.IfOptionsT(1, 1))
        writer.begin()
    gates = [weights(3, 2)] * 4 + [weights(3, 3)] * 4 + [None] * 3 + [weights(3)] * 4 + [None] * 2
    inputs = [writer.input("x", [1, None, 2])]
    inputs += [-1 if each is None else writer.constant(each) for each in gates]
    inputs += [writer.tensor(name, [1, 3], isVariable=True) for name in "hc"]
    options = tflite.schema.UnidirectionalSequenceLSTMOptionsT(fusedActivationFunction=4)
    writer.add("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [writer.output("y", [1, None, 3])], options)
    model = tflite.load(tmp_path, content := writer.finish())
    for x in (weights(1, 5, 2) * 9, weights(1, 5, 2), weights(1, 2, 2)):
        np.testing.assert_allclose(tflite.call(model, x), tflite.interpret(content, x), 1e-5, 1e-6)


def test_random_numbers_differ_and_are_not_batched(tmp_path):
    tf.random.set_seed(None)  # an earlier test's would be written into the model
    content = tflite.convert(lambda x: x + tf.random.uniform([4]), spec(None, 4))
    models = [tflite.load(tmp_path, content) for _ in range(2)]
    draws = {tflite.call(model, [[0.0] * 4])[0].tobytes() for model in models * 2}
    assert len(draws) == 4 and "random" in models[0].signature().unbatchable_reason
