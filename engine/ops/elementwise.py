"""Element-wise arithmetic, comparisons, logic and complex numbers."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.operands import check_broadcast, check_same_shapes, widen
from engine.ops.registry import op


def _is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def _check_divisor(x: Array, y: Array) -> None:
    if _is_integer(y) and x.size and not y.all():
        raise InvalidInput("Integer division by zero.")


def _truncate_divide(x: Array, y: Array) -> Array:
    return (x - _truncate_modulo(x, y)) // y if _is_integer(x) else np.trunc(x / y)


def _divide(x: Array, y: Array) -> Array:
    return _truncate_divide(x, y) if _is_integer(x) else x / y


def _floor_divide(x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    # On floats, NumPy's // rounds the exact quotient, and TensorFlow the rounded one.
    return x // y if _is_integer(x) else np.floor(x / y)


def _truncate_modulo(x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    return np.fmod(x, y)


def _floor_modulo(x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    return np.mod(x, y)


def _power(x: Array, y: Array) -> Array:
    if not _is_integer(x):
        # NumPy takes a scalar power of one half as a square root, which differs at -inf.
        halves = x.dtype.kind == "f" and y.size == 1 and y == 0.5
        return np.where(x == -np.inf, np.inf, x**y) if halves else np.power(x, y)
    if x.size and (y < 0).any():
        raise InvalidInput(f"Integers cannot be raised to the negative power {y.min()}.")
    return np.power(x, y)


def _shift_count(y: Array) -> Array:
    return np.clip(y, 0, 8 * y.itemsize - 1)


def _squared_difference(x: Array, y: Array) -> Array:
    difference = x - y
    return difference * (difference.conj() if x.dtype.kind == "c" else difference)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


_UNARY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Angle": np.angle,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "ComplexAbs": np.abs,
    "Conj": np.conj,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Imag": np.imag,
    "Inv": np.reciprocal,
    "Invert": np.invert,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNan": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "LogicalNot": np.logical_not,
    "Neg": np.negative,
    "PopulationCount": lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")),
    "Real": np.real,
    "Reciprocal": np.reciprocal,
    "Rint": np.rint,
    "Round": np.round,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Sigmoid": _sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Atan2": np.arctan2,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Div": _divide,
    "DivNoNan": lambda x, y: np.where(y == 0, 0, x / y),
    "FloorDiv": _floor_divide,
    "FloorMod": _floor_modulo,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "LeftShift": lambda x, y: x << _shift_count(y),
    "Less": np.less,
    "LessEqual": np.less_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mod": _truncate_modulo,
    "Mul": np.multiply,
    "MulNoNan": lambda x, y: np.where(y == 0, 0, x * y),
    "NextAfter": np.nextafter,
    "Pow": _power,
    "RealDiv": _divide,
    "RightShift": lambda x, y: x >> _shift_count(y),
    "SquaredDifference": _squared_difference,
    "Sub": np.subtract,
    "TruncateDiv": _truncate_divide,
    "TruncateMod": _truncate_modulo,
    "Xdivy": lambda x, y: np.where(x == 0, 0, x / y),
    "Xlog1py": lambda x, y: np.where(x == 0, 0, x * np.log1p(y)),
    "Xlogy": lambda x, y: np.where(x == 0, 0, x * np.log(y)),
}


def _register_unary(name: str, function: Callable[..., Any]) -> None:
    @op(name)
    def unary(x: Array) -> Array:
        return function(widen(x))


def _register_binary(name: str, function: Callable[..., Any]) -> None:
    @op(name)
    def binary(x: Array, y: Array) -> Array:
        check_broadcast(x, y)
        return function(widen(x), widen(y))


for _name, _function in _UNARY.items():
    _register_unary(_name, _function)
for _name, _function in _BINARY.items():
    _register_binary(_name, _function)


@op("Equal")
def equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array:
    pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
    if not incompatible_shape_error and any(a != b and 1 not in (a, b) for a, b in pairs):
        return np.array(False)
    check_broadcast(x, y)
    return np.equal(x, y)


@op("NotEqual")
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array:
    return np.logical_not(equal(x, y, incompatible_shape_error=incompatible_shape_error))


@op("ApproximateEqual")
def approximate_equal(x: Array, y: Array, *, tolerance: float) -> Array:
    check_same_shapes(x, y)
    return np.abs(x - y) <= tolerance


@op("Complex")
def make_complex(real: Array, imag: Array) -> Array:
    dtype = np.result_type(real, np.complex64)
    result = np.empty(check_allocation(np.broadcast_shapes(real.shape, imag.shape), dtype), dtype)
    result.real, result.imag = real, imag
    return result


@op("AddN", "AccumulateNV2")
def add_n(inputs: list[Array]) -> Array:
    check_same_shapes(*inputs)
    return reduce(np.add, map(widen, inputs))


@op("Select")
def select(condition: Array, x: Array, y: Array) -> Array:
    check_same_shapes(x, y)
    if condition.ndim == 0:
        return x if condition else y
    if condition.shape not in (x.shape, x.shape[:1]):
        raise InvalidInput(
            f"The condition has shape {condition.shape}, but must be a scalar, have the values' "
            f"shape {x.shape}, or have one element for each of their rows."
        )
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@op("SelectV2")
def select_v2(condition: Array, x: Array, y: Array) -> Array:
    check_allocation(np.broadcast(condition, x, y).shape, x.dtype)
    return np.where(condition, x, y)


@op("ClipByValue")
def clip_by_value(x: Array, low: Array, high: Array) -> Array:
    if not {low.shape, high.shape} <= {(), x.shape}:
        raise InvalidInput(
            f"The bounds have shapes {low.shape} and {high.shape}, but each must be a scalar or "
            f"have the input's shape {x.shape}."
        )
    below = np.where(high < x, high, x)  # a bound of NaN is no bound
    return np.where(below < low, low, below)


@op("Cross")
def cross(a: Array, b: Array) -> Array:
    check_same_shapes(a, b)
    if a.shape[-1:] != (3,):
        raise InvalidInput(f"The last axis must have size 3, but the shape is {a.shape}.")
    return np.cross(widen(a), widen(b))
