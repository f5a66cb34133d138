"""Layers that run a row at a time, and near misses that must see the whole batch."""

import numpy as np
import pytest
import tensorflow as tf

import engine
from engine.backends.cpu import backend
from engine.backends.cpu.onnx_graph import needed_nodes
from engine.backends.cpu.profiler import time_kernels
from tests.support.exports import export_function
from tests.support.oracle import check, engine_signature, floats, program, trace

IMAGES = floats(3, 128, 128, 3)  # with 16 channels, a row is 1 MiB


def conv(x, outputs=16, stride=1, size=3, padding="SAME"):
    kernel = floats(size, size, x.shape[-1], outputs) / (size * x.shape[-1])
    return tf.nn.relu6(tf.nn.conv2d(x, kernel, stride, padding) + floats(outputs))


def tail(x):
    """Down to 16x16, then to 4x4, where a batch is faster."""
    return conv(conv(x, 8, 8), 8, 4)


def residual(x):
    x = conv(x)
    return tail(x + conv(x))


def excited(x):
    x = conv(x)
    return tail(x * tf.sigmoid(conv(tf.reduce_mean(x, [1, 2], keepdims=True), size=1)))


def u_net(x):
    x = conv(x)
    return conv(tf.concat([x, tf.image.resize(conv(x, 8, 4), (128, 128), "nearest")], -1), 1)


def centred_on_the_batch(x):
    x = conv(x)
    return tail(x - tf.reduce_mean(x, 0))


def with_an_early_output(x):
    x = conv(x)
    return [x, tail(conv(x))]


def divided(x):
    """The back end guards an integer division, which TensorFlow refuses for a zero."""
    x = tf.nn.conv2d(x, np.ones((1, 1, 3, 16), np.float32), 1, "SAME")
    return tail(x + tf.cast(7 // tf.cast(tf.sign(x), tf.int32), "float32"))


def any_batch(shape):
    return (None, *shape[1:])


def network(function, *inputs, **expectations):
    def build(*tensors):
        for tensor, array in zip(tensors, inputs, strict=True):
            tensor.set_shape((None, None, None, array.shape[-1]))
        return function(*tensors)

    return program(build, *inputs, **expectations)


@pytest.fixture
def by_rows(any_kernels, monkeypatch):
    """Checks a function against TensorFlow, and counts the convolutions that run row by row."""

    def run(function, *inputs, declare=any_batch):
        case = network(function, *inputs, tolerance=2e-4)
        check(case, [("cpu", "cpu", declare)])
        traced, graphs, serialise = trace(case), [], backend.serialise
        monkeypatch.setattr(backend, "serialise", lambda g: graphs.append(g) or serialise(g))
        engine_signature(traced, "cpu", declare)
        bodies = [n.attrs["body"] for graph in graphs for n in graph.nodes if n.op == "Scan"]
        return sum(
            "Conv" in n.op for body in bodies for n in needed_nodes(body.nodes, body.outputs)
        )

    return run


@pytest.mark.parametrize(
    ("function", "convolutions"),
    [
        (lambda x: tail(conv(x / 255 - 0.5)), 2),
        (lambda x: tf.reduce_mean(conv(conv(x), 8, 2, padding="VALID"), [1, 2]), 2),
        (lambda x: tf.reduce_sum(tail(conv(x)), 0), 2),
        (residual, 3),
        (excited, 3),
        (u_net, 3),
        (with_an_early_output, 1),
        (centred_on_the_batch, 0),
        (lambda x: tail(tf.reverse(conv(x), [0])), 0),
        (lambda x: tail(conv(x) * tf.cast(tf.shape(x)[0], "float32")), 0),
        (lambda x: tail(conv(x, 8)), 0),
    ],
)
def test_large_feature_maps_are_computed_a_row_at_a_time(by_rows, function, convolutions):
    assert by_rows(function, IMAGES) == convolutions


def test_their_weights_count_in_the_model_s_size(tmp_path):
    export_function(tmp_path, lambda x: tail(conv(conv(x, 64), 64, size=5)), IMAGES)
    model = engine.load(tmp_path, engine.Options(device="cpu", threads=1))
    weights = 4 * 5 * 5 * 64 * 64
    assert weights < model.artifact.nbytes < 3 * weights


def test_layers_that_take_in_a_second_input_see_the_batch(by_rows):
    def shifted(x, shift):
        return tail(conv(conv(x), 8, 2) + shift)

    assert by_rows(shifted, IMAGES, floats(3, 1, 1, 8)) == 1


@pytest.mark.parametrize("declare", [lambda shape: shape, lambda shape: (None, None, None, 3)])
def test_a_fixed_batch_or_an_unknown_image_size_runs_whole(by_rows, declare):
    assert by_rows(residual, IMAGES, declare=declare) == 0


def test_a_guard_that_one_row_trips_refuses_the_call(by_rows):
    assert by_rows(divided, IMAGES + 3) == 2
    with_zero = IMAGES + 3
    with_zero[1, 5, 7] = 0
    check(network(divided, with_zero, fails=True), [("cpu", "cpu", any_batch)])


def test_no_rows_give_no_rows():
    check(network(residual, IMAGES[:0]), [("cpu", "cpu", any_batch)])


def test_the_profile_counts_each_kernel_once(any_kernels):
    traced = trace(network(residual, IMAGES))
    kernels = time_kernels(lambda: engine_signature(traced, "cpu", any_batch)({"in000": IMAGES}))
    runs = {each.kernel: each.runs for each in kernels}
    assert runs["Convolution" if any_kernels else "Conv"] == 3 * len(IMAGES) + 1
    assert "Scan" not in runs
