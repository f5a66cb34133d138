"""Our own CPU kernels against TensorFlow: each build, on one thread and on several."""

from contextlib import contextmanager
from unittest.mock import patch

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, example, given
from hypothesis import strategies as st

from engine import EngineError
from engine.backends.cpu import backend
from engine.backends.cpu.native import rules, writer
from engine.backends.cpu.onnx_graph import needed_nodes
from tests.support.oracle import (
    assert_same,
    engine_signature,
    floats,
    ints,
    program,
    tensorflow_answer,
    trace,
)

pytestmark = pytest.mark.usefixtures("native_build")
# Around the edges of vectors and of panels, in both builds.
WIDTHS = st.sampled_from([1, 3, 8, 15, 16, 17, 24, 40, 64, 65, 100, 144])
ACTIVATIONS = {
    "none": tf.identity,
    "relu": tf.nn.relu,
    "relu6": lambda x: tf.nn.relu6(x),
    "tanh": tf.tanh,
    "swish": lambda x: x * tf.sigmoid(x),
    "hard_swish": lambda x: x * (tf.nn.relu6(x + 3) * (1 / 6)),
    "gelu": tf.nn.gelu,
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
}
ANY_ACTIVATION = st.sampled_from(list(ACTIVATIONS)).map(ACTIVATIONS.get)


def any_batch(shape):
    return (None, *shape[1:])


def any_size(shape):
    return (*[None] * (len(shape) - 1), shape[-1])


DECLARATIONS = st.sampled_from([any_batch, any_size])


def weights(*shape, seed=0):
    return floats(*shape, seed=seed) / np.float32(np.prod(shape[:-1]) ** 0.5)


@contextmanager
def watching():
    """Collects the ops that sessions are made of."""
    ops, serialise = [], backend.serialise

    def collect(graph):
        for node in needed_nodes(graph.nodes, graph.outputs):
            ops.append(node.op.removeprefix("savedserve."))
            if node.op == "Scan":
                collect(node.attrs["body"])
        return graph

    with (
        patch.object(backend, "serialise", lambda graph: serialise(collect(graph))),
        patch.object(backend, "_is_heavy", lambda region: True),
    ):
        yield ops


def agree(function, *inputs, declare=any_batch, tolerance=2e-5, falls_back=False):
    """Returns the ops that the function was lowered to."""

    def build(*tensors):
        for tensor, array in zip(tensors, inputs, strict=True):
            tensor.set_shape(declare(array.shape))
        return function(*tensors)

    traced = trace(program(build, *inputs))
    with patch(f"{__name__}.dilated", spread_out):
        wanted = tensorflow_answer(trace(program(build, *inputs)))
    for threads in (1, 3):
        with watching() as ops:
            signature = engine_signature(traced, "cpu", declare, threads=threads)
            results = signature(dict(zip(signature.inputs, inputs, strict=True))).values()
        for got, want in zip(results, wanted, strict=True):
            assert_same(got, want, tolerance)
        assert bool(signature.placement.cpu_fallbacks) == falls_back
    return [op for op in ops if op != "Identity"]


@given(
    st.sampled_from([1, 2, 5, 6, 7, 49, 230]),
    st.sampled_from([1, 7, 48, 130, 1025, 2100]),
    WIDTHS,
    ANY_ACTIVATION,
    st.booleans(),
)
@example(1, 2100, 100, tf.tanh, False)
@example(2, 1025, 144, tf.nn.relu, True)
def test_dense(rows, depth, columns, activation, flipped):
    matrix, bias = weights(depth, columns), floats(columns)

    def layer(x, other):
        product = tf.matmul(x, matrix.T if flipped else matrix, transpose_b=flipped)
        return activation(product + bias + other)

    inputs = floats(rows, depth), floats(rows, columns, seed=1)
    assert agree(layer, *inputs, declare=lambda shape: shape) == ["Dense"]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_over_the_whole_range(name):
    sizes = np.geomspace(1e-30, 1e12, 3000)
    x = np.float32([*sizes, *-sizes, *np.linspace(-100, 100, 4001), np.inf, -np.inf, np.nan])
    ops = agree(lambda x: ACTIVATIONS[name](x @ np.float32([[1, 1]])), x[:, None], tolerance=1e-6)
    assert ops == ["Dense"]


def test_tanh_keeps_the_digits_of_small_numbers():
    x = np.geomspace(1e-20, 1, 500, dtype="float32")[:, None]
    agree(lambda x: tf.tanh(x @ np.float32([[1, -1]])) / x, x, tolerance=1e-6)


MATRIX = weights(5, 12)


def split(x):
    return tf.reshape(x @ MATRIX, [-1, 2, 3, 4])


def also_returned(x):
    product = x @ MATRIX
    return product, tf.nn.relu(product)


@pytest.mark.parametrize(
    ("function", "left_over"),
    [
        (lambda x: tf.nn.relu(split(x) + floats(3, 4)), []),
        (lambda x: split(x) + floats(1, 3, 1), []),
        (lambda x: split(x) + floats(2, 3, 4), ["Add"]),
        (lambda x: tf.reshape(x @ MATRIX, [-1, 8]) + floats(8), ["Add"]),
        (lambda x: x @ MATRIX + floats(2, 1), ["Add"]),
        (lambda x: x @ MATRIX + floats(2, 1, 1, 12), ["Add"]),
        (lambda x: x @ MATRIX + x[..., :1], ["Add"]),
        (lambda x: tf.nn.relu(x @ MATRIX) + floats(12), ["Add"]),
        (lambda x: tf.nn.relu(tf.tanh(x @ MATRIX)), ["Relu"]),
        (lambda x: (y := x @ MATRIX) + y, ["Add"]),
        (also_returned, ["Relu"]),
        (lambda x: (y := x @ MATRIX) * (tf.nn.relu6(y + 2) * (1 / 6)), ["Add"]),
        (lambda x: (y := x @ MATRIX) * (tf.nn.relu6(y + 3) * 0.2), ["Add"]),
    ],
)
def test_what_a_layer_takes_in(function, left_over):
    ops = agree(function, floats(2, 2, 5))
    assert ops.count("Dense") == 1
    assert [op for op in ops if op in ("Add", "Relu")] == left_over


def stays_on_the_host(window, declare):
    """As SAME padding does, for images of any size, around windows that have gaps."""
    size, options = window
    has_gaps = min(size) < options["strides"][1] or max(options["dilations"]) > 1
    return has_gaps and options["padding"] == "SAME" and declare is any_size


@st.composite
def windows(draw, sizes=(1, 2, 3, 5, 7)):
    """A filter's size and a convolution's other arguments, for an image of at least 13 by 13."""
    size = [draw(st.sampled_from(sizes)) for _ in range(2)]
    stride = draw(st.integers(1, 3))
    dilation = draw(st.sampled_from([1, 1, 2])) if stride == 1 else 1
    margins = [[draw(st.integers(0, n - 1)) for _ in range(2)] for n in size]
    padding = draw(st.sampled_from(["SAME", "VALID", [[0, 0], *margins, [0, 0]]]))
    return size, {
        "strides": [1, stride, stride, 1],
        "padding": padding,
        "dilations": [dilation] * 2,
    }


def images(channels):
    sizes = st.tuples(st.integers(1, 3), st.integers(13, 18), st.integers(13, 31))
    return sizes.map(lambda size: floats(*size, channels))


def dilated(kernel, dilations):
    return {"filter": kernel, "dilations": [1, *dilations, 1]}


def spread_out(kernel, dilations):
    """The same filter for TensorFlow, whose own depthwise kernel ignores dilations."""
    size = [(n - 1) * d + 1 for n, d in zip(kernel.shape[:2], dilations, strict=True)]
    spread = np.zeros((*size, *kernel.shape[2:]), "float32")
    spread[:: dilations[0], :: dilations[1]] = kernel
    return {"filter": spread}


def depthwise(x, kernel, strides, padding, dilations=(1, 1)):
    explicit = not isinstance(padding, str)
    return tf.raw_ops.DepthwiseConv2dNative(
        input=x,
        **dilated(kernel, dilations),
        strides=strides,
        padding="EXPLICIT" if explicit else padding,
        explicit_paddings=np.ravel(padding).tolist() if explicit else [],
    )


@given(windows(), st.sampled_from([1, 3, 17, 20]), WIDTHS, ANY_ACTIVATION, DECLARATIONS, st.data())
def test_convolution(window, channels, outputs, activation, declare, data):
    assume(not stays_on_the_host(window, declare))
    kernel, bias = weights(*window[0], channels, outputs), floats(outputs)
    ops = agree(
        lambda x: activation(tf.nn.conv2d(x, kernel, **window[1]) + bias),
        data.draw(images(channels)),
        declare=declare,
    )
    assert "Convolution" in ops and "Add" not in ops


@given(
    st.tuples(st.integers(2, 7), st.sampled_from([2, 3, 5, 21])),
    st.tuples(st.integers(1, 2), st.integers(1, 3)),
    st.sampled_from(["SAME", "VALID", [[0, 0], [9, 1], [40, 33], [0, 0]]]),
    st.tuples(st.integers(1, 2), st.sampled_from([7, 35]), st.sampled_from([52, 70, 421])),
    st.sampled_from([1, 3, 6]),
    st.integers(1, 8),
    ANY_ACTIVATION,
    st.booleans(),
)
def test_convolution_with_few_outputs(size, strides, padding, sizes, channels, outputs, act, skip):
    kernel, bias = weights(*size, channels, outputs), floats(outputs)

    def layer(x):
        y = tf.nn.conv2d(x, kernel, strides, padding) + bias
        return act(y + tf.nn.conv2d(x, -2 * kernel[::-1], strides, padding) if skip else y)

    assert "Convolution" in agree(layer, floats(*sizes, channels))


@given(windows(), WIDTHS, ANY_ACTIVATION, DECLARATIONS, st.data())
def test_depthwise_convolution(window, channels, activation, declare, data):
    assume(not stays_on_the_host(window, declare))
    kernel, bias = floats(*window[0], channels, 1) / 4, floats(channels)
    image = data.draw(images(channels))
    ops = agree(
        lambda x: activation(depthwise(x, kernel, **window[1]) + bias), image, declare=declare
    )
    assert "Depthwise" in ops and "Add" not in ops


@given(windows((1, 3)), windows(), WIDTHS, WIDTHS, ANY_ACTIVATION, DECLARATIONS, st.integers(1, 4))
def test_bottleneck(first, middle, wide, narrow, activation, declare, batch):
    assume(not stays_on_the_host(first, declare) and not stays_on_the_host(middle, declare))

    def block(x):
        x = activation(tf.nn.conv2d(x, weights(*first[0], 5, wide), **first[1]) + floats(wide))
        x = depthwise(x, floats(*middle[0], wide, 1) / 4, **middle[1]) + floats(wide, seed=1)
        return tf.nn.conv2d(activation(x), weights(1, 1, wide, narrow), 1, "SAME") + floats(narrow)

    with patch.object(rules, "_LARGE_MAP", 0):
        assert "Bottleneck" in agree(block, floats(batch, 41, 44, 5), declare=declare)


@pytest.mark.parametrize("is_tapped", [False, True])
def test_an_inverted_residual(is_tapped):
    def block(x):
        wide = tf.nn.relu6(tf.nn.conv2d(x, weights(1, 1, 24, 144), 1, "SAME"))
        mixed = tf.nn.relu6(depthwise(wide, floats(3, 3, 144, 1), [1] * 4, "SAME"))
        result = x + tf.nn.conv2d(mixed, weights(1, 1, 144, 24), 1, "VALID")
        return (result, wide) if is_tapped else result

    apart = ["Convolution", "Depthwise", "Convolution"]
    assert agree(block, floats(2, 31, 33, 24)) == (apart if is_tapped else ["Bottleneck"])


@given(
    st.sampled_from([32, 37, 80]),
    st.sampled_from([32, 41, 64, 150]),
    st.sampled_from(["SAME", "VALID", [[0, 0], [2, 0], [1, 2], [0, 0]]]),
    ANY_ACTIVATION,
    DECLARATIONS,
    st.data(),
)
def test_winograd(channels, outputs, padding, activation, declare, data):
    def layer(x):
        shortcut = tf.nn.conv2d(x, weights(3, 3, channels, outputs, seed=1), 1, padding)
        main = tf.nn.conv2d(x, weights(3, 3, channels, outputs), 1, padding) + floats(outputs)
        return activation(main + shortcut)

    ops = agree(layer, data.draw(images(channels)), declare=declare, tolerance=4e-5)
    assert ops.count("Winograd") == 2


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (5, 4)])
def test_winograd_on_images_smaller_than_planned_for(size):
    kernel, image = weights(3, 3, 32, 32), floats(2, *size, 32)
    assert agree(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), image, declare=any_size) == [
        "Winograd"
    ]


@pytest.mark.parametrize("odd", [np.nan, np.inf])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.nn.conv2d(x, weights(3, 3, 32, 32), 1, "SAME"),
        lambda x: tf.nn.max_pool2d(tf.abs(x), 2, 2, "VALID")[:, :2],
    ],
)
def test_a_number_that_is_not_finite_reaches_only_its_neighbours(function, odd):
    image = floats(1, 12, 12, 32)
    image[0, 5, 6, 7] = odd
    agree(function, image)


def test_a_filter_that_counts_gives_exact_sums():
    mask = (floats(1, 12, 12, 32) > 1.99).astype("float32")
    ones = np.ones((3, 3, 32, 32), "float32")
    assert agree(lambda x: tf.nn.conv2d(x, ones, 1, "SAME"), mask, tolerance=0) == ["Convolution"]


@given(windows(), WIDTHS, st.sampled_from(["MAX", "AVG"]), DECLARATIONS, st.data())
def test_pool(window, channels, kind, declare, data):
    size, strides, padding = window[0], window[1]["strides"], window[1]["padding"]
    if kind == "AVG" and not isinstance(padding, str):
        padding = "SAME"
    pool = tf.nn.max_pool2d if kind == "MAX" else tf.nn.avg_pool2d
    image = data.draw(images(channels))
    ops = agree(lambda x: pool(x, size, strides, padding), image, declare=declare)
    assert "MaxPool" not in ops and "AveragePool" not in ops


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes", "is_ours"),
    [
        ((3, 7, 7, 16), [1, 2], True),
        ((2, 90, 101, 75), [-2, 1], True),
        ((2, 64, 33), 1, True),
        ((2, 3, 4, 5, 17), [1, 2, 3], True),
        ((2, 7, 7, 16), [1], True),
        ((2, 7, 7, 16), [2, 3], True),
        ((2, 7, 16), [0], True),
        ((2, 7, 7, 16), [0, 2], False),
        ((2, 7, 16), [2], False),
    ],
)
def test_mean(shape, axes, is_ours, keepdims):
    ops = agree(lambda x: tf.reduce_mean(x, axes, keepdims), floats(*shape), declare=any_size)
    assert ("Sum" in ops) == is_ours


def test_a_batch_norm_with_no_convolution_before_it():
    def block(x):
        pooled = tf.nn.max_pool2d(x, 2, 2, "VALID")
        return tf.nn.relu(pooled * floats(19) + floats(19, seed=1))

    assert agree(block, floats(2, 6, 18, 19)) == ["Pool", "Depthwise"]


def test_one_convolution_that_we_lack_leaves_them_all_to_onnx_runtime():
    def grouped(x):
        x = tf.nn.conv2d(x, weights(3, 3, 4, 8), 1, "SAME")
        return tf.nn.conv2d(x, weights(3, 3, 2, 8), 1, "SAME")

    assert agree(grouped, floats(2, 6, 6, 4)).count("Conv") == 2


@given(
    st.sampled_from([1, 5, 49, 110]),
    st.sampled_from([1, 7, 16, 70, 130]),
    st.sampled_from([1, 20, 32]),
    WIDTHS,
    st.sampled_from([1, 3]),
    st.lists(st.booleans(), min_size=4, max_size=4),
)
def test_attention(queries, keys, depth, value_depth, heads, varies):
    shapes = [(2, heads, queries, depth), (2, heads, keys, depth), (2, heads, keys, value_depth)]
    mask = ints(*np.where(varies, [2, heads, queries, keys], 1), low=0, high=2) * np.float32(-1e4)
    mask[..., 0] = 0

    def attend(q, k, v, mask):
        return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * 0.3 + mask) @ v

    inputs = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert "Attention" in agree(attend, *inputs, mask.astype("float32"))


@pytest.mark.parametrize("masked", [-np.inf, -1e9])
def test_attention_to_nothing(masked):
    def attend(q, mask):
        return tf.nn.softmax(tf.matmul(q, q, transpose_b=True) + mask) @ q

    mask = np.float32([[0, masked, 0], [masked] * 3]).reshape(2, 1, 1, 3)
    assert "Attention" in agree(attend, floats(2, 2, 3, 4), mask)


def text_model(kind, units, **options):
    tokens = keras.Input((9,), dtype="int32")
    embedded = keras.layers.Embedding(11, 6, mask_zero=options.pop("masks"))(tokens)
    layer = keras.layers.Bidirectional(kind(units, return_sequences=True, **options))
    model = keras.Model(tokens, layer(embedded))
    values = [weights(*w.shape, seed=seed) for seed, w in enumerate(model.trainable_variables)]
    seeds = [variable.numpy() for variable in model.non_trainable_variables]
    return lambda ids: model.stateless_call(
        *(list(map(tf.constant, v)) for v in (values, seeds)), ids
    )[0]


@pytest.mark.filterwarnings("ignore:.*with a mask attached")
@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize(
    ("kind", "units", "batch", "options"),
    [
        (keras.layers.LSTM, 70, 1, {"masks": False}),
        (keras.layers.LSTM, 130, 25, {"masks": True}),
        (keras.layers.GRU, 17, 13, {"masks": True}),
        (keras.layers.GRU, 40, 2, {"masks": False, "reset_after": False}),
        (keras.layers.SimpleRNN, 33, 3, {"masks": True}),
    ],
)
def test_embeddings_are_multiplied_at_the_load(kind, units, batch, options, has_room, monkeypatch):
    if not has_room:
        monkeypatch.setattr(writer, "_MAX_TABLE_BYTES", 100)
    made, op = [], writer.Writer.op
    monkeypatch.setattr(writer.Writer, "op", lambda *given: made.append(given[3]) or op(*given))
    ids = ints(batch, 9, low=-3, high=11)
    assert agree(text_model(kind, units, **options), ids).count("Recurrent") == 2
    assert {inputs[1].constant.ndim == 2 for inputs in made} == {has_room}


@pytest.mark.parametrize("bad", [11, -12, 2**31 - 1])
def test_an_id_outside_the_embeddings_is_refused(bad):
    ids = np.int32([[1] * 9])
    model = text_model(keras.layers.LSTM, 4, masks=False)
    signature = engine_signature(trace(program(model, ids)), "cpu", any_batch)
    ids[0, 4] = bad
    with pytest.raises(EngineError) as caught:
        signature({"in000": ids})
    assert caught.value.code == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x: x @ MATRIX, (2, 5), (2, 4)),
        (lambda x: tf.nn.conv2d(x, weights(5, 5, 2, 3), 2, "VALID"), (1, 5, 5, 2), (1, 1, 5, 2)),
        (lambda x: tf.nn.conv2d(x, weights(1, 1, 2, 3), 1, "VALID"), (1, 5, 5, 2), (1, 5, 5, 1)),
    ],
)
def test_sizes_that_do_not_fit_are_refused(function, good, bad):
    declare = any_size if good[-1] == bad[-1] else lambda shape: [None] * len(shape)
    signature = engine_signature(trace(program(function, floats(*good))), "cpu", declare)
    with pytest.raises(EngineError) as caught:
        signature({"in000": floats(*bad)})
    assert caught.value.code == "INVALID_ARGUMENT"
