"""Models that were exported in bfloat16 or float16, against TensorFlow."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import jax2tf
from keras import layers

import engine
from engine.compile.breakdown import every_step
from engine.dtypes import BFLOAT16
from engine.ir.graph import Graph
from engine.rewrite.fuse.search import find_composites
from tests.support import oracle
from tests.support.oracle import floats, ints, program
from tests.support.serving import ROOT

IMAGES = floats(3, 8, 8, 8)
WORDS = ints(3, 10, low=1, high=50) * (np.arange(10) < np.int32([[10], [6], [3]]))
VARIANTS = [oracle.VARIANTS[2], oracle.VARIANTS[5]]
halves = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


def convolutional(dtype):
    image = keras.Input(IMAGES.shape[1:])
    x = layers.Conv2D(16, 3, padding="same", use_bias=False, dtype=dtype)(image)
    x = layers.BatchNormalization(moving_mean_initializer="uniform", dtype=dtype)(x)
    x = skip = layers.ReLU(dtype=dtype)(x)
    x = layers.DepthwiseConv2D(3, padding="same", activation="swish", dtype=dtype)(x)
    x = layers.Add(dtype=dtype)([layers.Conv2D(16, 1, dtype=dtype)(x), skip])
    x = layers.GlobalAveragePooling2D(dtype=dtype)(x)
    return keras.Model(image, layers.Dense(5, activation="softmax", dtype=dtype)(x)), IMAGES


def embedded(dtype):
    words = keras.Input(WORDS.shape[1:], dtype="int32")
    return words, layers.Embedding(50, 16, "he_normal", mask_zero=True, dtype=dtype)(words)


def transformer(dtype):
    words, x = embedded(dtype)
    x = layers.Add(dtype=dtype)([x, layers.MultiHeadAttention(2, 8, dtype=dtype)(x, x)])
    x = layers.LayerNormalization(dtype=dtype)(x)
    return keras.Model(words, layers.Dense(32, activation="gelu", dtype=dtype)(x)), WORDS


def recurrent(dtype):
    words, x = embedded(dtype)
    lstm = layers.LSTM(8, recurrent_initializer="glorot_uniform", dtype=dtype)
    return keras.Model(words, lstm(x)), WORDS


def jax_attention(dtype):
    def weights(*shape, seed=0):
        return jnp.asarray(floats(*shape, seed=seed) / 4, dtype)

    def model(x):
        x = x.astype(dtype)
        q, k, v = (jnp.einsum("bsd,dhk->bshk", x, weights(8, 2, 4, seed=i)) for i in range(3))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q / 2, k)
        scores = jnp.where(jnp.tril(jnp.ones((8, 8), bool)), scores, jnp.finfo(dtype).min)
        x = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)
        return jax.nn.gelu(x @ weights(8, 16) + weights(16))

    return jax2tf.convert(model, polymorphic_shapes=["b, ..."]), IMAGES[:, 0]


@pytest.mark.parametrize(
    ("build", "dtype", "fused"),
    [
        (convolutional, "mixed_float16", {"Layer", "Swish"}),
        (convolutional, "bfloat16", {"Layer", "Swish"}),
        (transformer, "mixed_bfloat16", {"Attention", "LayerNorm", "Gelu"}),
        (transformer, "float16", {"Attention", "LayerNorm", "Gelu"}),
        (recurrent, "mixed_float16", {"Recurrent"}),
        (jax_attention, "bfloat16", {"Attention", "Gelu"}),
        (jax_attention, "float16", {"Attention", "Gelu"}),
    ],
)
def test_a_network_fuses_as_in_float32(build, dtype, fused, tmp_path):
    keras.utils.set_random_seed(0)
    (model, x), module = build(dtype), tf.Module()
    module.weights = [weight.value for weight in getattr(model, "variables", ())]
    spec = tf.TensorSpec((None, *x.shape[1:]), x.dtype, "x")
    module.serve = tf.function(lambda x: {"y": model(x)}, input_signature=[spec], autograph=False)
    tf.saved_model.save(module, tmp_path, module.serve)
    signature = engine.load(tmp_path, engine.Options(device="cpu")).signature()

    oracle.assert_same(signature({"x": x})["y"], module.serve(x)["y"].numpy())
    steps = list(every_step(signature.plan))
    assert "reference" not in {step.backend for step in steps}
    assert not signature.placement.cpu_fallbacks and signature.unbatchable_reason is None
    nodes = [node for step in steps for node in step.nodes]
    composites = [c for each in find_composites(Graph((), nodes, ())).values() for c in each]
    assert fused <= {n.op for n in nodes} | {
        getattr(c, "kind", type(c).__name__) for c in composites
    }
    assert sum(node.op == "RoundTo" for node in nodes) <= 1  # the input's


def product(x, dtype):
    """Of 1,001 and its neighbours in float32, which need more digits than either half has."""
    return tf.matmul(tf.cast(x, dtype), tf.constant([[1024.0], [1.0]], dtype))


def rounding_error(x, dtype):
    exact = tf.matmul(x, [[1024.0], [1.0]])
    return exact - tf.cast(tf.cast(exact, dtype), "float32")


def round_trip(x, dtype):
    return tf.cast(tf.cast(tf.matmul(x, [[1024.0], [1.0]]), dtype), "float32") - 1024


def masked_throughout(x, dtype):
    scores = tf.matmul(tf.cast(x, dtype), tf.constant(floats(2, 4), dtype))
    return tf.nn.softmax(scores + tf.cast(x[:, :1], dtype) * -30000)


def accumulated(x, dtype):
    start = tf.cast(x, dtype) * 4096
    return tf.while_loop(lambda i, _: i < 9, lambda i, total: (i + 1, total + 1), (0, start))[1]


# Each would give another answer in float32.
ROUNDINGS = {
    "positions": lambda x, dtype: tf.sin(tf.cast(tf.cast(x * 4099, "int32"), dtype)),
    "absorbed term": lambda x, dtype: tf.cast(x, dtype) + 8192 - 8192,
    "output": lambda x, dtype: tf.cast(product(x, dtype), "float32"),
    "comparison": lambda x, dtype: product(x, dtype) > 1024,
    "tie": lambda x, dtype: tf.argmax(tf.reshape(product(x, dtype), [-1])),
    "angle": lambda x, dtype: tf.sin(product(x, dtype)),
    "rounding error": rounding_error,
    "round trip": round_trip,
    "masked throughout": masked_throughout,
    "loop": accumulated,
}


@halves
@pytest.mark.parametrize("name", ROUNDINGS)
def test_roundings_that_show_are_kept(name, dtype):
    x = np.float32([[1, 0.125], [1, 0.25], [1, 0.375]])
    oracle.check(program(lambda x: ROUNDINGS[name](x, dtype), x, tolerance=1e-5), VARIANTS)


@halves
def test_a_sum_over_its_count_keeps_its_shape(dtype):
    oracle.check(program(lambda x: tf.reduce_sum(x, 1) / 6, floats(3, 6, dtype=dtype)), VARIANTS)


@halves
def test_a_large_table_stays_narrow(dtype):
    table = floats(4096, 128, dtype=dtype)
    case = program(lambda ids: tf.gather(table, ids) * 2, WORDS)
    oracle.check(case, VARIANTS)
    signature = oracle.engine_signature(oracle.trace(case), "both", lambda shape: shape)
    nodes = [node for step in signature.plan.steps for node in step.nodes]
    assert [node.inputs[0].dtype.name for node in nodes if node.op == "Gather"] == [dtype]


OPEN_AND_CALL = """
import os, pathlib, sys, numpy as np, engine
from engine.compile.isolation import Nursery
(nursery := Nursery()).fork_now()
package = nursery.compile(folder := pathlib.Path(sys.argv[1]), engine.Options())
np.savez(folder / "rows", **package.open().predict({"ids": np.arange(4096, dtype="int32")}))
print(*map(os.path.getsize, package.paths))
"""


def test_processes_map_one_copy_of_a_bfloat16_table(tmp_path):
    table, module = floats(4096, 256, dtype=BFLOAT16), tf.Module()
    module.table = tf.Variable(table)
    module.serve = tf.function(
        lambda ids: {"rows": tf.cast(tf.gather(module.table, ids), "float32")},
        input_signature=[tf.TensorSpec([None], "int32", "ids")],
        autograph=False,
    )
    tf.saved_model.save(module, tmp_path, module.serve)
    sizes = subprocess.check_output([sys.executable, "-c", OPEN_AND_CALL, tmp_path], cwd=ROOT)
    shared, rest = map(int, sizes.split())
    assert shared == pytest.approx(table.nbytes, rel=0.1) and rest < table.nbytes / 10
    np.testing.assert_array_equal(np.load(tmp_path / "rows.npz")["rows"], table.astype("float32"))


@pytest.mark.parametrize("device", ["cpu", "host"])
@pytest.mark.parametrize("dtype", [BFLOAT16, np.dtype("float16")], ids=str)
def test_every_value_and_every_tie_converts_as_in_tensorflow(dtype, device):
    every = np.arange(1 << 16, dtype="uint16").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype("float32")
        ties = wide[1:] / 2 + wide[:-1] / 2
        x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.float32([65519, 65520, 3.4e38])])
    x = x[~(np.abs(x) < 2.0**-126)]  # TensorFlow flushes these to zero

    def build(x, every):
        narrow = tf.cast(x, dtype)
        return narrow, tf.cast(narrow, "float32"), tf.cast(every, "float32")

    case = program(build, x, every, tolerance=0)
    oracle.check(case, [(device, device, lambda shape: shape)])
