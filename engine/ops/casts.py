"""Changes of dtype."""

import ml_dtypes
import numpy as np

from engine.dtypes import STRING, Array, DType, name
from engine.errors import InvalidInput, Unimplemented
from engine.ops.operands import widen
from engine.ops.registry import op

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


@op("Cast")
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


@op("Bitcast")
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
