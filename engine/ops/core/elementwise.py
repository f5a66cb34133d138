"""Element-wise arithmetic, comparisons, logic and complex numbers."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Rows, State
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import Decline, require
from engine.ir.dims import Shape
from engine.ir.facts import constant, rank, shape, static_shape
from engine.ir.graph import Node
from engine.ir.op import RowRule
from engine.limits import check_allocation
from engine.ops.operands import check_broadcast, check_same_shapes, widen
from engine.ops.registry import op
from engine.ops.rules.kinds import BROADCASTING, UNARY
from engine.ops.rules.masks import longest_rows, sequence_mask_rows
from engine.ops.rules.offsets import (
    clamped_rows,
    distance_rows,
    shifted_rows,
    stretched_splits_rows,
)
from engine.ops.rules.padding import step_by_step_rows
from engine.ops.rules.pointers import pinned_size_rows
from engine.ops.rules.rows import paired_rows
from engine.ops.rules.shapes import same_shape
from engine.ops.rules.sparse import bounded_widths_rows
from engine.ops.rules.splits import (
    added_total_rows,
    equal_splits_rows,
    equal_totals_rows,
    positive_splits_rows,
)
from engine.ops.rules.values import (
    arithmetic_value,
    chosen_size_value,
    either_value,
    symbolic_source,
)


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
    "Invert": np.invert,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNan": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "LogicalNot": np.logical_not,
    "PopulationCount": lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")),
    "Real": np.real,
    "Reciprocal": np.reciprocal,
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
    "Atan2": np.arctan2,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Div": _divide,
    "DivNoNan": lambda x, y: np.where(y == 0, 0, x / y),
    "LeftShift": lambda x, y: x << _shift_count(y),
    "LogicalAnd": np.logical_and,
    "Mod": _truncate_modulo,
    "MulNoNan": lambda x, y: np.where(y == 0, 0, x * y),
    "NextAfter": np.nextafter,
    "Pow": _power,
    "RightShift": lambda x, y: x >> _shift_count(y),
    "SquaredDifference": _squared_difference,
    "TruncateDiv": _truncate_divide,
    "Xdivy": lambda x, y: np.where(x == 0, 0, x / y),
    "Xlog1py": lambda x, y: np.where(x == 0, 0, x * np.log1p(y)),
    "Xlogy": lambda x, y: np.where(x == 0, 0, x * np.log(y)),
}


def _negate_value(node: Node) -> Any:
    return np.array([dims.product([-1, item]) for item in symbolic_source(node).flat], object)


def _unary(function: Callable[..., Any], x: Array) -> Array:
    return function(widen(x))


def _binary(function: Callable[..., Any], x: Array, y: Array) -> Array:
    check_broadcast(x, y)
    return function(widen(x), widen(y))


def _arithmetic(name: str, function: Callable[..., Any], *rows: RowRule, **options: Any) -> None:
    """An op that graphs also apply to sizes, and to the positions of rows."""
    register = op(name, like=BROADCASTING, value=arithmetic_value, rows=rows, **options)
    register(partial(_binary, function))


for _name, _function in _UNARY.items():
    op(_name, like=UNARY)(partial(_unary, _function))
for _name, _function in _BINARY.items():
    op(_name, like=BROADCASTING)(partial(_binary, _function))
op("LogicalOr", like=BROADCASTING, value=either_value)(partial(_binary, np.logical_or))
op("Neg", like=UNARY, value=_negate_value)(partial(_unary, np.negative))
_arithmetic("Add", np.add, shifted_rows, added_total_rows)
_arithmetic("Sub", np.subtract, distance_rows, shifted_rows)
_arithmetic("Mul", np.multiply, stretched_splits_rows)
_arithmetic("FloorDiv", _floor_divide)
_arithmetic("FloorMod", _floor_modulo)
_arithmetic("Maximum", np.maximum, longest_rows, clamped_rows)
_arithmetic("Minimum", np.minimum, pinned_size_rows, clamped_rows, sees_mixed=True)
_arithmetic("Less", np.less, sequence_mask_rows, bounded_widths_rows)
_arithmetic("LessEqual", np.less_equal, bounded_widths_rows, positive_splits_rows)
_arithmetic("Greater", np.greater, bounded_widths_rows)
_arithmetic("GreaterEqual", np.greater_equal, bounded_widths_rows)


@op("Equal", like=BROADCASTING, value=arithmetic_value, rows=[equal_totals_rows, equal_splits_rows])
def equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array:
    pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
    if not incompatible_shape_error and any(a != b and 1 not in (a, b) for a, b in pairs):
        return np.array(False)
    check_broadcast(x, y)
    return np.equal(x, y)


@op("NotEqual", like=BROADCASTING, value=arithmetic_value)
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array:
    return np.logical_not(equal(x, y, incompatible_shape_error=incompatible_shape_error))


@op("ApproximateEqual", like=BROADCASTING)
def approximate_equal(x: Array, y: Array, *, tolerance: float) -> Array:
    check_same_shapes(x, y)
    return np.abs(x - y) <= tolerance


@op("Complex", like=BROADCASTING)
def make_complex(real: Array, imag: Array) -> Array:
    dtype = np.result_type(real, np.complex64)
    result = np.empty(check_allocation(np.broadcast_shapes(real.shape, imag.shape), dtype), dtype)
    result.real, result.imag = real, imag
    return result


@op("AddN", like=BROADCASTING)
def add_n(inputs: list[Array]) -> Array:
    check_same_shapes(*inputs)
    return reduce(np.add, map(widen, inputs))


def _select_shape(node: Node) -> Shape:
    return tuple(map(dims.same, shape(node.inputs[1]), shape(node.inputs[2])))


def _select_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    condition, then, otherwise = states
    require(isinstance(then, Rows) and then == otherwise)
    spans_rows = rank(node.inputs[0]) > then.axis
    require(condition == (then if spans_rows else SHARED))
    return then


@op(
    "SelectRows",
    schema="Select",
    shape=_select_shape,
    value=chosen_size_value,
    rows=[step_by_step_rows, _select_rows],
)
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


def _select_value(node: Node) -> Any:
    chosen = node.inputs[1 if constant(node.inputs[0]).item() else 2]
    if chosen.symbolic_value is None:
        raise Decline
    return np.broadcast_to(chosen.symbolic_value, static_shape(node.outputs[0]))


@op("Select", schema="SelectV2", like=BROADCASTING, value=_select_value)
def select_v2(condition: Array, x: Array, y: Array) -> Array:
    check_allocation(np.broadcast(condition, x, y).shape, x.dtype)
    return np.where(condition, x, y)


@op("ClipByValue", like=BROADCASTING)
def clip_by_value(x: Array, low: Array, high: Array) -> Array:
    if not {low.shape, high.shape} <= {(), x.shape}:
        raise InvalidInput(
            f"The bounds have shapes {low.shape} and {high.shape}, but each must be a scalar or "
            f"have the input's shape {x.shape}."
        )
    below = np.where(high < x, high, x)  # a bound of NaN is no bound
    return np.where(below < low, low, below)


@op("Cross", shape=same_shape, rows=[paired_rows])
def cross(a: Array, b: Array) -> Array:
    check_same_shapes(a, b)
    if a.shape[-1:] != (3,):
        raise InvalidInput(f"The last axis must have size 3, but the shape is {a.shape}.")
    return np.cross(widen(a), widen(b))
