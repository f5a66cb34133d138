"""Element-wise ops, each a formula that joins the kernel of whatever stores its result."""

import math

import numpy as np

from engine.backends.cuda.trace import Operand, Trace, rule
from engine.backends.cuda.values import FLOAT16, FLOAT64, Value, cast, formula, scalar, widened
from engine.ir.decline import require
from engine.ir.graph import Node
from engine.ops.core.activations import SELU_ALPHA, SELU_SCALE
from engine.ops.core.fused import GELU_CUBIC, GELU_SLOPE

MAXIMUM = "{0} > {1} || {0} != {0} ? {0} : {1}"  # NaN wins
MINIMUM = "{0} < {1} || {0} != {0} ? {0} : {1}"
_MATH = "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Log Log1p"
_COMPARISONS = {
    "Equal": "{0} == {1}",
    "Greater": "{0} > {1}",
    "GreaterEqual": "{0} >= {1}",
    "Less": "{0} < {1}",
    "LessEqual": "{0} <= {1}",
    "NotEqual": "{0} != {1}",
}
_NUMBERS = _COMPARISONS | {
    "Maximum": MAXIMUM,
    "Minimum": MINIMUM,
    "Relu": "{0} < 0 ? 0 : {0}",
    "Relu6": "{0} < 0 ? 0 : {0} > 6 ? 6 : {0}",
    "Sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
}
_FLOATS = {
    **{op: op.lower() + "{f}({0})" for op in f"{_MATH} Sin Sinh Sqrt Tan Tanh".split()},
    "Add": "{0} + {1}",
    "Div": "{0} / {1}",
    "Reciprocal": "1 / {0}",
    "Mod": "fmod{f}({0}, {1})",
    "Abs": "fabs{f}({0})",
    "Atan2": "atan2{f}({0}, {1})",
    "DivNoNan": "{1} == 0 ? 0 : {0} / {1}",
    "Elu": "{0} < 0 ? expm1{f}({0}) : {0}",
    "FloorDiv": "floor{f}({0} / {1})",
    "FloorMod": "fmod{f}({0}, {1}) + (fmod{f}({0}, {1}) != 0 && ({0} < 0) != ({1} < 0) ? {1} : 0)",
    "IsFinite": "{0} - {0} == 0",
    "IsInf": "{0} == {0} && {0} - {0} != 0",
    "IsNan": "{0} != {0}",
    "Mul": "{0} * {1}",
    "MulNoNan": "{1} == 0 ? 0 : {0} * {1}",
    "Neg": "-{0}",
    "Pow": "{1} == 2 ? {0} * {0} : pow{f}({0}, {1})",
    "Round": "rint{f}({0})",
    "Rsqrt": "1 / sqrt{f}({0})",
    "Selu": f"({{T}}){SELU_SCALE} * ({{0}} < 0 ? ({{T}}){SELU_ALPHA} * expm1{{f}}({{0}}) : {{0}})",
    "Sigmoid": "1 / (1 + exp{f}(-{0}))",
    "Softplus": "({0} < 0 ? 0 : {0}) + log1p{f}(exp{f}(-fabs{f}({0})))",
    "Softsign": "{0} / (1 + fabs{f}({0}))",
    "Square": "{0} * {0}",
    "SquaredDifference": "({0} - {1}) * ({0} - {1})",
    "Sub": "{0} - {1}",
    "TruncateDiv": "trunc{f}({0} / {1})",
    "Xdivy": "{0} == 0 ? 0 : {0} / {1}",
    "Xlog1py": "{0} == 0 ? 0 : {0} * log1p{f}({1})",
    "Xlogy": "{0} == 0 ? 0 : {0} * log{f}({1})",
}
# A GPU divides by 0 without complaint. The smallest integer cannot be divided by -1.
_IS_SMALLEST = "{0} < 0 && ({T})(0 - ({U}){0}) < 0"
_DIVIDING = "REFUSE({1} == 0 || ({1} == -1 && " + _IS_SMALLEST + ")) ? 0 : "
_ROUNDED_UP = "({0} % {1} != 0 && ({0} < 0) != ({1} < 0))"
# Signed overflow is undefined in C++, so arithmetic is unsigned.
_INTEGERS = {
    "Add": "({U}){0} + ({U}){1}",
    **dict.fromkeys(["Div", "TruncateDiv"], _DIVIDING + "{0} / {1}"),
    "Mod": _DIVIDING + "{0} % {1}",
    "Abs": "{0} < 0 ? 0 - ({U}){0} : ({U}){0}",
    "BitwiseAnd": "{0} & {1}",
    "BitwiseOr": "{0} | {1}",
    "BitwiseXor": "{0} ^ {1}",
    "FloorDiv": _DIVIDING + "{0} / {1} - " + _ROUNDED_UP,
    "FloorMod": _DIVIDING + "{0} % {1} + (" + _ROUNDED_UP + " ? {1} : 0)",
    "Invert": "~{0}",
    "Mul": "({U}){0} * ({U}){1}",
    "Neg": "0 - ({U}){0}",
    "Square": "({U}){0} * ({U}){0}",
    "SquaredDifference": "(({U}){0} - ({U}){1}) * (({U}){0} - ({U}){1})",
    "Sub": "({U}){0} - ({U}){1}",
}
_LOGIC = {"LogicalAnd": "{0} && {1}", "LogicalNot": "!{0}", "LogicalOr": "{0} || {1}"}
# By NumPy's letter for the operands' dtype, and op.
FORMULAS = {
    "b": _COMPARISONS | _LOGIC,
    "i": _NUMBERS | _INTEGERS,
    "u": _NUMBERS | _INTEGERS,
    "f": _NUMBERS | _FLOATS,
}
_SELECT = "{0} ? {1} : {2}"


@rule(
    *{op for table in FORMULAS.values() for op in table},
    accepts=lambda node: node.op in FORMULAS[node.inputs[0].dtype.kind],
    elementwise=True,
)
def plain(t: Trace, node: Node, *operands: Operand) -> Value:
    code = FORMULAS[operands[0].dtype.kind][node.op]
    return formula(code, *map(t.value, operands), dtype=node.dtypes[0])


def add(left: Value, right: Value) -> Value:
    return formula(FORMULAS[left.dtype.kind]["Add"], left, right)


def select(condition: Value, then: Value, otherwise: Value) -> Value:
    return formula(_SELECT, condition, then, otherwise, dtype=then.dtype)


@rule("AddN", kinds="iuf", elementwise=True)
def add_n(t: Trace, node: Node, first: Operand, *others: Operand) -> Value:
    total = widened(t.value(first))
    for other in others:
        require(other.shape == first.shape)
        total = t.bounded(add(total, t.value(other)))
    return cast(total, first.dtype)


@rule("BiasAdd", kinds="iuf", elementwise=True)
def bias_add(t: Trace, node: Node, x: Operand, bias: Operand) -> Value:
    require(x.ndim >= 2)
    axis = node.attrs["axis"] % x.ndim
    require(bias.shape == (x.shape[axis],))
    return add(t.value(x), t.value(bias).expanded(1, x.ndim - 1 - axis))


def _casts_once(node: Node) -> bool:
    rounds_twice = node.dtypes[0] == FLOAT16 and node.inputs[0].dtype == FLOAT64
    return not (node.attrs["Truncate"] or rounds_twice)


@rule("Cast", accepts=_casts_once, elementwise=True)
def convert(t: Trace, node: Node, x: Operand) -> Value:
    value, target = t.value(x), node.dtypes[0]
    if x.dtype.kind != "f" or target.kind not in "iu":
        return cast(value, target)
    # Out of range, a GPU saturates where a CPU does not.
    value, info = widened(value), np.iinfo(target)
    bounds = [scalar(float(bound), value.dtype) for bound in (info.min - 1, info.max + 1)]
    return formula("REFUSE(!({0} > {1} && {0} < {2})) ? 0 : {0}", value, *bounds, dtype=target)


@rule("LeakyRelu", kinds="f", elementwise=True)
def leaky_relu(t: Trace, node: Node, x: Operand) -> Value:
    value = widened(t.value(x))
    alpha = scalar(node.attrs["alpha"], value.dtype)
    return formula("{0} > 0 ? {0} : {0} * {1}", value, alpha, dtype=x.dtype)


_CUBIC = f"{{0}} + ({{T}}){GELU_CUBIC} * {{0}} * {{0}} * {{0}}"
# Besides single ops. Under the names that composites and recurrent layers give them.
_ACTIVATIONS = {
    "Gelu": f"({{T}})0.5 * {{0}} * erfc{{f}}({{0}} * ({{T}}){-math.sqrt(0.5)})",
    "GeluTanh": f"({{T}})0.5 * {{0}} * (1 + tanh{{f}}(({{T}}){GELU_SLOPE} * ({_CUBIC})))",
    "HardSigmoid": "{0} < 0 ? 0 : {0} > 1 ? 1 : {0}",
    "HardSwish": "{0} * (({0} < -3 ? 0 : {0} > 3 ? 6 : {0} + 3) * ({T})(1.0 / 6))",
    "Swish": "{0} * (1 / (1 + exp{f}(-{0})))",
}


def activated(kind: str, x: Value) -> Value:
    return x if kind == "Affine" else formula(_ACTIVATIONS.get(kind) or FORMULAS["f"][kind], x)


@rule("Gelu", kinds="f", elementwise=True)
def gelu(t: Trace, node: Node, x: Operand) -> Value:
    return activated("GeluTanh" if node.attrs["approximate"] else "Gelu", t.value(x))


@rule("ClipByValue", kinds="iuf", elementwise=True)
def clip_by_value(t: Trace, node: Node, x: Operand, low: Operand, high: Operand) -> Value:
    require(all(bound.shape in ((), x.shape) for bound in (low, high)))
    below = formula("{1} < {0} ? {1} : {0}", t.value(x), t.value(high))
    return formula("{0} < {1} ? {1} : {0}", below, t.value(low))


@rule("SelectRows", "Select", elementwise=True)
def choose(t: Trace, node: Node, condition: Operand, then: Operand, otherwise: Operand) -> Value:
    mask = t.value(condition)
    if node.op == "SelectRows":
        require(then.shape == otherwise.shape and mask.shape in ((), then.shape, then.shape[:1]))
        mask = mask.expanded(mask.ndim, then.ndim - mask.ndim)
    return select(mask, t.value(then), t.value(otherwise))
