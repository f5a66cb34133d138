"""Arithmetic that TensorFlow has no op for."""

import math

import ml_dtypes
import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ir.dims import Shape
from engine.ir.facts import shape, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.arguments import vector
from engine.ops.operands import check_broadcast, widen
from engine.ops.random.philox import Philox
from engine.ops.registry import op
from engine.ops.rules.kinds import BROADCASTING, UNARY


@op("RoundTo", schema="", like=UNARY)
def round_to(x: Array, *, narrow: DType) -> Array:
    """The result keeps the dtype of `x`."""
    return x.astype(narrow)


@op("ReducePrecision", schema="", like=UNARY)
def reduce_precision(x: Array, *, exponent_bits: int, mantissa_bits: int) -> Array:
    """Ties go to even. The narrower format has no subnormal numbers."""
    own, result = ml_dtypes.finfo(x.dtype), x
    if (dropped := own.nmant - mantissa_bits) > 0:
        bits = x.view(f"u{x.itemsize}")
        bits = bits + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1)
        result = np.asarray(bits >> dropped << dropped).view(x.dtype)
    if exponent_bits < own.nexp:
        bias, size = 2 ** (exponent_bits - 1) - 1, np.abs(result)
        limited = np.where(size < 2.0 ** (1 - bias), 0, size)
        result = np.copysign(np.where(size >= 2.0 ** (bias + 1), np.inf, limited), x)
    return np.where(np.isnan(x), x, result)


@op("CubeRoot", schema="", like=UNARY)
def cube_root(x: Array) -> Array:
    return np.cbrt(widen(x))


@op("LeadingZeros", schema="", like=UNARY)
def leading_zeros(x: Array) -> Array:
    bits, width = x.view(f"u{x.itemsize}"), 8 * x.itemsize
    for step in range(int(math.log2(width))):
        bits = bits | bits >> (1 << step)
    return width - np.bitwise_count(bits)


@op("IntegerPower", schema="", like=BROADCASTING)
def integer_power(x: Array, y: Array) -> Array:
    """A negative power rounds towards zero."""
    check_broadcast(x, y)
    return np.where(y < 0, np.where(np.abs(x) == 1, x ** (y & 1), 0), x ** np.maximum(y, 0))


def _bits_shape(node: Node) -> list[Shape | None]:
    return [shape(node.inputs[0]), sizes(node.inputs[1])]


@op("PhiloxBits", schema="", shape=_bits_shape)
def philox_bits(state: Array, shape: Array, *, dtype: DType) -> tuple[Array, Array]:
    """The state is a key and a counter. Without the counter's high half, the key stands in."""
    if state.shape not in ((2,), (3,)) or state.dtype != np.uint64:
        raise InvalidInput(f"A generator's state must be 2 or 3 uint64s, but is {state.shape}.")
    count = math.prod(check_allocation(vector(shape, "shape"), np.uint64))
    key, low, high = [*state.tolist(), state[0]][:3]
    generator = Philox.of(key, low, high)
    words = generator.words(count * (2 if dtype.itemsize == 8 else 1))
    bits = words.view(dtype) if dtype.itemsize == 8 else words.astype(dtype)
    after = np.array([key, *generator.skip(len(words) // 4).state()[:2]], np.uint64)
    return after[: len(state)], bits[:count].reshape(shape)
