"""Arithmetic and conversions, with the values at which XLA and TensorFlow part."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from tests.engine.frontends.stablehlo.exported import check, export
from tests.support.oracle import floats

EDGES = np.float32([0, -0.0, 0.5, -0.5, 1.5, -2.5, 1, -1, 3, 7e9, -7e9, np.inf, -np.inf, np.nan])
UNARY = """abs neg sign floor ceil exp expm1 log log1p sqrt rsqrt cbrt tanh logistic is_finite erf
erfc asinh atan""".split()  # noqa: SIM905


def pairs(values):
    return np.array(list(itertools.product(values, repeat=2)), values.dtype).T


def integer_edges(dtype):
    limits, width = np.iinfo(dtype), 8 * np.dtype(dtype).itemsize
    wide = np.int64([0, 1, 2, 3, 7, -1, -2, -7, width - 1, width, width + 1]).astype(dtype)
    return pairs(np.concatenate([wide, np.array([limits.min, limits.max], dtype)]))


def on_floats(x, y):
    roundings = [lax.round(x, method) for method in lax.RoundingMethod]
    tests = [op(x, y) for op in (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)]
    both = [op(x, y) for op in (lax.add, lax.sub, lax.mul, lax.div, lax.max, lax.min, lax.atan2)]
    signs = [jnp.signbit(x), jnp.copysign(1, y)]
    clipped = [lax.clamp(y, x, y + 1), jax.nn.relu(x), jax.nn.relu6(x), jax.nn.sigmoid(x)]
    return [getattr(lax, name)(x) for name in UNARY], roundings, tests, both, signs, clipped


def on_integers(x, y):
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    ops = lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.lt, *shifts
    bits = [x & y, x | y, x ^ y, ~x, lax.clz(x), lax.population_count(x), lax.sign(x)]
    return [op(x, y) for op in ops], bits, x // y, x % y, x // 3, x % 3, jnp.abs(x), x**3


def conversions(x):
    names = "bool int8 uint8 int16 int32 uint32 float16 bfloat16".split()  # noqa: SIM905
    return [x.astype(name) for name in names]


def narrow_floats(x):
    names = "float8_e4m3fn", "float8_e5m2", "bfloat16"
    rounded = [lax.optimization_barrier(x.astype(name)).astype("float32") for name in names]
    return rounded, [lax.reduce_precision(x, *bits) for bits in ((5, 10), (8, 7), (4, 3), (8, 23))]


def on_complex(x, y):
    z = lax.complex(x, y)
    return jnp.abs(z), z.real, z.imag, jnp.exp(z) * z / (z + 3), jnp.conj(z), z == z.real


def special_functions(x):
    functions = special.erfinv, special.gammaln, special.digamma, special.ndtri, jnp.arcsin
    return (
        [f(x) for f in (*functions, jnp.sinh, jnp.cosh, jnp.sin, jnp.cos, jnp.tan)],
        x**x,
        x % 0.3,
    )


def activations(x):
    names = "gelu silu elu selu softplus hard_swish leaky_relu log_sigmoid softmax log_softmax"
    return [getattr(jax.nn, name)(x) for name in names.split()], jax.nn.gelu(x, approximate=False)


def bit_casts(x):
    halves = lax.bitcast_convert_type(x, "uint16")
    return halves, lax.bitcast_convert_type(halves, "float32"), x.view("int32")


def random_draws(seed):
    key = jax.random.key(seed)
    first, second = jax.random.split(jax.random.fold_in(key, 3))
    return (
        jax.random.bits(first, (5,)),
        jax.random.uniform(second, (2, 3)),
        jax.random.normal(key, (7,)),
        jax.random.randint(key, (4,), 0, 10),
        jax.random.categorical(key, jnp.arange(12.0).reshape(3, 4) / 9),
        jax.random.permutation(key, 6),
    )


def generated_bits(state):
    sizes = {"uint32": (3, 3), "uint8": (5,), "uint16": (2, 4)}
    return [lax.rng_bit_generator(state, shape, dtype) for dtype, shape in sizes.items()]


@pytest.mark.parametrize(
    "case",
    [
        export("floats", on_floats, *pairs(EDGES), shapes=None),
        *(
            export(dtype, on_integers, *integer_edges(dtype), x64=dtype == "int64", falls_back=True)
            for dtype in ("int8", "int32", "uint32", "int64")
        ),
        export(
            "booleans",
            lambda x, y: (x & y, x | y, x ^ y, ~x, x < y, lax.max(x, y)),
            *pairs(np.array([True, False])),
        ),
        export("from floats", conversions, np.float32([*EDGES, 255.9, 256, -129, 2**31, 65520])),
        export("from integers", conversions, np.int32([0, 1, -1, 300, 70_000, 2**31 - 1])),
        export("narrow floats", narrow_floats, np.float32([*EDGES[:9], 0.3, 1e-3, 100.7, 239])),
        export("int4", lambda x: x.astype("int4").astype("int32") * 2, np.int8([-8, -1, 7])),
        export("complex", on_complex, floats(3, 4), floats(3, 4, seed=1), batches=True),
        export("special", special_functions, floats(9, low=0.05, high=0.95), shapes=None),
        export("activations", activations, floats(4, 9, low=-8, high=8), batches=True),
        export("float16", activations, floats(4, 9, dtype="float16"), tolerance=8e-3),
        export("bit casts", bit_casts, floats(3, 2), shapes=None),
        export("random", random_draws, np.int32(7), shapes=None),
        export("rbg", generated_bits, np.uint32([1, 2, 2**32 - 1, 2**32 - 1]), shapes=None),
    ],
)
def test_answers(case):
    check(case)
