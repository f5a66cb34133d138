"""Reductions, scans, normalisation and matrix products."""

import numpy as np

from engine.backends.cpu.lowering import BOOL, INT32, INT64, Lowering, lowers
from engine.backends.cpu.onnx_graph import Value
from engine.graph import families
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.math import reduced_axes, transposes
from engine.graph.shapes.registry import Unknown, axis_index, integer, integers, rank

INT8, UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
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


def refuse_nan(g: Lowering, x: Value | Tensor) -> None:
    """For kernels that compare, and so pass over a NaN."""
    if x.dtype.kind == "f":
        g.refuse_if(g.test("IsNaN", g.op("ReduceL1", x, keepdims=0)))


@lowers(*_REDUCTIONS)
def reduction(g: Lowering, node: Node) -> Value:
    x, axes, keep = node.inputs[0], reduced_axes(node), node.attrs["keep_dims"]
    if len(axes) != len(integers(node.inputs[1])) or rank(node.inputs[1]) > 1:
        raise Unknown
    if node.op in ("Max", "Min"):
        refuse_nan(g, x)
    elif x.dtype.kind in "iu":
        _require_no_overflow(g, node, axes)
    if x.dtype.kind == "f" and not axes and node.op == "EuclideanNorm":
        raise Unknown
    value = g.cast(x, INT32) if x.dtype == BOOL else g.value(x)
    return g.along(_REDUCTIONS[node.op], value, axes, keepdims=keep)


def _require_no_overflow(g: Lowering, node: Node, axes: list[int]) -> None:
    """ONNX Runtime adds and multiplies integers as doubles; TensorFlow wraps around."""
    if node.op not in ("Sum", "Prod"):
        raise Unknown
    if node.inputs[0].content is None:
        sizes = g.op("Abs", g.cast(node.inputs[0], np.dtype(np.float64)))
        bound = g.along(_REDUCTIONS[node.op], sizes, axes)
        g.refuse_if(g.op("Not", g.test("Less", bound, g.like(2**31, bound))))


@lowers("ArgMax", "ArgMin")
def arg_extreme(g: Lowering, node: Node) -> Value:
    x, axis = node.inputs
    if node.dtypes[0] not in (INT32, INT64) or rank(axis):
        raise Unknown
    refuse_nan(g, x)
    return g.op(node.op, x, dtype=INT64, axis=axis_index(integer(axis), rank(x)), keepdims=0)


@lowers("TopKV2")
def top_k(g: Lowering, node: Node) -> list[Value]:
    x, count = node.inputs
    if rank(count) or not rank(x) or not node.attrs["sorted"]:
        raise Unknown
    refuse_nan(g, x)
    return g.ops("TopK", [x, g.reshape(g.cast(count, INT64), [1])], [None, INT64])


@lowers("Cumsum")
def cumsum(g: Lowering, node: Node) -> Value:
    x, axis = node.inputs
    if rank(axis):
        raise Unknown
    along = g.ints(axis_index(integer(axis), rank(x)))
    return g.op(
        "CumSum", x, along, exclusive=node.attrs["exclusive"], reverse=node.attrs["reverse"]
    )


@lowers("Softmax", "LogSoftmax")
def softmax(g: Lowering, node: Node) -> Value:
    if not rank(node.inputs[0]):
        raise Unknown
    return g.op(node.op, *node.inputs, axis=-1)


@lowers("_LayerNorm")
def layer_norm(g: Lowering, node: Node) -> Value:
    return g.op("LayerNormalization", *node.inputs, axis=-1, epsilon=node.attrs["epsilon"])


@lowers("MatMul", *families.BATCH_MATMULS)
def matmul(g: Lowering, node: Node) -> Value:
    left, right = node.inputs
    ranks = rank(left), rank(right)
    if min(ranks) < 2 or (node.op == "MatMul" and ranks != (2, 2)):
        raise Unknown
    quantised = {left.dtype, right.dtype} <= {INT8, UINT8} and node.dtypes[0] == INT32
    if not (quantised or left.dtype == right.dtype == node.dtypes[0]):
        raise Unknown
    if node.op == "BatchMatMul":
        g.require_same_sizes(left, right, -2)
    operands = [
        g.transpose(tensor, [*range(count - 2), count - 1, count - 2]) if flipped else tensor
        for tensor, count, flipped in zip(node.inputs, ranks, transposes(node), strict=True)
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
