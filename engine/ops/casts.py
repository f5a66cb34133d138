"""Changes of dtype."""

import ml_dtypes
import numpy as np

from engine.dtypes import STRING, Array, DType, is_float, name
from engine.errors import InvalidInput, Unimplemented
from engine.ops.operands import widen
from engine.ops.registry import op


@op("Cast")
def cast(x: Array, *, DstT: DType, Truncate: bool) -> Array:
    if x.dtype == DstT:
        return x
    if STRING in (x.dtype, DstT):
        raise Unimplemented(f"A {name(x.dtype)} cannot be cast to {name(DstT)}.")
    if x.dtype.kind == "c" and DstT.kind != "c":
        x = x.real
    if Truncate and x.dtype.kind in "fc" and (is_float(DstT) or DstT.kind == "c"):
        x = _drop_mantissa_bits(x, ml_dtypes.finfo(x.dtype).nmant - ml_dtypes.finfo(DstT).nmant)
    return widen(x).astype(DstT, copy=False)


def _drop_mantissa_bits(x: Array, count: int) -> Array:
    if count <= 0:
        return x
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
