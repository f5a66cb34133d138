"""Ordinary networks give TensorFlow's answers, as one batched region on the CPU back end."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from tests.support.exports import (
    assert_one_batched_region,
    check_export,
    export_function,
    export_layers,
)
from tests.support.oracle import floats, ints

IMAGES = floats(4, 12, 12, 3)
STEPS = floats(4, 6, 8)
ACTIVATIONS = """
    celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu
    log_sigmoid log_softmax mish relu6 selu silu soft_shrink softplus softsign sparse_plus
    sparsemax squareplus tanh_shrink
"""


def chain(x, *stack):
    for layer in stack:
        x = layer(x)
    return x


def inverted_residuals(x):
    x = chain(x, layers.Rescaling(0.5), layers.Conv2D(8, 3, 2, "same"), layers.BatchNormalization())
    wide = chain(
        x,
        layers.Conv2D(16, 1, activation="hard_silu"),
        layers.DepthwiseConv2D(5, padding="same"),
        layers.BatchNormalization(),
    )
    gate = chain(wide, layers.GlobalAveragePooling2D(keepdims=True), layers.Conv2D(16, 1))
    x = x + layers.Conv2D(8, 1)(wide * ops.sigmoid(gate))
    next_block = chain(
        x,
        layers.Conv2D(8, 7, padding="same", groups=8),
        layers.LayerNormalization(),
        layers.Dense(8, "gelu"),
    )
    pooled = layers.AveragePooling2D(3, 1, "same")(x)
    return chain([pooled, next_block], layers.Concatenate(), layers.GlobalMaxPooling2D())


def other_ranks(steps, volume):
    return [
        chain(
            steps,
            layers.ZeroPadding1D(3),
            layers.SeparableConv1D(4, 3, dilation_rate=2),
            layers.Conv1DTranspose(4, 3, 2),
            layers.Cropping1D(1),
            layers.UpSampling1D(),
        ),
        chain(
            volume,
            layers.Conv3D(4, 3, padding="same"),
            layers.MaxPooling3D(),
            layers.Conv3DTranspose(3, 2, 2),
            layers.UpSampling3D(),
        ),
    ]


def normalisations(x):
    return [
        layers.GroupNormalization(2)(x),
        layers.UnitNormalization()(x),
        layers.RMSNormalization()(x),
        layers.LayerNormalization(axis=[1, 2])(x),
        layers.PReLU("glorot_uniform")(x),
        layers.Softmax(axis=1)(x),
    ]


def attentions(x):
    return [
        layers.Attention(use_scale=True)([x, x], use_causal_mask=True),
        layers.AdditiveAttention()([x, x]),
        layers.GroupQueryAttention(4, 4, 2)(x, x),
        layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True),
    ]


def crosses_and_experts(ids, numbers):
    vectors = layers.Embedding(10, 4)(ids)
    first = x = layers.Concatenate()([layers.Flatten()(vectors), numbers])
    for _ in range(2):
        x = first * layers.Dense(14)(x) + x
    experts = ops.stack([layers.Dense(4, "relu")(x) for _ in range(3)], 1)
    mixed = ops.einsum("be,bed->bd", layers.Dense(3, "softmax")(x), experts)
    return layers.Dense(1, "sigmoid")(mixed), ops.top_k(x, 3)[1], ops.median(x, 1)


def quantised(x):
    network = keras.Sequential([keras.Input(x.shape[1:]), layers.Dense(64)])
    network.quantize("int8")
    return network(x)


LAYERS = {
    "inverted residuals": (inverted_residuals, IMAGES),
    "1-D and 3-D": (other_ranks, STEPS, floats(4, 4, 4, 4, 2)),
    "normalisations": (normalisations, STEPS),
    "activations": (lambda x: [layers.Activation(a)(x) for a in ACTIVATIONS.split()], STEPS),
    "attentions": (attentions, STEPS),
    "recommender": (crosses_and_experts, ints(4, 3, low=0), floats(4, 2)),
    "int8": (quantised, floats(4, 2, 64)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_keras_layers(name, tmp_path):
    network, *inputs = LAYERS[name]
    export_layers(tmp_path, network, *inputs)
    assert_one_batched_region(check_export(tmp_path, *inputs))


def attend(x, allowed=True):
    scores = tf.where(allowed, x @ floats(8, 8) @ tf.linalg.matrix_transpose(x), -1e9)
    return tf.nn.softmax(scores) @ x


def vision_transformer(images):
    count = tf.shape(images)[0]
    shifted = tf.roll(images, [-2, 2], [1, 2])
    patches = tf.image.extract_patches(shifted, [1, 4, 4, 1], [1, 3, 3, 1], [1] * 4, "SAME")
    tokens = tf.reshape(patches, [count, -1, 48]) @ floats(48, 8) / 10
    return attend(tf.concat([tf.repeat(floats(1, 1, 8), count, 0), tokens], 1))[:, 0]


def decoder(ids):
    length = tf.shape(ids)[1]
    angles = tf.range(tf.cast(length, tf.float32))[:, None] * np.float32([1, 0.1, 0.01, 0.001])
    x = tf.gather(floats(10, 8), ids) + tf.concat([tf.sin(angles), tf.cos(angles)], 1)
    x = attend(x + tf.linspace(0.0, 1.0, length)[:, None], window_of(length))
    last = tf.reduce_sum(tf.cast(ids > 0, tf.int32), 1) - 1
    return tf.gather(x, last, batch_dims=1)


def window_of(length):
    return tf.linalg.band_part(tf.ones([length, length]), 3, 0) - tf.eye(length) > 0


@pytest.mark.parametrize(
    ("function", "inputs", "any_size"),
    [(vision_transformer, IMAGES, ()), (decoder, ints(4, 7, low=1), (1,))],
    ids=["vision transformer", "decoder of any length"],
)
def test_transformers(function, inputs, any_size, tmp_path):
    export_function(tmp_path, function, inputs, any_size=any_size)
    assert_one_batched_region(check_export(tmp_path, inputs))
