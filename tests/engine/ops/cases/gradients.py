import numpy as np
import tensorflow as tf

from tests.engine.ops.numeric import in_every_dtype, values
from tests.support.oracle import case, floats, ints, program

raw = tf.raw_ops
IMAGES, VOLUMES = floats(2, 5, 6, 3), floats(1, 4, 5, 3, 2)
TIES = ints(2, 5, 6, 3, low=0, high=2).astype("float32")
ELEMENTWISE = (
    "ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad SigmoidGrad "
    "TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad"
)


def operands(dtype):
    return values(2, 9, dtype=dtype), values(2, 9, dtype=dtype, low=-8, high=8, seed=1)


def gradient_of(function, x, *ops, id="", **expectations):
    """Weighs each output differently, so that a gradient that goes astray shows."""

    def build(x):
        y = function(x)
        weights = tf.reshape(tf.sin(tf.range(tf.size(y), dtype=y.dtype)), tf.shape(y))
        return tf.gradients(y, x, weights)

    return program(build, x, ops=ops, id=id, **expectations)


def batch_norm(version, is_training, layout="NHWC"):
    def build(gradients, images):
        channels = IMAGES.shape[layout.index("C")]
        scale, offset, mean = (floats(channels, seed=seed) for seed in range(3))
        attrs = {"is_training": is_training, "data_format": layout, "x": images, "scale": scale}
        saved = raw.FusedBatchNormV3(offset=offset, mean=mean, variance=mean**2 + 1, **attrs)[3:]
        if not is_training:
            saved = mean, mean**2 + 1, saved[2]
        reserves = {f"reserve_space_{i + 1}": saved[i] for i in range(3 if version == "V3" else 2)}
        op = getattr(raw, f"FusedBatchNormGrad{version}")
        return op(y_backprop=gradients, **reserves, **attrs)[:3]

    op, gradients = f"FusedBatchNormGrad{version}", floats(*IMAGES.shape, seed=1)
    return program(build, gradients, IMAGES, ops=[op], id=f"{is_training} {layout}", tolerance=1e-4)


def resized(op, size, **attrs):
    def function(x):
        return getattr(raw, op)(images=x, size=size, **attrs)

    return gradient_of(function, IMAGES, f"{op}Grad", id=f"{size} {list(attrs)}")


def small_network(x):
    x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, floats(3, 3, 3, 4), 1, "SAME"), floats(4)))
    x = tf.reduce_mean(tf.nn.max_pool2d(x, 2, 2, "VALID") * floats(4), [1, 2])
    return tf.nn.softmax(tf.tanh(x @ floats(4, 3)))[:, 1]


CASES = [
    *(in_every_dtype(op, operands) for op in ELEMENTWISE.split()),
    case("ReluGrad", gradients=floats(2, 3), features=floats(3), fails=True, id="shapes"),
    case("BiasAddGrad", out_backprop=IMAGES),
    case("BiasAddGrad", out_backprop=IMAGES, data_format="NCHW", id="NCHW"),
    case("BiasAddGrad", out_backprop=floats(3), fails=True, id="vector"),
    *(
        case("BroadcastGradientArgs", s0=np.int32(a), s1=np.int32(b), id=f"{a} {b}")
        for a, b in [([2, 1, 3], [4, 1]), ([1, 2], [1, 2]), ([], [1, 0]), ([1, 1, 2], [1, 2])]
    ),
    case("BroadcastGradientArgs", s0=np.int32([2]), s1=np.int32([3]), fails=True, id="unfit"),
    *(
        case("MirrorPadGrad", input=floats(6, 9), paddings=[[1, 2], [3, 0]], mode=mode, id=mode)
        for mode in ("REFLECT", "SYMMETRIC")
    ),
    case("MirrorPadGrad", input=floats(4), paddings=np.int32([[2, 0]]), mode="REFLECT", fails=True),
    gradient_of(lambda x: x[1, ..., None, ::-2], IMAGES, "StridedSliceGrad"),
    *(batch_norm(version, False) for version in ("", "V2", "V3")),
    batch_norm("V3", True),
    batch_norm("V3", True, "NCHW"),
    *(
        resized(op, size, **attrs)
        for op in ("ResizeBilinear", "ResizeNearestNeighbor")
        for size in ([3, 11], [10, 4])
        for attrs in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ),
    gradient_of(lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), TIES, "MaxPoolGrad", id="ties"),
    gradient_of(
        lambda x: tf.nn.max_pool2d(x, 2, 1, [[0, 0], [1, 0], [1, 1], [0, 0]]), IMAGES, "MaxPoolGrad"
    ),
    gradient_of(
        lambda x: raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 2, 1], padding="VALID"),
        IMAGES,
        "MaxPoolGradV2",
    ),
    gradient_of(lambda x: tf.nn.max_pool3d(x, 2, 2, "SAME"), VOLUMES.round(), "MaxPool3DGrad"),
    gradient_of(lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"), IMAGES, "AvgPoolGrad"),
    gradient_of(lambda x: tf.nn.avg_pool2d(x, 2, 1, "VALID"), IMAGES, "AvgPoolGrad", id="VALID"),
    gradient_of(lambda x: tf.nn.avg_pool3d(x, 3, 2, "SAME"), VOLUMES, "AvgPool3DGrad"),
    gradient_of(small_network, IMAGES / 9, "ReluGrad", "TanhGrad", id="saliency"),
]
