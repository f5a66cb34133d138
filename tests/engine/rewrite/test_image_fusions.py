"""The forms that convolutional networks take on ONNX Runtime's kernels, and their near misses."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from engine.protos import message_class
from tests.support.oracle import check, engine_signature, floats, program, trace

pytestmark = pytest.mark.usefixtures("no_native_build")
IMAGE, RGB = floats(2, 6, 8, 8), floats(2, 9, 11, 3)
SCALE, OFFSET = floats(8, seed=1), floats(8, seed=2)


def conv(x, outputs=8):
    return tf.nn.conv2d(x, floats(3, 3, np.shape(IMAGE)[-1], outputs) / 3, 1, "SAME")


def pool(x):
    return tf.nn.max_pool2d(x, 2, 2, "VALID")


@pytest.fixture
def lowered(monkeypatch, tmp_path):
    """Checks a function against TensorFlow. Returns our ONNX nodes, then ONNX Runtime's."""

    def run(function, image=IMAGE):
        case = program(function, image, tolerance=1e-4)
        check(case)
        create, models = onnxruntime.InferenceSession, []

        def recording(model, options, **others):
            options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
            session = create(model, options, **others)
            models.extend([model, (tmp_path / "optimised.onnx").read_bytes()])
            return session

        monkeypatch.setattr(onnxruntime, "InferenceSession", recording)
        engine_signature(trace(case), "cpu", lambda shape: (None, *shape[1:]))
        return [message_class("onnx.ModelProto").FromString(model).graph.node for model in models]

    return run


def ops(nodes):
    return [node.op_type for node in nodes]


@pytest.mark.parametrize(
    ("function", "fused"),
    [
        (lambda x: tf.reduce_mean(tf.nn.relu6(conv(x)), [1, 2]), True),
        (lambda x: tf.reduce_mean(conv(x) + OFFSET, [-2, 1], keepdims=True), True),
        (lambda x: tf.reduce_mean(conv(x), [1, 3]), False),
        (lambda x: tf.reduce_mean(conv(x), [0, 1, 2]), False),
        (lambda x: tf.reduce_sum(conv(x), [1, 2]), False),
        (lambda x: tf.reduce_mean(x, [1, 2]), False),
    ],
)
def test_global_pool(lowered, function, fused):
    assert ("GlobalAveragePool" in ops(lowered(function)[0])) == fused


@pytest.mark.parametrize(
    ("function", "fused"),
    [
        (lambda x: tf.nn.relu(pool(x) * SCALE + OFFSET), True),
        (lambda x: 0.5 + SCALE.reshape(1, 1, 1, 8) * pool(x), True),
        (lambda x: pool(x) * floats(4, 1) + OFFSET, False),
        (lambda x: pool(x) * SCALE + floats(3, 4, 8), False),
        (lambda x: pool(x) * SCALE.reshape(1, 1, 1, 1, 8) + OFFSET, False),
        (lambda x: x * SCALE + OFFSET, False),
    ],
)
def test_scaled_channels(lowered, function, fused):
    assert ("Conv" in ops(lowered(function)[0])) == fused


@pytest.mark.parametrize(
    ("function", "fused"),
    [
        (lambda x: x * (tf.nn.relu6(x + 3) * (1 / 6)), True),
        (lambda x: tf.nn.relu6(x + 2) * (1 / 6), True),
        (lambda x: tf.nn.relu6(conv(x) + 3) * (1 / 6), True),
        (lambda x: tf.nn.relu6(tf.nn.bias_add(conv(x), OFFSET) + 3) * (1 / 6), True),
        (lambda x: tf.nn.relu6(x + 3) * 0.2, False),
        (lambda x: tf.nn.relu(x + 3) * (1 / 6), False),
    ],
)
def test_hard_sigmoid(lowered, function, fused):
    assert ("HardSigmoid" in ops(lowered(function, IMAGE * 3)[0])) == fused


def test_hard_sigmoid_of_values_that_are_not_finite():
    odd = np.float32([[np.nan, np.inf, -np.inf, 3e38, -3, 3] * 3])
    check(program(lambda x: tf.nn.relu6(x + 3) * (1 / 6), odd))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - floats(3)) * floats(1, 1, 1, 3, seed=1) + floats(1, 3),
        lambda x: floats(3) - x,
        lambda x: x - floats(11, 1),
        lambda x: x[..., :1] - floats(3),
        lambda x: tf.nn.conv2d(x, floats(1, 1, 3, 3), 1, "SAME") + floats(3),
    ],
)
def test_constants_for_each_colour(function):
    check(program(function, RGB))


@given(
    st.integers(1, 5),
    st.tuples(st.integers(1, 4), st.integers(1, 4)),
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
    st.sampled_from(["SAME", "VALID", [[0, 0], [1, 0], [2, 3], [0, 0]]]),
    st.sampled_from([1, 5, 16]),
)
def test_convolutions_over_few_channels(channels, window, strides, padding, outputs):
    def convolved(x):
        return tf.nn.conv2d(x, floats(*window, channels, outputs), strides, padding) + floats(
            outputs
        )

    check(program(convolved, floats(2, 7, 10, channels), tolerance=1e-4))


def test_rgb_pixels_are_convolved_where_they_lie(lowered):
    ours, _ = lowered(lambda x: tf.nn.conv2d(x, floats(3, 3, 3, 16), 2, "SAME"), RGB)
    assert ops(ours).index("Conv") < ops(ours).index("Transpose")


def test_a_convolution_without_a_bias_gets_the_same_kernel_as_one_with(lowered):
    _, theirs = lowered(lambda x: conv(tf.nn.relu(conv(x) + OFFSET), 16))
    assert len({node.domain for node in theirs if "Conv" in node.op_type}) == 1
