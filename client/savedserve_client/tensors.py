"""TensorProto to and from NumPy."""

import math
from typing import Any

import numpy as np

from savedserve_client import dtypes
from savedserve_client.casts import to_numbers, to_strings
from savedserve_client.dtypes import BFLOAT16, STRING, DType
from savedserve_client.errors import ServingError
from savedserve_client.examples import string_or_example
from savedserve_client.protos import Message
from savedserve_client.results import Array


def fill_tensor(tensor: Message, value: Any, dtype: DType) -> None:
    array = to_strings(value, string_or_example) if dtype is STRING else to_numbers(value, dtype)
    tensor.dtype = dtype.number
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    if dtype is STRING:
        tensor.string_val.extend(array.ravel().tolist())
    elif dtype is BFLOAT16:
        tensor.tensor_content = array.ravel().view("<u2")[1::2].tobytes()
    else:
        tensor.tensor_content = array.tobytes()


def to_array(tensor: Message) -> Array:
    """May empty the message. The array is writable."""
    dtype = dtypes.named(dtypes.name_of(tensor.dtype))
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    count, content = math.prod(shape), tensor.tensor_content
    try:
        if content:
            return _from_content(content, dtype, count).reshape(shape)
        return _filled(_from_field(tensor, dtype), count).reshape(shape)
    except ValueError as error:
        raise ServingError(f"The server sent a damaged {dtype.name} tensor: {error}") from error


def _from_content(content: bytes, dtype: DType, count: int) -> Array:
    if dtype is STRING:
        return _split_strings(content, count)
    if dtype.field == "half_val":
        return _from_bits(np.frombuffer(content, "<u2"), dtype)
    return np.frombuffer(content, dtype.numpy).copy()


def _split_strings(content: bytes, count: int) -> Array:
    """All the lengths come first, as varints."""
    lengths: list[int] = []
    length = shift = start = 0
    while len(lengths) < count and start < len(content):
        byte = content[start]
        length, shift, start = length | (byte & 0x7F) << shift, shift + 7, start + 1
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if start + sum(lengths) != len(content):
        raise ValueError("the strings do not have their stated lengths")
    return np.array([content[start : (start := start + size)] for size in lengths], object)


def _from_field(tensor: Message, dtype: DType) -> Array:
    values = getattr(tensor, dtype.field)
    if dtype.field == "half_val":
        return _from_bits(np.array(list(values), np.int32).astype("<u2"), dtype)
    if dtype.numpy.kind not in "fc":
        return np.array(list(values), dtype.numpy)
    # Serialised alone, the field ends in the array's own bytes, so no Python float is ever made.
    size = len(values) * np.finfo(dtype.numpy).bits // 8
    tensor.DiscardUnknownFields()
    for field, _ in tensor.ListFields():
        if field.name != dtype.field:
            tensor.ClearField(field.name)
    packed = tensor.SerializeToString()
    return np.frombuffer(packed, dtype.numpy, offset=len(packed) - size).copy()


def _from_bits(bits: Array, dtype: DType) -> Array:
    return (bits.astype("<u4") << 16 if dtype is BFLOAT16 else bits.copy()).view(dtype.numpy)


def _filled(values: Array, count: int) -> Array:
    """The last value repeats; with none, the tensor is zeros or empty strings."""
    if len(values) >= count:
        return values[:count]
    flat = np.empty(count, values.dtype)
    flat[: len(values)] = values
    flat[len(values) :] = values[-1:] if len(values) else b"" if values.dtype == object else 0
    return flat
