"""TensorProto to and from NumPy."""

import math
from itertools import accumulate, pairwise

import numpy as np

from engine import dtypes, limits
from engine.dtypes import BFLOAT16, STRING, Array, DType
from engine.errors import InvalidInput, Unimplemented
from engine.protos import Message
from engine.protos.varint import field_header, read_varints, write_varint

_MAX_RANK = 64  # NumPy's limit
# The repeated field that holds each dtype, and the type of that field's items.
_FIELDS: dict[DType, tuple[str, DType]] = {
    np.dtype(dtype): (field, np.dtype(item))
    for field, item, held in (
        ("float_val", "float32", ["float32"]),
        ("double_val", "float64", ["float64"]),
        ("int_val", "int32", ["int32", "int16", "int8", "uint8", "uint16"]),
        ("int64_val", "int64", ["int64"]),
        ("uint32_val", "uint32", ["uint32"]),
        ("uint64_val", "uint64", ["uint64"]),
        ("bool_val", "bool", ["bool"]),
        ("half_val", "int32", ["float16", BFLOAT16]),
        ("scomplex_val", "float32", ["complex64"]),
        ("dcomplex_val", "float64", ["complex128"]),
        ("string_val", "object", ["object"]),
    )
    for dtype in held
}


def declared_shape(shape: Message) -> tuple[int | None, ...] | None:
    """A TensorShapeProto as a tuple, with None for whatever it leaves unknown."""
    if shape.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def to_array(tensor: Message) -> Array:
    """Decode a TensorProto. The result may be read-only."""
    values, shape = stored_values(tensor)
    return values if values.shape == shape else filled(values, shape)


def stored_values(tensor: Message) -> tuple[Array, tuple[int, ...]]:
    """The values and the declared shape. Values that are too few for it come back flat."""
    if not tensor.dtype:
        raise InvalidInput("The tensor has no dtype.")
    dtype = dtypes.from_enum(tensor.dtype)
    if dtype not in _FIELDS:
        raise Unimplemented(f"A {dtypes.name(dtype)} tensor cannot be decoded.")
    dims = tensor.tensor_shape.dim
    if len(dims) > _MAX_RANK:
        raise InvalidInput(f"The tensor has {len(dims)} dimensions; the limit is {_MAX_RANK}.")
    shape = tuple([dim.size for dim in dims])
    count = math.prod(shape)
    if not 0 < count * dtype.itemsize <= limits.max_tensor_bytes or (shape and min(shape) < 0):
        limits.check_allocation(shape, dtype)
    content = tensor.tensor_content
    flat = _from_content(content, dtype, count) if content else _from_field(tensor, dtype, count)
    try:
        return flat.reshape(shape) if len(flat) == count else flat, shape
    except ValueError as error:  # no elements, but the other sizes overflow
        raise InvalidInput(f"Shape {list(shape)} is too large.") from error


def filled(values: Array, shape: tuple[int, ...]) -> Array:
    """The last value repeats; with none, the tensor is zeros or empty strings."""
    flat = np.empty(math.prod(shape), values.dtype)
    flat[: len(values)] = values
    flat[len(values) :] = values[-1:] if len(values) else b"" if values.dtype == STRING else 0
    return flat.reshape(shape)


def filled_size(values: Array, shape: tuple[int, ...]) -> int:
    """In bytes. A repeated string counts each time, for a model or a reply may copy it."""
    count = math.prod(shape)
    size = count * values.itemsize
    if values.dtype == STRING and values.size:
        size += sum(map(len, values.flat)) + (count - values.size) * len(values.flat[-1])
    return size


def _from_content(content: bytes, dtype: DType, count: int) -> Array:
    if dtype == STRING:
        try:
            lengths, start = read_varints(content, 0, count)
        except ValueError as error:
            raise InvalidInput(f"tensor_content does not hold {count} string lengths.") from error
        expected = start + sum(lengths)
    else:
        expected = count * dtype.itemsize
    if len(content) != expected:
        raise InvalidInput(
            f"tensor_content has {len(content)} bytes, but {count} {dtypes.name(dtype)} "
            f"values need {expected}."
        )
    if dtype == STRING:
        return split_strings(content, start, lengths)
    return (
        np.frombuffer(content, np.uint8) != 0
        if dtype.kind == "b"
        else np.frombuffer(content, dtype)
    )


def split_strings(data: bytes, start: int, lengths: list[int]) -> Array:
    bounds = pairwise(accumulate(lengths, initial=start))
    return np.array([data[begin:end] for begin, end in bounds], STRING)


def _from_field(tensor: Message, dtype: DType, count: int) -> Array:
    field, item = _FIELDS[dtype]
    stored = getattr(tensor, field)
    values = np.array(list(stored) if dtype == STRING else stored, item)
    if field == "half_val":
        values = values.astype(np.uint16).view(dtype)
    elif dtype.kind == "c":
        values = values[: len(values) // 2 * 2].view(dtype)
    return values[:count].astype(dtype, copy=False)


def fill_proto(tensor: Message, array: Array, as_content: bool = False) -> None:
    """Encode `array` into an empty TensorProto, in typed fields or as `tensor_content`."""
    tensor.dtype = dtypes.to_enum(array.dtype)
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    field, item = _FIELDS[array.dtype]
    if as_content and array.dtype == STRING:
        strings = array.ravel().tolist()
        tensor.tensor_content = b"".join([*(write_varint(len(s)) for s in strings), *strings])
    elif as_content:
        tensor.tensor_content = array.tobytes()
    elif item.kind == "f":
        # A packed float field is the array's own bytes, so no Python float is ever made.
        number = tensor.DESCRIPTOR.fields_by_name[field].number
        tensor.MergeFromString(field_header(number, array.nbytes) + array.tobytes())
    else:
        flat = array.ravel().view(np.uint16) if field == "half_val" else array.ravel()
        getattr(tensor, field).extend(flat.tolist())
