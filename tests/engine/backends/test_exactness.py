"""Results that a loose tolerance would pass, but that a cast, a rank or a zero shows up."""

import itertools
import re

import numpy as np
import pytest
import tensorflow as tf

from engine.backends.cpu import runtime
from tests.support import oracle
from tests.support.oracle import VARIANTS, check, floats, ints, program, rng_for

tf1 = tf.compat.v1
# Each moves or merges work without changing its arithmetic, beyond the order of a sum.
ALLOWED_REWRITES = {
    "CastFloat16Transformer",
    "CommonSubexpressionElimination",
    "ConstantFolding",
    "ConvActivationFusion",
    "ConvAddActivationFusion",
    "EnsureUniqueDQForNodeUnit",
    "FuseFp16InitializerToFp32NodeTransformer",
    "GemmActivationFusion",
    "MatMulAddFusion",
    "MatmulTransposeFusion",
    "MemcpyTransformer",
    "NchwcTransformer",
    "RemoveDuplicateCastTransformer",
    "TransposeOptimizer",
    "TransposeOptimizer_CPUExecutionProvider",
}


def relatively(limit):
    def compare(results, wanted):
        for got, want in zip(results, wanted, strict=True):
            np.testing.assert_allclose(got, want, limit)

    return compare


def test_onnx_runtime_applies_only_the_allowed_rewrites(monkeypatch, capfd):
    monkeypatch.setattr(runtime, "_FATAL", 0)
    oracle.engine_signature(oracle.trace(program(tf.exp, floats(2))), "cpu", lambda shape: shape)
    applied = set(re.findall(r"GraphTransformer (\w+) modified", capfd.readouterr().err))
    assert "ConstantFolding" in applied and applied - ALLOWED_REWRITES == set()


def test_chains_of_casts():
    names = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"]

    def chains(*sources):
        trips = itertools.product(sources, names, names)
        return [tf.cast(tf.cast(x, middle), last) for x, middle, last in trips]

    check(
        program(chains, *(np.array([0, 0.3, 1, 2.7, 100.01]).astype(n) for n in names), tolerance=0)
    )
    wide = np.int64([2**24 + 1, 2**53 + 1, 300, -1])
    narrow = ["int8", "uint8", "int32", "float32", "float64"]
    check(program(lambda x: [tf.cast(tf.cast(x, n), tf.int64) for n in narrow], wide))


@pytest.mark.parametrize(
    "activation",
    [tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.tanh, lambda x: tf.nn.relu6(x) / 6],
)
def test_activations_that_a_layer_takes_in_keep_nan(activation, any_kernels):
    x = floats(1, 4, 4, 16)
    x[0, 1, 1, 0], x[0, 2, 2, 0] = np.nan, np.inf

    def layers(x):
        convolved = tf.nn.conv2d(x, floats(1, 1, 16, 16), 1, "SAME") + floats(16)
        dense = tf.reshape(x, [-1, 16]) @ floats(16, 16) + floats(16)
        return activation(convolved), activation(dense)

    check(program(layers, x), VARIANTS[1:3])


def optimised_answer(traced):
    """With TensorFlow's graph optimiser on, as in TensorFlow Serving."""
    with tf1.Session(graph=traced.graph) as session:
        session.run(traced.init)
        return session.run(traced.outputs, traced.feeds)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("size", [49, 61])
def test_division_is_a_product_only_where_tensorflow_makes_it_one(dtype, size):
    def quotients(x):
        variable = tf.Variable(np.array(size, dtype))
        whole = x @ tf.eye(size, dtype=dtype)
        divisors = size, variable, variable + 0, tf.cast(tf.shape(x)[1], dtype)
        return [*(x / each for each in divisors), whole / variable, tf.math.xdivy(x, size)]

    x = np.tile(np.arange(1, 17, dtype=dtype)[:, None] * size, size)
    traced = oracle.trace(program(quotients, x))
    for _, device, declare in VARIANTS:
        results = oracle.engine_signature(traced, device, declare)({"in000": x}).values()
        assert [r.tolist() for r in results] == [r.tolist() for r in optimised_answer(traced)]


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: (x * 1e-25) @ (tf.transpose(x) * 1e-25), id="scales that overflow"),
        pytest.param(lambda x: x @ (floats(8, 8, low=1) * 1e-20) * 1e-25, id="subnormal weights"),
        pytest.param(lambda x: (1 / (x * 1e-25)) * (x * 1e-25), id="reciprocal, then product"),
    ],
)
def test_scales_stay_where_they_are(function, any_kernels):
    check(program(function, floats(8, 8, low=1) * np.float32(1e25), compare=relatively(1e-6)))


def test_a_count_is_scaled_after_it_is_made(any_kernels):
    counted = ints(200, 30, low=0, high=2, dtype="float32")
    check(program(lambda x: (x @ tf.ones([30, 2])) * 0.1, counted, tolerance=0))


@pytest.mark.parametrize("reduce", [tf.reduce_sum, tf.reduce_mean, tf.math.reduce_euclidean_norm])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1 << 20,), [0]),
        ((3, 300_001), [1]),
        ((300_001, 3), [0]),
        ((2, 9001, 530), [1]),
        ((2, 300, 400, 9), [1, 2]),
        ((500, 2, 600), [0, 2]),
    ],
)
def test_long_sums_do_not_drift(reduce, shape, axes, any_kernels):
    x = np.full(shape, 0.1, np.float32) + np.arange(shape[-1], dtype=np.float32) % 3
    want = reduce(x.astype(np.float64), axes).numpy()
    traced = oracle.trace(program(lambda x: reduce(x, axes), x))
    for _, device, declare in VARIANTS:
        (got,) = oracle.engine_signature(traced, device, declare)({"in000": x}).values()
        np.testing.assert_allclose(got, want, 2e-6)


def layer_norm(x):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, -1, keepdims=True), 0.0, 1.0, 1e-3)


def pooled_features(x):
    image = tf.reshape(x, [-1, 500, 500, 4])
    return tf.reduce_mean(tf.nn.conv2d(image, tf.ones([1, 1, 4, 16], x.dtype), 1, "SAME"), [1, 2])


@pytest.mark.parametrize(
    "function", [tf.nn.softmax, tf.nn.log_softmax, layer_norm, pooled_features]
)
def test_long_sums_inside_other_ops(function, any_kernels):
    x = np.float32([[0.1, 0.7, 0.2, 1.3, 0.3] * 200_000])
    want = function(tf.constant(x, tf.float64)).numpy()
    traced = oracle.trace(program(function, x))
    for _, device, declare in VARIANTS:
        (got,) = oracle.engine_signature(traced, device, declare)({"in000": x}).values()
        np.testing.assert_allclose(got, want, 1e-5)


@pytest.mark.parametrize("mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("channels", [1, 3, 19])
@pytest.mark.parametrize("size", [(1, 1), (5, 40), (50, 7), (37, 23)])
def test_bilinear_resize_is_tensorflows_to_the_bit(mode, channels, size, any_kernels):
    image = ints(2, 37, 23, channels, dtype="uint8", low=0, high=256)
    image[0] = 255
    resize = tf.raw_ops.ResizeBilinear
    check(program(lambda x: resize(images=x, size=size, **mode), image, tolerance=0))


def blank_half(image):
    image[:, 6:] = 0


def no_data(value):
    def change(image):
        image[0, 5, 5, 0] = image[1, 16, 0, 39] = value

    return change


def fading(image):
    image *= np.float32(1e-2) ** np.arange(17, dtype=np.float32)[:, None, None]


@pytest.mark.parametrize(
    "change", [blank_half, fading, *map(no_data, [-9999, 1e20, -3e37, np.inf, np.nan])]
)
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_convolutions_error_follows_what_each_output_reads(change, masked, threads, any_kernels):
    kernel = rng_for("filter").normal(0, 0.05, (3, 3, 40, 70)).astype(np.float32)
    kernel[2] *= not masked
    change(image := floats(2, 17, 14, 40))

    def convolve(x, kernel=kernel):
        return tf.nn.conv2d(x, kernel, 1, "SAME")

    traced = oracle.trace(program(lambda x: tf.nn.relu(convolve(x) + x[..., :1] * 0.5), image))
    signature = oracle.engine_signature(traced, "cpu", lambda s: [None, *s[1:]], threads=threads)
    (got,), (want,) = signature({"in000": image}).values(), oracle.tensorflow_answer(traced)
    read = convolve(np.abs(image), np.abs(kernel)).numpy() + np.abs(image[..., :1])
    finite = np.isfinite(read)
    assert (np.abs(got[finite] - want[finite]) <= 1e-5 * read[finite]).all()
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert not signature.placement.cpu_fallbacks


NANS = np.float32([[np.nan, 1, 2, np.nan, np.nan, np.nan], [3, 4, np.nan, 1, np.nan, -np.inf]])


@pytest.mark.parametrize("channels", [1, 16])
@pytest.mark.parametrize(
    "pool",
    [
        lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"),
        lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME"),
        lambda x: tf.nn.fractional_max_pool(x, [1, 2, 2, 1], seed=1)[0],
    ],
)
def test_nan_is_never_a_windows_largest(pool, channels, any_kernels):
    image = np.tile(NANS[None, :, :, None], channels)
    check(program(pool, image, falls_back=not any_kernels), VARIANTS[:3])


@pytest.mark.parametrize("update", [tf.tensor_scatter_nd_max, tf.tensor_scatter_nd_min])
def test_nan_among_scattered_updates_is_passed_over(update):
    check(program(lambda x, y: update(x, [[0], [1]], y), NANS, NANS[::-1].copy()))


def test_a_bound_of_nan_clips_nothing():
    def clip(x, bound):
        clip = tf.raw_ops.ClipByValue
        return [
            clip(t=x, clip_value_min=a, clip_value_max=b) for a, b in [(bound, 1.5), (2.0, bound)]
        ]

    check(program(clip, NANS, np.float32(np.nan), falls_back=True))
