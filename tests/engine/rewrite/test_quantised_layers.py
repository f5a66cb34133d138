"""Quantisation-aware layers as integer products, against TensorFlow's simulation of them."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import engine
from engine.backends.cpu import narrow
from engine.compile import signatures
from engine.rewrite.passes import optimise
from engine.rewrite.precision.quantised import narrow_quantised
from tests.support import oracle
from tests.support.oracle import floats, program

fake = tf.quantization.fake_quant_with_min_max_vars
VARIANTS = [oracle.VARIANTS[0], oracle.VARIANTS[2]]
ROWS = floats(3, 32)


def tfmot_weights(w):
    top = np.abs(w).reshape(-1, w.shape[-1]).max(0)
    return tf.quantization.fake_quant_with_min_max_vars_per_channel(w, -top, top, narrow_range=True)


def nvidia_weights(w):
    top = np.abs(w).reshape(-1, w.shape[-1]).max(0)
    return tf.raw_ops.QuantizeAndDequantizeV3(
        input=w, input_min=-top, input_max=top, num_bits=8, narrow_range=True, axis=w.ndim - 1
    )


def nvidia(x):
    return tf.raw_ops.QuantizeAndDequantizeV2(
        input=x, input_min=-1.7, input_max=1.7, range_given=True, narrow_range=True
    )


def third_version(x):
    return tf.raw_ops.QuantizeAndDequantizeV3(
        input=x, input_min=0.0, input_max=1.7, num_bits=8, signed_input=False
    )


tfmot = partial(fake, min=-0.7, max=1.9)
# How activations and weights are quantised.
STYLES = {
    "tfmot": (tfmot, tfmot_weights),
    "nvidia": (nvidia, nvidia_weights),
    "unsigned": (third_version, lambda w: fake(w, -0.3, 0.3, narrow_range=True)),
    "four bits": (partial(tfmot, num_bits=4), lambda w: fake(w, -0.3, 0.3, num_bits=4)),
    "weights with a zero point": (
        partial(tf.quantization.fake_quant_with_min_max_args, min=-0.7, max=1.9),
        lambda w: fake(w, -0.3, 0.2),
    ),
}


def network(values, weights, x):
    """Its last layer has no quantiser after it, so that each level shows."""

    def block(x, *sizes):
        x = tf.nn.conv2d(x, weights(floats(*sizes) / 7), 1, "SAME")
        gamma, beta, mean = (floats(16, seed=seed) / 2 for seed in range(3))
        x, _, _ = tf.compat.v1.nn.fused_batch_norm(
            x, gamma, beta, mean, np.abs(mean) + 1, is_training=False
        )
        return x

    x = skip = values(tf.nn.relu(block(values(x), 3, 3, 8, 16)))
    x = values(block(values(block(x, 3, 3, 16, 16)), 1, 1, 16, 16) + skip)
    x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [-1, 144])
    return tf.matmul(x, weights(floats(144, 16) / 7)) + floats(16)


@pytest.fixture
def graphs(monkeypatch):
    made = []

    def narrowed(graph, inputs, environment):
        made.append(narrow_quantised(optimise(graph, inputs, environment), environment))
        return made[-1]

    monkeypatch.setattr(signatures, "optimise", narrowed)
    return made


def integer_layers(graph):
    return sum(bool(node.attrs.get("narrowing")) for node in graph.nodes)


def nearly_all_rows(results, wanted):
    """Rounding may tip a value over a step, which shows in that image's scores."""
    gaps = np.abs(results[0] - wanted[0]).max(1)
    assert np.median(gaps) < 1e-4 and gaps.max() < 0.1


@pytest.mark.parametrize("style", STYLES)
def test_every_layer_is_an_integer_product(style, graphs):
    build = partial(network, *STYLES[style])
    oracle.check(program(build, floats(9, 6, 6, 8), compare=nearly_all_rows), VARIANTS)
    assert integer_layers(graphs[-1]) == 4
    assert sum("Quant" in node.op for node in graphs[-1].nodes) == 1  # the input's


def test_int8_needs_no_requests_and_the_default_stays_float32(tmp_path, monkeypatch):
    monkeypatch.setattr(narrow, "instructions_for", lambda kind: "some instructions")
    monkeypatch.setattr(narrow, "gains", lambda node, kind: True)
    images, module = floats(9, 6, 6, 8), tf.Module()
    module.serve = tf.function(
        lambda x: {"y": network(*STYLES["tfmot"], x)},
        input_signature=[tf.TensorSpec((None, 6, 6, 8), name="x")],
        autograph=False,
    )
    tf.saved_model.save(module, tmp_path, module.serve)
    for options, count in ((engine.Options(), 0), (engine.Options(precision="int8"), 4)):
        signature = engine.load(tmp_path, options).signature()
        assert sum(map(integer_layers, signature.plan.steps)) == count
        assert signature.unbatchable_reason is None
        nearly_all_rows([signature({"x": images})["y"]], [module.serve(images)["y"].numpy()])
    assert signature.precision.in_use == "int8"


def test_a_transposed_matrix(graphs):
    def build(x):
        return tf.matmul(tfmot(x), fake(floats(16, 32), -2.0, 1.0), transpose_b=True)

    oracle.check(program(build, ROWS), VARIANTS)
    assert integer_layers(graphs[-1]) == 1


def test_a_nan_is_not_given_a_level(graphs):
    rows = np.where(np.arange(3)[:, None] == 1, np.float32("nan"), ROWS)

    def build(x):
        return tfmot(tf.matmul(tfmot(x), tfmot_weights(floats(32, 16) / 7)))

    signature = oracle.engine_signature(oracle.trace(program(build, rows)), "cpu", lambda s: s)
    assert np.isnan(signature({"in000": rows})["out000"]).all(1).tolist() == [False, True, False]
    assert integer_layers(graphs[-1]) == 1


@pytest.mark.parametrize(
    ("values", "weights"),
    [
        pytest.param(tfmot, tf.constant, id="float weights"),
        pytest.param(tf.identity, tfmot_weights, id="float inputs"),
        pytest.param(partial(tfmot, num_bits=16), tfmot_weights, id="inputs of 16 bits"),
        pytest.param(tfmot, lambda w: fake(w, -2.0, 2.0, num_bits=12), id="weights of 12 bits"),
        pytest.param(lambda x: tfmot(x) + 0.001, tfmot_weights, id="moved off the grid"),
        pytest.param(
            lambda x: tf.quantization.quantize_and_dequantize_v2(x, 0.0, 0.0),
            nvidia_weights,
            id="the batch's own range",
        ),
    ],
)
def test_other_layers_are_left_alone(values, weights, graphs):
    oracle.check(program(lambda x: values(x) @ weights(floats(32, 16)), ROWS), VARIANTS[:1])
    assert integer_layers(graphs[-1]) == 0
