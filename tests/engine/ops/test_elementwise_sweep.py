"""Every element-wise op over the whole float32 range, by relative error, on every back end.

A result may match TensorFlow in float32, or in float64 where float32 has lost digits there.
"""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tests.gpu.fixtures import gpu  # noqa: F401 (a fixture)
from tests.support import oracle
from tests.support.native_builds import FLAGS, using
from tests.support.oracle import program, rng_for

UNITS = 8  # in the last place
TINY = 4 * np.finfo(np.float32).tiny  # TensorFlow flushes what is subnormal
_SIZES = np.concatenate(
    [
        np.geomspace(1.2e-38, 3.4e38, 1500),
        np.linspace(0.01, 20, 1500),
        np.linspace(20, 110, 300),
        1 + np.geomspace(1e-7, 0.1, 50),
        1 - np.geomspace(1e-7, 0.1, 50),
        [0, 0.5, 1, 1.5, 2, 2.5, 3, 6, np.inf, np.nan],
    ]
)
X = np.float32([*_SIZES, *-_SIZES])
Y = np.where(np.arange(len(X)) % 2, rng_for("sweep").permutation(X), np.roll(X, 3))

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv
    IsFinite IsInf IsNan LeakyRelu Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh"""
BINARY = """AddV2 Atan2 DivNoNan Equal FloorMod Greater LessEqual Maximum Minimum Mod Mul MulNoNan
    Pow RealDiv SquaredDifference Sub Xdivy Xlog1py Xlogy"""


def raw(op):
    names = [argument.name for argument in op_def_registry.get(op).input_arg]
    return lambda *inputs: getattr(tf.raw_ops, op)(**dict(zip(names, inputs, strict=True)))


def exponential_unit(function):
    """TensorFlow's subtracts 1 from exp(x), which leaves nothing of a tiny x in float64 either."""

    def steadied(x):
        far = tf.constant(-1e3, x.dtype)
        return tf.where(x < 0, -function(far) * tf.math.expm1(x), function(x))

    return lambda x: steadied(x) if x.dtype == tf.float64 else function(x)


def through_a_layer(function):
    """Where a layer's kernel takes the function in."""
    return lambda x: function(x[:, None] @ tf.ones([1, 1], x.dtype))[:, 0]


def hard_swish(x):
    return x * (tf.nn.relu6(x + 3) * np.float32(1 / 6).item())


# With the units that rounding an exponent's argument costs TensorFlow itself.
PATTERNS = {
    "sigmoid in a product": (lambda x: tf.sigmoid(x) * tf.ones_like(x), UNITS),
    "swish": (lambda x: x * tf.sigmoid(x), UNITS),
    "hard sigmoid": (lambda x: tf.nn.relu6(x + 3) / 6, UNITS),
    "hard swish": (hard_swish, UNITS),
    "gelu": (tf.nn.gelu, 128),
    "softmax": (lambda x: tf.nn.softmax(tf.stack([x, tf.zeros_like(x)], 1))[:, 0], UNITS),
}
FUNCTIONS = {
    **{op: (raw(op), [X], UNITS) for op in UNARY.split()},
    **{op: (exponential_unit(raw(op)), [X], UNITS) for op in ("Elu", "Selu")},
    **{op: (raw(op), [X, Y], UNITS) for op in BINARY.split()},
    **{name: (function, [X], units) for name, (function, units) in PATTERNS.items()},
    **{
        f"{name} after a layer": (through_a_layer(function), [X], units)
        for name, (function, units) in {
            **PATTERNS,
            "Sigmoid": (tf.sigmoid, UNITS),
            "Tanh": (tf.tanh, UNITS),
        }.items()
    },
}
BOUNDS = {"Tanh": 1, "Sigmoid": 1, "Erf": 1, "Sin": 1, "Cos": 1, "Softsign": 1, "softmax": 1}


def check(name, device):
    function, inputs, units = FUNCTIONS[name]
    traced = oracle.trace(program(function, *inputs))
    wide = oracle.trace(program(function, *(x.astype(np.float64) for x in inputs)))
    signature = oracle.engine_signature(traced, device, lambda _: [None])
    (got,) = signature(dict(zip(signature.inputs, inputs, strict=True))).values()
    assert not signature.placement.cpu_fallbacks
    with np.errstate(all="ignore"):
        answers = [oracle.tensorflow_answer(t)[0].astype(np.float32) for t in (traced, wide)]
        # A flushed factor takes a product with it.
        floor = TINY * np.clip(np.nan_to_num(np.abs(X)), 1, 128)
        is_right = [np.isclose(got, want, units * 2.0**-23, floor, True) for want in answers]
    wrong = ~np.logical_or(*is_right)
    samples = np.stack([*inputs, got, *answers], 1)[wrong]
    assert not wrong.any(), f"{wrong.sum()} wrong:\n{samples[:: 1 + len(samples) // 6]}"
    assert not (np.abs(got) > BOUNDS.get(name.removesuffix(" after a layer"), np.inf)).any()


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("device", ["reference", "host"])
def test_without_onnx_runtime(name, device):
    check(name, device)


@pytest.mark.parametrize("build", [*FLAGS, None])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_cpu(name, build):
    with using(build):
        check(name, "cpu")


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if "layer" not in name])  # TF32
def test_cuda(name, gpu):  # noqa: F811
    check(name, "cuda")
