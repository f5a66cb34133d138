"""The protocol's datatypes, and its binary form of a tensor."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from engine import InvalidInput, Signature, dtypes
from engine.dtypes import BFLOAT16, STRING, Array, DType
from engine.errors import Unimplemented
from engine.limits import check_allocation
from engine.runtime.signature import Tensors

_DATATYPES: dict[DType, str] = {
    np.dtype(bool): "BOOL",
    **{np.dtype(f"{k}{n}"): f"{k.upper()}{n}" for k in ("int", "uint") for n in (8, 16, 32, 64)},
    **{np.dtype(f"float{bits}"): f"FP{bits}" for bits in (16, 32, 64)},
    BFLOAT16: "BF16",
    STRING: "BYTES",
}
_LENGTH = struct.Struct("<I")
_MAX_RANK = 64


def datatype(dtype: DType) -> str:
    if dtype not in _DATATYPES:
        raise Unimplemented(f"Open Inference has no datatype for {dtypes.name(dtype)} tensors.")
    return _DATATYPES[dtype]


def describe_output(name: str, array: Array) -> dict[str, Any]:
    return {"name": name, "datatype": datatype(array.dtype), "shape": array.shape}


def declared_input(
    signature: Signature, earlier: Tensors, name: str, sent_datatype: str, sizes: Sequence[int]
) -> tuple[DType, tuple[int, ...]]:
    """Check what a request says about an input, and return its dtype and shape."""
    if name not in signature.inputs:
        raise InvalidInput(
            f"Signature {signature.name!r} takes inputs {list(signature.inputs)}, not {name!r}."
        )
    if name in earlier:
        raise InvalidInput(f"Input {name!r} was sent twice.")
    dtype = signature.inputs[name].dtype
    if sent_datatype != datatype(dtype):
        raise InvalidInput(f"Input {name!r} must be {datatype(dtype)}, not {sent_datatype!r}.")
    if len(sizes) > _MAX_RANK or any(type(size) is not int or size < 0 for size in sizes):
        raise InvalidInput(
            f"The shape of {name!r} must be at most {_MAX_RANK} sizes, none negative."
        )
    check_allocation([size or 1 for size in sizes], dtype)  # NumPy bounds an empty shape too
    return dtype, tuple(sizes)


def shaped(name: str, values: Array, shape: tuple[int, ...]) -> Array:
    if values.size != math.prod(shape):
        raise InvalidInput(
            f"Input {name!r} of shape {list(shape)} needs {math.prod(shape)} values, "
            f"but {values.size} were sent."
        )
    return values.reshape(shape)


def from_binary(name: str, data: bytes | memoryview, dtype: DType, shape: tuple[int, ...]) -> Array:
    if dtype == STRING:
        return shaped(name, _strings(name, data, math.prod(shape)), shape)
    if len(data) != (needed := math.prod(shape) * dtype.itemsize):
        raise InvalidInput(
            f"Input {name!r} of shape {list(shape)} needs {needed} bytes, "
            f"but {len(data)} were sent."
        )
    if dtype.kind == "b":
        return (np.frombuffer(data, np.uint8) != 0).reshape(shape)
    return np.require(np.frombuffer(data, dtype), requirements="A").reshape(shape)


def _strings(name: str, data: bytes | memoryview, count: int) -> Array:
    strings: list[bytes] = []
    end = 0
    while end + _LENGTH.size <= len(data) and len(strings) < count:
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        strings.append(bytes(data[start:end]))
    if end != len(data):
        raise InvalidInput(f"The bytes of {name!r} are not {count} strings, each after its length.")
    return np.array(strings, STRING)


def to_binary(array: Array) -> bytes:
    if array.dtype == STRING:
        return b"".join([part for s in array.flat for part in (_LENGTH.pack(len(s)), s)])
    return array.tobytes()
