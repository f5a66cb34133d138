"""Matrix products."""

import math

import numpy as np

from engine.backends.cuda.blas import Product, layout_of
from engine.backends.cuda.trace import Operand, Trace, rule
from engine.backends.cuda.values import FLOAT16, FLOAT32, Sizes, Value, cast
from engine.dtypes import DType
from engine.ir.decline import require
from engine.ir.graph import Node


def factor_dtype(t: Trace, dtype: DType) -> DType:
    return FLOAT16 if dtype == FLOAT32 and t.precision == "float16" else dtype


def sum_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, FLOAT32)


def multiply(t: Trace, left: Value, right: Value, result: Value) -> None:
    """The factors broadcast to the result's leading axes, which must merge into one."""

    def readable(factor: Value) -> Value:
        dtype, shape = factor_dtype(t, factor.dtype), (batch, *factor.shape[-2:])
        if factor.dtype != dtype or not factor.is_stored:
            factor = t.dense(factor, dtype)
        spread = factor.broadcast((*result.shape[:-2], *shape[1:]))
        flat = spread.reshaped(shape)
        return flat if flat and layout_of(flat) else t.reshape(t.dense(spread), shape)

    batch = math.prod(result.shape[:-2])
    target = result.reshaped((batch, *result.shape[-2:]))
    assert target
    tf32 = t.precision != "float32" and t.stream.gpu.capability >= (8, 0)
    t.launches.append(Product(readable(left), readable(right), target, tf32))


def _factor(t: Trace, operand: Operand, transposed: bool) -> Value:
    require(operand.ndim >= 2)
    if not isinstance(operand, Value):
        operand = t.dense(operand, factor_dtype(t, operand.dtype))
    return operand.axes_moved(-1, -2) if transposed else operand


def _has_one_dtype(node: Node) -> bool:
    return len({tensor.dtype for tensor in (*node.inputs, *node.outputs)}) == 1


@rule("Dot", kinds="f", accepts=_has_one_dtype)
def matrix_product(t: Trace, node: Node, a: Operand, b: Operand) -> Value:
    flip_left, flip_right = node.attrs["transposes"]
    left, right = _factor(t, a, flip_left), _factor(t, b, flip_right)
    require(left.shape[-1] == right.shape[-2])
    require(node.attrs["broadcasts"] or a.shape[:-2] == b.shape[:-2])
    batch: Sizes = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = target = t.empty((*batch, left.shape[-2], right.shape[-1]), sum_dtype(a.dtype))
    if right.ndim == 2 and batch:  # one large product is faster than many small ones
        rows = left.size // left.shape[-1]
        left = t.reshape(t.dense(left, factor_dtype(t, left.dtype)), (rows, left.shape[-1]))
        target = t.reshape(result, (rows, right.shape[-1]))
    multiply(t, left, right, target)
    return cast(result, a.dtype)
