"""Changes of dtype."""

import ml_dtypes
import numpy as np

from engine.dtypes import STRING, Array, DType, name
from engine.errors import InvalidInput, Unimplemented
from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.dims import Shape
from engine.ir.facts import shape
from engine.ir.graph import Node
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.rules.pointers import index_cast_rows
from engine.ops.rules.rows import inner_axes
from engine.ops.rules.values import symbolic_source

# TensorFlow rounds in the other casts even when it is told to truncate.
_TRUNCATING = {
    ("complex128", "complex64"),
    ("complex128", "float32"),
    ("complex128", "float16"),
    ("complex64", "float16"),
    ("float64", "float32"),
    ("float64", "float16"),
    ("float32", "float16"),
    ("float32", "bfloat16"),
}


def _cast_value(node: Node) -> Array:
    items = symbolic_source(node)
    narrows = node.dtypes[0].itemsize < node.inputs[0].dtype.itemsize
    if node.dtypes[0].kind == "b" or (narrows and dims.may_be_negative(*items.flat)):
        raise Decline
    return items


@op("Cast", like=UNARY, value=_cast_value, rows=[index_cast_rows])
def cast(x: Array, *, DstT: DType, Truncate: bool) -> Array:
    if x.dtype == DstT:
        return x
    if STRING in (x.dtype, DstT):
        raise Unimplemented(f"A {name(x.dtype)} cannot be cast to {name(DstT)}.")
    if Truncate and (x.dtype.name, DstT.name) in _TRUNCATING:
        x = _drop_mantissa_bits(x, ml_dtypes.finfo(x.dtype).nmant - ml_dtypes.finfo(DstT).nmant)
    if x.dtype.kind == "c" and DstT.kind != "c":
        x = x.real
    return widen(x).astype(DstT, copy=False)


def _drop_mantissa_bits(x: Array, count: int) -> Array:
    bits = x.flatten().view(f"u{x.real.itemsize}")
    return np.where(np.isnan(x), x, (bits >> count << count).view(x.dtype).reshape(x.shape))


def _bitcast_shape(node: Node) -> Shape:
    source, before, after = shape(node.inputs[0]), node.inputs[0].dtype, node.dtypes[0]
    if before.itemsize > after.itemsize:
        return (*source, before.itemsize // after.itemsize)
    return source if before.itemsize == after.itemsize else source[:-1]


@op("Bitcast", shape=_bitcast_shape, rows=[inner_axes(1)])
def bitcast(x: Array, *, type: DType) -> Array:
    shape = x.shape
    if x.itemsize > type.itemsize:
        shape = (*shape, x.itemsize // type.itemsize)
    elif x.itemsize < type.itemsize:
        if shape[-1:] != (parts := type.itemsize // x.itemsize,):
            raise InvalidInput(
                f"One {name(type)} takes {parts} of {name(x.dtype)} along the last axis, "
                f"but the shape is {shape}."
            )
        shape = shape[:-1]
    return x.ravel().view(type).reshape(shape)
