"""Element-wise ops."""

import math
import operator
from functools import reduce

import numpy as np

from engine.backends.cpu.lowering import FLOAT16, FLOAT32, INT32, INT64, Lowering, lowers
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.reductions import refuse_nan
from engine.backends.cpu.runtime import ELEMENT_TYPES
from engine.dtypes import BFLOAT16
from engine.ir.decline import Decline, require
from engine.ir.facts import axis_index, constant, rank, shape
from engine.ir.graph import Node, Tensor

_ALIKE = "Abs Acos Asin Atan Ceil Cos Cosh Elu Erf Exp Floor Log Mul Neg Relu Round Selu Sign Sin"
_DIRECT = {op: op for op in f"{_ALIKE} Sinh Softplus Sqrt Sub Tan".split()} | {
    "Acosh": "Acosh",
    "Add": "Add",
    "Asinh": "Asinh",
    "Atanh": "Atanh",
    "BitwiseAnd": "BitwiseAnd",
    "BitwiseOr": "BitwiseOr",
    "BitwiseXor": "BitwiseXor",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "Reciprocal": "Reciprocal",
}
# A minimax fit: the normal distribution's tail is exp(-x^2 / 2) t fit(t), for t = 1 / (1 + 0.3 x).
_TAIL_FIT = (
    0.0354264226, -0.156170302, 0.204578243, -0.0520546164, 0.127703059, 0.10017243, 0.120712712,
    0.119631969,
)  # fmt: skip
_MAX_COMPARED_EDGES = 32  # past that, the host's binary search is faster
_TESTS = {
    "Equal": "Equal",
    "Greater": "Greater",
    "GreaterEqual": "GreaterOrEqual",
    "IsInf": "IsInf",
    "IsNan": "IsNaN",
    "Less": "Less",
    "LessEqual": "LessOrEqual",
    "NotEqual": "Equal",
}


@lowers(*_DIRECT)
def direct(g: Lowering, node: Node) -> Value:
    return g.op(_DIRECT[node.op], *node.inputs)


@lowers(*_TESTS)
def comparison(g: Lowering, node: Node) -> Value:
    result = g.test(_TESTS[node.op], *node.inputs)  # shapes that do not fit end in the fallback
    return g.op("Not", result) if node.op == "NotEqual" else result


@lowers("IsFinite")
def is_finite(g: Lowering, node: Node) -> Value:
    return g.test("Less", g.op("Abs", *node.inputs), g.like(math.inf, node.inputs[0]))


@lowers("Cast")
def cast(g: Lowering, node: Node) -> Value:
    source, target = node.inputs[0].dtype, node.dtypes[0]
    if node.attrs["Truncate"] or (target == FLOAT16 and source.itemsize > 4):
        raise Decline
    require(BFLOAT16 not in (source, target) or FLOAT32 in (source, target))
    return g.cast(node.inputs[0], target)


@lowers("RoundTo")
def round_to(g: Lowering, node: Node) -> Value:
    require(node.attrs["narrow"] in (BFLOAT16, FLOAT16) and node.dtypes[0] == FLOAT32)
    narrow = g.op("Cast", node.inputs[0], dtype=FLOAT32, to=ELEMENT_TYPES[node.attrs["narrow"]][0])
    return g.op("Cast", narrow, to=ELEMENT_TYPES[FLOAT32][0])


@lowers("RoundToGrid")
def round_to_grid(g: Lowering, node: Node) -> Value:
    x, attrs = g.value(node.inputs[0]), node.attrs
    refuse_nan(g, x)  # no byte stands for it
    if attrs["first"]:
        x = g.op("Max", x, g.like((attrs["first"] - attrs["zero"]) * attrs["step"], x))
    step, zero = g.like(attrs["step"], x), g.constant(attrs["zero"], np.uint8)
    levels = g.op("QuantizeLinear", x, step, zero, dtype=zero.dtype)
    return g.op("DequantizeLinear", levels, step, zero, dtype=FLOAT32)


@lowers("AddN")
def add_n(g: Lowering, node: Node) -> Value:
    for other in node.inputs[1:]:
        g.require_same_sizes(node.inputs[0], other)
    return reduce(lambda a, b: g.op("Add", a, b), map(g.value, node.inputs))


@lowers("BiasAdd")
def bias_add(g: Lowering, node: Node) -> Value:
    value, bias = node.inputs
    axis = axis_index(node.attrs["axis"], rank(value))
    if rank(value) < 2 or rank(bias) != 1:
        raise Decline
    g.require_shapes(operator.eq, shape(value)[axis : axis + 1], shape(bias))
    return g.op("Add", value, g.along("Unsqueeze", bias, range(1, rank(value) - axis)))


@lowers("Square")
def square(g: Lowering, node: Node) -> Value:
    return g.op("Mul", *[g.value(node.inputs[0])] * 2)


@lowers("SquaredDifference")
def squared_difference(g: Lowering, node: Node) -> Value:
    return g.op("Mul", *[g.op("Sub", *node.inputs)] * 2)


@lowers("Rsqrt")
def rsqrt(g: Lowering, node: Node) -> Value:
    return g.op("Reciprocal", g.op("Sqrt", *node.inputs))


@lowers("Pow")
def power(g: Lowering, node: Node) -> Value:
    if node.dtypes[0].kind != "f":
        raise Decline  # ONNX Runtime goes through doubles, and takes negative exponents
    return g.op("Pow", *node.inputs)


@lowers("Log1p")
def log1p(g: Lowering, node: Node) -> Value:
    # log(u) * x / (u - 1) cancels the rounding in u = 1 + x.
    x = g.value(node.inputs[0])
    rounded = g.op("Add", x, g.like(1, x))
    back = g.op("Sub", rounded, g.like(1, x))
    ratio = g.where(g.test("Equal", x, back), g.like(1, x), g.op("Div", x, back))
    return g.where(g.test("Equal", back, g.like(0, x)), x, g.op("Mul", g.op("Log", rounded), ratio))


@lowers("Expm1")
def expm1(g: Lowering, node: Node) -> Value:
    # Near 0, 2 sinh(x / 2) exp(x / 2) keeps the digits that exp(x) - 1 cancels.
    x = g.value(node.inputs[0])
    one, half = g.like(1, x), g.op("Sinh", g.op("Mul", x, g.like(0.5, x)))
    grown = g.op("Exp", x)
    small = g.op("Mul", g.op("Add", half, half), g.op("Sqrt", grown))
    return g.where(g.test("Less", g.op("Abs", x), one), small, g.op("Sub", grown, one))


@lowers("Bucketize")
def bucketize(g: Lowering, node: Node) -> Value:
    (x,), edges = node.inputs, np.float32(node.attrs["boundaries"]).ravel()
    if not 0 < len(edges) <= _MAX_COMPARED_EDGES or not (edges[:-1] <= edges[1:]).all():
        raise Decline
    values = g.along("Unsqueeze", g.cast(x, FLOAT32) if x.dtype.kind == "i" else x, [-1])
    above = g.cast(g.test("Less", values, g.like(edges, values)), INT32)
    return g.op("Sub", g.like(len(edges), above), g.along("ReduceSum", above, [-1], keepdims=0))


@lowers("Sigmoid")
def sigmoid(g: Lowering, node: Node) -> Value:
    # ONNX Runtime's own is off by 1e-7, which is all of a tiny probability.
    x = g.value(node.inputs[0])
    return g.op("Reciprocal", g.op("Add", g.op("Exp", g.op("Neg", x)), g.like(1, x)))


@lowers("Softsign")
def softsign(g: Lowering, node: Node) -> Value:
    x = g.value(node.inputs[0])  # ONNX Runtime's own multiplies by a reciprocal, and can pass 1
    return g.op("Div", x, g.op("Add", g.op("Abs", x), g.like(1, x)))


@lowers("Tanh")
def tanh(g: Lowering, node: Node) -> Value:
    result = g.op("Tanh", *node.inputs)  # it overshoots by a unit in the last place
    return g.op("Clip", result, g.like(-1, result), g.like(1, result))


@lowers("Gelu")
def gelu(g: Lowering, node: Node) -> Value:
    x = g.value(node.inputs[0])
    if node.attrs["approximate"]:
        return g.op("Gelu", x, approximate="tanh")
    if x.dtype != FLOAT32:
        raise Decline
    # ONNX Runtime's own adds 1 to erf, which leaves nothing of the tail.
    one = g.like(1, x)
    t = g.op("Reciprocal", g.op("Add", g.op("Mul", g.op("Abs", x), g.like(0.3, x)), one))
    series = g.op("Mul", t, g.like(_TAIL_FIT[0], x))
    for coefficient in _TAIL_FIT[1:]:
        series = g.op("Mul", g.op("Add", series, g.like(coefficient, x)), t)
    tail = g.op("Mul", series, g.op("Exp", g.op("Mul", g.op("Mul", x, x), g.like(-0.5, x))))
    is_positive = g.cast(g.test("Greater", x, g.like(0, x)), FLOAT32)
    return g.op("Mul", x, g.op("Abs", g.op("Sub", is_positive, tail)))


@lowers("Relu6")
def relu6(g: Lowering, node: Node) -> Value:
    (x,) = node.inputs
    return g.op("Clip", x, g.like(0, x), g.like(6, x))


@lowers("LeakyRelu")
def leaky_relu(g: Lowering, node: Node) -> Value:
    return g.op("LeakyRelu", *node.inputs, alpha=node.attrs["alpha"])


@lowers("ClipByValue")
def clip_by_value(g: Lowering, node: Node) -> Value:
    x, low, high = node.inputs
    if not all(shape(bound) in ((), shape(x)) for bound in (low, high)):
        raise Decline
    for bound in (low, high):
        if not bound.is_constant:
            refuse_nan(g, bound)
        elif (bound.value != bound.value).any():
            raise Decline
    return g.op("Max", g.op("Min", x, high), low)


@lowers("Select")
def select(g: Lowering, node: Node) -> Value:
    return g.where(*node.inputs)


@lowers("SelectRows")
def select_rows(g: Lowering, node: Node) -> Value:
    condition, then, otherwise = node.inputs
    if rank(condition) not in (0, 1, rank(then)):
        raise Decline
    g.require_same_sizes(then, otherwise)
    g.require_same_sizes(condition, then, rank(condition))
    return g.where(
        g.along("Unsqueeze", condition, range(rank(condition), rank(then))), then, otherwise
    )


@lowers("DivNoNan", "MulNoNan")
def zero_absorbs(g: Lowering, node: Node) -> Value:
    x, y = map(g.value, node.inputs)
    result = g.op("Div" if node.op == "DivNoNan" else "Mul", x, y)
    return g.where(g.test("Equal", y, g.like(0, y)), g.like(0, y), result)


def _safe_divisor(g: Lowering, dividend: Tensor, divisor: Tensor) -> Value:
    """Dividing an integer by 0, or the smallest one by -1, would stop the process."""
    if divisor.dtype not in (INT32, INT64):
        raise Decline
    if divisor.is_constant:
        if np.isin(constant(divisor), (0, -1)).any():
            raise Decline
        return g.value(divisor)
    is_zero, is_minus_one = (g.test("Equal", divisor, g.like(n, divisor)) for n in (0, -1))
    is_smallest = g.test("Equal", dividend, g.like(np.iinfo(dividend.dtype).min, dividend))
    unsafe = g.op("Or", is_zero, g.op("And", is_minus_one, is_smallest))
    g.refuse_if(unsafe)
    return g.where(unsafe, g.like(1, divisor), divisor)


@lowers("Div", "FloorDiv", "TruncateDiv", "FloorMod", "Mod")
def division(g: Lowering, node: Node) -> Value:
    x, y = node.inputs
    if x.dtype.kind == "f":
        if node.op == "Div":
            return g.op("Div", x, y)
        if node.op == "FloorDiv" and x.dtype != FLOAT16:
            return g.op("Floor", g.op("Div", x, y))
        if node.op == "FloorMod":
            rest = g.op("Mod", x, y, fmod=1)
            return g.where(_rounds_up(g, rest, g.value(y)), g.op("Add", rest, y), rest)
        raise Decline
    divisor = _safe_divisor(g, x, y)
    if node.op == "FloorMod":
        return g.op("Mod", x, divisor)
    quotient = g.op("Div", x, divisor)
    rest = g.op("Sub", x, g.op("Mul", quotient, divisor))
    if node.op == "FloorDiv":
        return g.op("Sub", quotient, g.cast(_rounds_up(g, rest, divisor), x.dtype))
    return rest if node.op.endswith("Mod") else quotient


def _rounds_up(g: Lowering, rest: Value, divisor: Value) -> Value:
    """Where a truncating division that left `rest` ended above the exact quotient."""
    zero = g.like(0, rest)
    signs_differ = g.op("Xor", g.test("Less", rest, zero), g.test("Less", divisor, zero))
    return g.op("And", signs_differ, g.op("Not", g.test("Equal", rest, zero)))
