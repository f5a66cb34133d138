"""What only this back end can get wrong: fused chains, views of views, and rows of every width."""

import numpy as np
import tensorflow as tf

from tests.support.oracle import const, floats, ints, program

raw = tf.raw_ops
_TABLE = floats(7, 3)
_IMAGES = floats(2, 9, 8, 4)


def _case(id, function, *inputs, **expectations):
    return program(function, *inputs, id=id, **expectations)


def _long_chain(x):
    for step in range(40):
        x = tf.tanh(x) * x + step / 40
    return x


def _residual(x, w):
    y = tf.nn.relu(x @ w + floats(6))
    return y * tf.sigmoid(y), tf.transpose(y)[::-1, 1:] + 1, y, tf.reshape(y, [-1])


def _masked_attention(q, k, lengths):
    steps = tf.range(tf.shape(q)[1])
    mask = tf.logical_and(steps[:, None] >= steps, steps < lengths[:, None, None])
    return tf.nn.softmax(tf.where(mask, tf.matmul(q, k, transpose_b=True), -1e9)) @ k


def _transposed(strides, padding):
    def build(x, w):
        shape = [tf.shape(x)[0], 9, 8, 4]
        return tf.nn.conv2d_transpose(x, w, shape, strides, padding)

    return build


def _rows(x):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    normal = centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-5)
    return tf.nn.softmax(x), tf.nn.log_softmax(x), tf.argmax(x, 1), tf.reduce_max(x, 1), normal


def _between_host_ops(x, w):
    ranked = tf.math.top_k(x @ w, 4).values
    return tf.reshape(tf.tanh(ranked), [tf.shape(x)[0], 2, 2]), tf.shape(ranked)


CASES = [
    *(_case(f"rows of {n}", _rows, floats(5, n)) for n in (1, 2, 33, 64, 65, 130, 1500)),
    _case("more rows than a block", _rows, floats(300, 3)),
    _case("a chain too long for one kernel", _long_chain, floats(3, 700)),
    _case("many terms", lambda x: tf.add_n([x[:, i] * i for i in range(70)]), floats(2, 70)),
    _case("one value with many readers", _residual, floats(5, 4), const(floats(4, 6))),
    _case("an input as an output", lambda x: (x[:], x[:, :1], x + 1), floats(3, 2)),
    _case(
        "masks from shapes",
        _masked_attention,
        floats(2, 5, 4),
        floats(2, 5, 4, seed=1),
        np.int32([5, 2]),
    ),
    _case("host ops in between", _between_host_ops, floats(3, 4), const(floats(4, 6))),
    _case(
        "fills",
        lambda x: (x + tf.ones_like(x), tf.zeros_like(x), tf.fill(tf.shape(x), x[0, 0])),
        floats(3, 2),
    ),
    _case(
        "axes that do not merge",
        lambda x: tf.reduce_sum(x * x[:, :1], [0, 2, 4]),
        floats(2, 3, 4, 2, 5),
    ),
    _case("a long reduction", lambda x: tf.reduce_mean(x, [1, 2]), floats(2, 30, 30, 3)),
    _case("a product over the rows", lambda x: tf.matmul(x, x, transpose_a=True), floats(5, 3)),
    _case(
        "truths", lambda x: (tf.reduce_all(x > -1.9, 1), tf.reduce_any(x > 1.9, 0)), floats(9, 70)
    ),
    _case("no axes", lambda x: tf.reduce_sum(x, []), floats(2, 3)),
    _case(
        "a gather of a gather",
        lambda i: tf.gather(_TABLE, tf.gather([6, 0, 2], i)),
        ints(4, 2, low=0, high=3),
    ),
    _case(
        "a bad index, sliced away", lambda i: tf.gather(_TABLE, i)[:1], np.int32([1, 7]), fails=True
    ),
    _case(
        "a bad index, not selected",
        lambda i: tf.where(i < 0, 0.0, tf.gather(_TABLE[:, 0], i)),
        np.int32([1, -1]),
        fails=True,
    ),
    _case(
        "a bad index, whose shape is used",
        lambda i: tf.shape(tf.gather(_TABLE, i))[0] + tf.gather(_TABLE[:, 0].astype("int32"), i)[0],
        np.int32([1, 9]),
        fails=True,
    ),
    _case(
        "an index that wraps in 32 bits",
        lambda i: tf.gather(_TABLE, i),
        np.int64([1, 1 << 32]),
        fails=True,
    ),
    _case(
        "paths",
        lambda x, i: tf.gather_nd(tf.transpose(x), i),
        floats(3, 4, 5),
        ints(3, 2, 2, low=0, high=4),
    ),
    _case(
        "batched gather",
        lambda x, i: tf.gather(x, i, axis=2, batch_dims=1),
        floats(2, 3, 4, 2),
        ints(2, 5, low=0, high=4),
    ),
    _case("one-hot", lambda i: tf.one_hot(i, 4, axis=1), ints(3, 2, low=-1, high=6)),
    _case(
        "factors with strides",
        lambda x, y: tf.matmul(x[:, 1:, ::2], y[:, ::-1, :4], transpose_b=True),
        floats(2, 4, 8),
        floats(2, 5, 8),
    ),
    _case(
        "one factor for all",
        lambda x, y: (x @ y[:1], y[:1, :, :3] @ x, x[:, None] @ y),
        floats(2, 3, 4),
        floats(2, 4, 5),
    ),
    _case(
        "vectors",
        lambda x: (tf.matmul(x[:, :1], x[:, :1], transpose_a=True), x[:, :1] @ x[:1]),
        floats(3, 4),
    ),
    *(
        _case(
            f"filter {shape}, {name}",
            lambda x, w, k=keywords: tf.nn.conv2d(x, w, **k),
            _IMAGES,
            const(floats(*shape)),
        )
        for shape in ((1, 1, 4, 5), (3, 3, 4, 5), (3, 2, 2, 6), (1, 1, 2, 6), (3, 3, 1, 8))
        for name, keywords in {
            "same": {"strides": 1, "padding": "SAME"},
            "strided": {"strides": 2, "padding": "SAME"},
            "dilated": {"strides": 1, "padding": "VALID", "dilations": [2, 1]},
            "explicit": {"strides": [1, 2], "padding": [[0, 0], [2, 2], [1, 1], [0, 0]]},
        }.items()
    ),
    _case(
        "volumes",
        lambda x, w: tf.nn.conv3d(x, w, [1, 1, 2, 1, 1], "SAME"),
        floats(2, 4, 5, 3, 2),
        const(floats(2, 3, 2, 2, 3)),
    ),
    _case(
        "a multiplier",
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
        _IMAGES,
        const(floats(3, 3, 4, 2)),
    ),
    _case(
        "transposed, same", _transposed(2, "SAME"), floats(2, 5, 4, 3), const(floats(3, 3, 4, 3))
    ),
    _case(
        "transposed, with gaps",
        _transposed(3, "VALID"),
        floats(2, 3, 3, 3),
        const(floats(2, 1, 4, 3)),
    ),
    _case(
        "transposed volumes",
        lambda x, w: tf.nn.conv3d_transpose(x, w, [2, 4, 3, 4, 2], 2, "SAME"),
        floats(2, 2, 2, 2, 3),
        const(floats(3, 2, 2, 2, 3)),
    ),
    *(
        _case(
            f"{op} {name}",
            lambda x, op=op, k=keywords: getattr(raw, op)(images=x, size=[13, 5], **k),
            _IMAGES,
        )
        for op in ("ResizeBilinear", "ResizeNearestNeighbor")
        for name, keywords in {
            "plain": {},
            "corners": {"align_corners": True},
            "centres": {"half_pixel_centers": True},
        }.items()
    ),
    _case(
        "blocks",
        lambda x: tf.batch_to_space(
            tf.space_to_batch(x, [2, 3], [[1, 0], [0, 1]]) + 1, [2, 3], [[0, 1], [2, 0]]
        ),
        _IMAGES,
    ),
    _case(
        "borders",
        lambda x: [
            tf.pad(x, [[0, 0], [2, 1], [0, 3], [1, 1]], m, 7.0)
            for m in ("CONSTANT", "REFLECT", "SYMMETRIC")
        ],
        _IMAGES,
    ),
    _case(
        "tiles",
        lambda x: (tf.tile(x, [2, 1, 3]), tf.broadcast_to(x[:, :1], tf.shape(x))),
        floats(2, 3, 2),
    ),
]
