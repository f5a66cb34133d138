"""Reductions, scans, normalisation and matrix products."""

from collections.abc import Iterable

import numpy as np

from engine.backends.cpu.lowering import BOOL, INT32, INT64, Lowering, lowers
from engine.backends.cpu.narrow_lowering import lower_narrowed
from engine.backends.cpu.onnx_graph import Value
from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.dims import Dim
from engine.ir.facts import axis_index, integer, integers, rank, shape
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import reduced_axes

INT8, UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
FLOAT64 = np.dtype(np.float64)
SUM_LANES = 4  # at least, in ONNX Runtime's softmax
_LAYER_NORM_LANES = 16  # as it were: it is off by 2e-6 at 8,192 values, and 2e-4 at a million
_SHORT_SUM = 512
_REDUCTIONS = {
    "All": "ReduceMin",
    "Any": "ReduceMax",
    "EuclideanNorm": "ReduceL2",
    "Max": "ReduceMax",
    "Mean": "ReduceMean",
    "Min": "ReduceMin",
    "Prod": "ReduceProd",
    "Sum": "ReduceSum",
}


def is_long(sizes: Iterable[Dim], lanes: int = 1) -> bool:
    """Whether a float32 sum over these axes, one value after another in each lane, may drift."""
    count = dims.product(sizes)
    return not isinstance(count, int) or count > lanes * _SHORT_SUM


def refuse_nan(g: Lowering, x: Value | Tensor) -> None:
    """For kernels that compare, and so treat a NaN in a way of their own."""
    if x.dtype.kind == "f":
        g.refuse_if(g.test("IsNaN", g.op("ReduceL1", x, keepdims=0)))


@lowers("Reduce")
def reduction(g: Lowering, node: Node) -> Value:
    x, axes, keep = node.inputs[0], reduced_axes(node), node.attrs["keep_dims"]
    kind = node.attrs["kind"]
    if len(axes) != len(integers(node.inputs[1])) or rank(node.inputs[1]) > 1:
        raise Decline
    if kind in ("Max", "Min"):
        refuse_nan(g, x)
    elif x.dtype.kind in "iu":
        _require_no_overflow(g, node, axes)
    if x.dtype.kind == "f" and not axes and kind == "EuclideanNorm":
        raise Decline
    value = g.cast(x, INT32) if x.dtype == BOOL else g.value(x)
    adds = x.dtype.kind == "f" and kind in ("EuclideanNorm", "Mean", "Sum")
    if adds and is_long(shape(x)[axis] for axis in axes):
        value = g.cast(value, FLOAT64)
    return g.along(_REDUCTIONS[kind], value, axes, keepdims=keep)


def _require_no_overflow(g: Lowering, node: Node, axes: list[int]) -> None:
    """ONNX Runtime adds and multiplies integers as doubles; TensorFlow wraps around."""
    if (kind := node.attrs["kind"]) not in ("Sum", "Prod"):
        raise Decline
    if node.inputs[0].symbolic_value is None:
        sizes = g.op("Abs", g.cast(node.inputs[0], FLOAT64))
        bound = g.along(_REDUCTIONS[kind], sizes, axes)
        g.refuse_if(g.op("Not", g.test("Less", bound, g.like(2**31, bound))))


@lowers("ArgMax", "ArgMin")
def arg_extreme(g: Lowering, node: Node) -> Value:
    x, axis = node.inputs
    if node.dtypes[0] not in (INT32, INT64) or rank(axis):
        raise Decline
    refuse_nan(g, x)
    return g.op(node.op, x, dtype=INT64, axis=axis_index(integer(axis), rank(x)), keepdims=0)


@lowers("TopK")
def top_k(g: Lowering, node: Node) -> list[Value]:
    x, count = node.inputs
    if rank(count) or not rank(x) or not node.attrs["sorted"]:
        raise Decline
    refuse_nan(g, x)
    return g.ops("TopK", [x, g.reshape(g.cast(count, INT64), [1])], [None, INT64])


@lowers("Cumsum")
def cumsum(g: Lowering, node: Node) -> Value:
    x, axis = node.inputs
    if rank(axis):
        raise Decline
    along = g.ints(axis_index(integer(axis), rank(x)))
    return g.op(
        "CumSum", x, along, exclusive=node.attrs["exclusive"], reverse=node.attrs["reverse"]
    )


@lowers("Softmax", "LogSoftmax")
def softmax(g: Lowering, node: Node) -> Value:
    (x,) = node.inputs
    if not rank(x):
        raise Decline
    rough = g.op(node.op, x, axis=-1)
    if x.dtype == FLOAT64 or not is_long(shape(x)[-1:], SUM_LANES):
        return rough
    # The drift of its sum is one factor for the whole row, which a better sum takes out.
    shares = g.cast(rough if node.op == "Softmax" else g.op("Exp", rough), FLOAT64)
    total = g.along("ReduceSum", shares, [-1], keepdims=1)
    if node.op == "Softmax":
        return g.op("Div", rough, g.cast(total, rough.dtype))
    return g.op("Sub", rough, g.cast(g.op("Log", total), rough.dtype))


@lowers("LayerNorm")
def layer_norm(g: Lowering, node: Node) -> Value:
    if is_long(shape(node.inputs[0])[-1:], _LAYER_NORM_LANES):
        raise Decline
    return g.op("LayerNormalization", *node.inputs, axis=-1, epsilon=node.attrs["epsilon"])


@lowers("Dot")
def matmul(g: Lowering, node: Node) -> Value:
    if node.attrs.get("narrowing"):
        return lower_narrowed(g, node)
    left, right = node.inputs
    ranks = rank(left), rank(right)
    if min(ranks) < 2:
        raise Decline
    quantised = {left.dtype, right.dtype} <= {INT8, UINT8} and node.dtypes[0] == INT32
    if not (quantised or left.dtype == right.dtype == node.dtypes[0]):
        raise Decline
    if not node.attrs["broadcasts"]:
        g.require_same_sizes(left, right, -2)
    operands = [
        g.transpose(tensor, [*range(count - 2), count - 1, count - 2]) if flipped else tensor
        for tensor, count, flipped in zip(node.inputs, ranks, node.attrs["transposes"], strict=True)
    ]
    if quantised:
        values, zero_points = zip(*(_unsigned(g, operand) for operand in operands), strict=True)
        return g.op("MatMulInteger", *values, *zero_points, dtype=INT32)
    return g.op("MatMul", *operands)


def _unsigned(g: Lowering, operand: Value | Tensor) -> tuple[Value, Value]:
    """Bytes and their zero point. On x86, ONNX Runtime's products of signed bytes saturate."""
    if operand.dtype == UINT8:
        return g.value(operand), g.constant(0, UINT8)
    wide = g.cast(operand, INT32)
    if wide.constant is None:
        return g.cast(g.op("Add", wide, g.like(128, wide)), UINT8), g.constant(128, UINT8)
    return g.constant(wide.constant + 128, UINT8), g.constant(128, UINT8)
