"""Element-wise ops. Where TensorFlow's fail or leave an answer open, XLA's define one."""

from collections.abc import Callable
from functools import partial

import ml_dtypes
import numpy as np

from engine.dtypes import DType
from engine.frontends.stablehlo.lowering import ON_ELEMENTS, Lowering, held_as, lowers
from engine.frontends.stablehlo.module import Operation, Unsupported
from engine.frontends.stablehlo.scope import BOOL
from engine.frontends.stablehlo.values import Value
from engine.ir import dims, facts
from engine.ir.dims import Dim
from engine.ir.graph import Tensor
from engine.ops.schemas import schema_of

_Build = Callable[..., Tensor]  # gets the scope and the operands' tensors
# The core op for numbers, and that for booleans.
_DIRECT = {
    "add": ("Add", "LogicalOr"),
    "and": ("BitwiseAnd", "LogicalAnd"),
    "atan2": ("Atan2",),
    "cbrt": ("CubeRoot",),
    "ceil": ("Ceil",),
    "cosine": ("Cos",),
    "count_leading_zeros": ("LeadingZeros",),
    "exponential": ("Exp",),
    "exponential_minus_one": ("Expm1",),
    "floor": ("Floor",),
    "is_finite": ("IsFinite",),
    "log": ("Log",),
    "log_plus_one": ("Log1p",),
    "logistic": ("Sigmoid",),
    "multiply": ("Mul", "LogicalAnd"),
    "negate": ("Neg",),
    "not": ("Invert", "LogicalNot"),
    "or": ("BitwiseOr", "LogicalOr"),
    "round_nearest_even": ("Round",),
    "rsqrt": ("Rsqrt",),
    "sine": ("Sin",),
    "sqrt": ("Sqrt",),
    "subtract": ("Sub",),
    "tan": ("Tan",),
    "tanh": ("Tanh",),
    "xor": ("BitwiseXor", "NotEqual"),
}
_COMPARISONS = {
    "EQ": "Equal",
    "NE": "NotEqual",
    "GE": "GreaterEqual",
    "GT": "Greater",
    "LE": "LessEqual",
    "LT": "Less",
}

ON_ELEMENTS.update(["bitcast_convert", "compare", "convert", "reduce_precision", "select"])


def _pointwise(*names: str) -> Callable[[_Build], _Build]:
    def register(build: _Build) -> _Build:
        def rule(g: Lowering, op: Operation, *operands: Value) -> Value:
            if len({value.tensor.dtype for value in operands}) != 1:
                raise ValueError(f"the operands of {op.name} differ in type")
            return narrowed(g, op, g.pointwise(partial(build, g), *operands))

        lowers(*names)(rule)
        ON_ELEMENTS.update(names)
        return build

    return register


def narrowed(g: Lowering, op: Operation, result: Value) -> Value:
    """XLA too may keep bfloat16 at a higher precision, until a conversion asks for it."""
    return result if op.type.dtype.name == "bfloat16" else g.rounded(result, op.type.dtype)


def _direct(names: tuple[str, ...], g: Lowering, *operands: Tensor) -> Tensor:
    name = names[operands[0].dtype == BOOL]
    if len(operands) != (len(schema.inputs) if (schema := schema_of(name)) else 1):
        raise ValueError(f"{name} is given {len(operands)} operands")
    return g.call(name, *operands)


for _name, _names in _DIRECT.items():
    _pointwise(_name)(partial(_direct, _names))


def _real_dtype(x: Tensor) -> DType:
    return np.finfo(x.dtype).dtype


@_pointwise("abs")
def magnitude(g: Lowering, x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        return g.call("ComplexAbs", x, dtype=_real_dtype(x))
    return x if x.dtype.kind == "u" else g.call("Abs", x)


@_pointwise("real")
def real(g: Lowering, x: Tensor) -> Tensor:
    return g.call("Real", x, dtype=_real_dtype(x)) if x.dtype.kind == "c" else x


@_pointwise("imag")
def imaginary(g: Lowering, x: Tensor) -> Tensor:
    return g.call("Imag" if x.dtype.kind == "c" else "ZerosLike", x, dtype=_real_dtype(x))


@_pointwise("complex")
def make_complex(g: Lowering, x: Tensor, y: Tensor) -> Tensor:
    return g.call("Complex", x, y, dtype=np.result_type(x.dtype, np.complex64))


@_pointwise("sign")
def sign(g: Lowering, x: Tensor) -> Tensor:
    signs = g.call("Sign", x)
    return g.call("Select", g.call("Equal", x, 0), x, signs) if x.dtype.kind == "f" else signs


@_pointwise("round_nearest_afz")
def round_away(g: Lowering, x: Tensor) -> Tensor:
    even = g.call("Round", x)
    is_tie = g.call("Equal", g.call("Abs", g.call("Sub", x, even)), 0.5)
    return g.call("Select", is_tie, g.call("Add", x, g.call("Mul", g.call("Sign", x), 0.5)), even)


@_pointwise("popcnt")
def count_bits(g: Lowering, x: Tensor) -> Tensor:
    return g.cast(g.call("PopulationCount", x, dtype=np.dtype(np.uint8)), x.dtype)


@_pointwise("power")
def power(g: Lowering, x: Tensor, y: Tensor) -> Tensor:
    return g.call("IntegerPower" if x.dtype.kind in "iu" else "Pow", x, y)


def _divided(g: Lowering, op: str, x: Tensor, y: Tensor, by_zero: Tensor) -> Tensor:
    if y.is_constant and y.value.all():
        return g.call(op, x, y)
    is_zero = g.call("Equal", y, 0)
    return g.call("Select", is_zero, by_zero, g.call(op, x, g.call("Select", is_zero, 1, y)))


@_pointwise("divide")
def divide(g: Lowering, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind not in "iu":
        return g.call("Div", x, y)
    return _divided(g, "TruncateDiv", x, y, g.constant(~np.zeros((), x.dtype), x.dtype))


@_pointwise("remainder")
def remainder(g: Lowering, x: Tensor, y: Tensor) -> Tensor:
    return _divided(g, "Mod", x, y, x) if x.dtype.kind in "iu" else g.call("Mod", x, y)


def _as_kind(g: Lowering, x: Tensor, kind: str) -> Tensor:
    return g.cast(x, np.dtype(f"{kind}{x.dtype.itemsize}"))


def _shifted(g: Lowering, op: str, x: Tensor, count: Tensor) -> Tensor:
    """A count that is negative, or past the width, shifts every bit out."""
    count, width = _as_kind(g, count, "u"), 8 * x.dtype.itemsize
    result = g.call(op, _as_kind(g, x, "u"), count)
    if not (count.is_constant and (count.value < width).all()):
        result = g.call("Select", g.call("Less", count, width), result, 0)
    return g.cast(result, x.dtype)


@_pointwise("shift_left")
def shift_left(g: Lowering, x: Tensor, count: Tensor) -> Tensor:
    return _shifted(g, "LeftShift", x, count)


@_pointwise("shift_right_logical")
def shift_right(g: Lowering, x: Tensor, count: Tensor) -> Tensor:
    return _shifted(g, "RightShift", x, count)


@_pointwise("shift_right_arithmetic")
def shift_right_keeping_sign(g: Lowering, x: Tensor, count: Tensor) -> Tensor:
    most = g.call("Minimum", _as_kind(g, count, "u"), 8 * x.dtype.itemsize - 1)
    return g.cast(g.call("RightShift", _as_kind(g, x, "i"), _as_kind(g, most, "i")), x.dtype)


def _on_sizes(decide: Callable[[Dim, Dim], object], x: Tensor, y: Tensor) -> np.ndarray | None:
    """For operands that stem from shapes or a loop's index, if `decide` answers for each pair."""
    are_known = all(t.is_constant or t.symbolic_value is not None for t in (x, y))
    if not (are_known and x.dtype.kind == "i" and facts.holds_sizes(x) and facts.holds_sizes(y)):
        return None
    found = np.array(np.frompyfunc(decide, 2, 1)(*map(facts.symbolic_value, (x, y))), object)
    return None if None in found.ravel().tolist() else found


def _extreme(g: Lowering, x: Tensor, y: Tensor, is_max: bool) -> Tensor:
    if x.dtype == BOOL:
        return g.call("LogicalOr" if is_max else "LogicalAnd", x, y)
    if x.dtype.kind == "c":
        raise Unsupported("the maximum or minimum of complex numbers")

    def chosen(left: Dim, right: Dim) -> Dim | None:
        found = (g.larger if is_max else g.smaller)(left, right)
        is_wide = x.dtype.itemsize > 4 and not dims.stems_from_shapes(found)  # sizes are int32
        return found if found in (left, right) and not is_wide else None

    items = _on_sizes(chosen, x, y)
    if items is not None:
        return g.of_sizes(items, x.dtype)
    if x.dtype.kind == "f" and not (x.is_constant or y.is_constant):
        # As TensorFlow sets XLA up, a NaN on the right loses, and a constant goes to the right.
        return g.call("Select", g.call("Less" if is_max else "Greater", x, y), y, x)
    return g.call("Maximum" if is_max else "Minimum", x, y)


@_pointwise("maximum")
def maximum(g: Lowering, x: Tensor, y: Tensor) -> Tensor:
    return _extreme(g, x, y, is_max=True)


@_pointwise("minimum")
def minimum(g: Lowering, x: Tensor, y: Tensor) -> Tensor:
    return _extreme(g, x, y, is_max=False)


@_pointwise("clamp")
def clamp(g: Lowering, low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    return minimum(g, maximum(g, low, x), high)


@lowers("select")
def select(g: Lowering, _: Operation, condition: Value, then: Value, otherwise: Value) -> Value:
    if condition.tensor.is_constant and not condition.stored_axes:
        return then if condition.tensor.value.item() else otherwise
    return g.pointwise("Select", condition, then, otherwise)


def total_order(g: Lowering, x: Tensor) -> Tensor:
    """Integers that rank as XLA ranks floats: -NaN, -inf, -0, 0, inf, NaN."""
    if x.dtype.kind != "f":
        return g.cast(x, np.dtype(np.uint8)) if x.dtype == BOOL else x
    signed = np.dtype(f"i{x.dtype.itemsize}")
    bits = g.call("Bitcast", x, dtype=signed, type=signed)
    flipped = g.call("Sub", -1, g.call("Sub", bits, np.iinfo(signed).min))
    return g.call("Select", g.call("Less", bits, 0), flipped, bits)


@lowers("compare")
def compare(g: Lowering, op: Operation, left: Value, right: Value) -> Value:
    direction = op.attrs["comparison_direction"]

    def is_less(first: Dim, second: Dim) -> bool | None:
        is_certain = g.at_least(second, dims.add(first, 1))
        return is_certain if is_certain or g.at_least(first, second) else None

    def build(x: Tensor, y: Tensor) -> Tensor:
        if direction in ("LT", "GE") and (known := _on_sizes(is_less, x, y)) is not None:
            return g.constant(known.astype(bool) ^ (direction == "GE"), BOOL)
        is_ordered = x.dtype == BOOL and direction not in ("EQ", "NE")
        if is_ordered or op.attrs["compare_type"] == "TOTALORDER":
            x, y = total_order(g, x), total_order(g, y)
        return g.call(_COMPARISONS[direction], x, y)

    return g.pointwise(build, left, right)


def _saturated(g: Lowering, x: Tensor, dtype: DType) -> Tensor:
    """A float as an integer: the nearest that there is towards zero, and 0 for NaN."""
    x = g.cast(x, np.promote_types(x.dtype, np.float32))
    limits = ml_dtypes.iinfo(dtype)
    past = x.dtype.type(limits.max + 1)
    inside = g.call(
        "Minimum", g.call("Maximum", x, limits.min), np.nextafter(past, 0, dtype=x.dtype)
    )
    whole = g.cast(g.call("Select", g.call("IsNan", x), 0, inside), held_as(dtype))
    return g.call("Select", g.call("GreaterEqual", x, past), limits.max, whole)


def converted(g: Lowering, value: Value, dtype: DType) -> Value:
    held = held_as(dtype)

    def build(x: Tensor) -> Tensor:
        if held == BOOL and x.dtype != BOOL:
            return g.call("NotEqual", x, 0)
        x = x if held.kind == "c" else real(g, x)
        saturates = x.dtype.kind == "f" and held.kind in "iu"
        return _saturated(g, x, dtype) if saturates else g.cast(x, held)

    return g.rounded(g.pointwise(build, value), dtype)


@lowers("convert")
def convert(g: Lowering, op: Operation, value: Value) -> Value:
    return (
        value if op.operands[0].type.dtype == op.type.dtype else converted(g, value, op.type.dtype)
    )


@lowers("bitcast_convert")
def bitcast(g: Lowering, op: Operation, value: Value) -> Value:
    before, after = op.operands[0].type.dtype, op.type.dtype
    if any(dtype.name.rstrip("24") in ("int", "uint") for dtype in (before, after)):
        raise Unsupported("bitcast_convert of integers under 8 bits")

    def build(x: Tensor) -> Tensor:
        bits = g.call("Bitcast", g.cast(x, before), dtype=after, type=after)
        return g.cast(bits, held_as(after))

    if before.itemsize == after.itemsize:
        return g.pointwise(build, value)
    return Value.of(build(g.dense(value)))


@lowers("reduce_precision")
def reduce_precision(g: Lowering, op: Operation, value: Value) -> Value:
    bits = {name: op.attrs[name] for name in ("exponent_bits", "mantissa_bits")}
    return g.pointwise("ReducePrecision", g.rounded(value, op.type.dtype), **bits)


@lowers("map")
def map_elements(g: Lowering, op: Operation, *operands: Value) -> Value:
    return g.apply(op.regions[0], operands)[0]
