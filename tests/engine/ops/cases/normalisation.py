import tensorflow as tf

from tests.support.oracle import case, const, floats, program

IMAGES = floats(2, 3, 5, 4)
SCALE, OFFSET, MEAN = (floats(4, seed=seed) for seed in range(3))
VARIANCE = floats(4, low=0.1)


def batch_norm(op, x=IMAGES, mean=MEAN, is_training=False, id="", fails=False, **attrs):
    size = x.size

    def build(x):
        results = getattr(tf.raw_ops, op)(
            x=x,
            scale=SCALE,
            offset=OFFSET,
            mean=mean,
            variance=VARIANCE[: len(mean)],
            is_training=is_training,
            **attrs,
        )
        return results[: 5 if is_training and size else 3]  # TensorFlow leaves the others unset

    return program(build, x, ops=[op], id=id, fails=fails)


def global_norm(scaled):
    return case(
        "BatchNormWithGlobalNormalization",
        t=IMAGES,
        m=const(MEAN),
        v=const(VARIANCE),
        beta=const(OFFSET),
        gamma=const(SCALE),
        variance_epsilon=0.01,
        scale_after_normalization=scaled,
        producer=8,
        id=f"scaled {scaled}",
    )


V3 = "FusedBatchNormV3"
CASES = [
    batch_norm("FusedBatchNorm"),
    batch_norm("FusedBatchNormV2", IMAGES.astype("float16")),
    batch_norm(V3, epsilon=0.1),
    batch_norm(V3, epsilon=1e-12, id="tiny epsilon"),
    batch_norm(V3, floats(2, 4, 3, 5), data_format="NCHW", id="NCHW"),
    batch_norm(V3, floats(2, 4, 3, 2, 2), data_format="NCDHW", id="NCDHW"),
    batch_norm(V3, mean=floats(0), is_training=True, id="training"),
    batch_norm(V3, is_training=True, exponential_avg_factor=0.25, id="running mean"),
    batch_norm(V3, floats(1, 1, 1, 4), is_training=True, id="one value"),
    batch_norm(V3, floats(0, 2, 2, 4), is_training=True, id="no values"),
    batch_norm(V3, floats(2, 3, 5, 1), fails=True, id="channels"),
    batch_norm(V3, floats(2, 4), fails=True, id="rank"),
    global_norm(True),
    global_norm(False),
    case("LRN", input=IMAGES),
    case(
        "LRN", input=floats(2, 2, 2, 9), depth_radius=2, bias=2, alpha=0.1, beta=0.75, id="narrow"
    ),
    case("LRN", input=floats(3, 9, 15, 6), depth_radius=2, beta=0.75, id="several blocks"),
    case("LRN", input=floats(2, 9), fails=True, id="rank"),
]
