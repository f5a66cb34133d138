"""A sparse tensor as three strings or three variants, and back."""

import numpy as np
from google.protobuf.message import DecodeError

from engine import dtypes
from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput
from engine.limits import check_allocation, check_deadline
from engine.ops.registry import op
from engine.ops.sparse.tensor import Sparse, check_ascending, check_bounds, check_sparse
from engine.protos import message_class
from engine.protos.tensors import fill_proto, to_array


def _encode(tensor: Array) -> bytes:
    proto = message_class("tensorflow.TensorProto")()
    fill_proto(proto, tensor, as_content=True)
    return proto.SerializeToString()


def _decode(item: object) -> Array:
    if isinstance(item, np.ndarray):
        return item
    try:
        return to_array(message_class("tensorflow.TensorProto").FromString(item))
    except DecodeError as error:
        raise InvalidInput("A serialized sparse tensor's part is not a TensorProto.") from error


@op("SerializeSparse")
def serialize_sparse(indices: Array, values: Array, shape: Array, *, out_type: DType) -> Array:
    check_sparse(indices, values, shape)
    parts = indices, values, shape
    return np.fromiter(map(_encode, parts) if out_type == STRING else parts, object)


@op("SerializeManySparse")
def serialize_many(indices: Array, values: Array, shape: Array, *, out_type: DType) -> Array:
    check_sparse(indices, values, shape)
    if len(shape) < 2:
        raise InvalidInput(f"A batch needs rank 2 or more, but has shape {shape.tolist()}.")
    check_bounds(indices, shape)
    check_ascending(indices)
    serialized = np.empty(check_allocation((shape[0], 3), object), object)
    serialized[:] = serialize_sparse(indices[:0, 1:], values[:0], shape[1:], out_type=out_type)
    rows, starts, counts = np.unique(indices[:, 0], return_index=True, return_counts=True)
    for row, part in zip(rows, map(slice, starts, starts + counts), strict=True):
        check_deadline()
        serialized[row] = serialize_sparse(
            indices[part, 1:], values[part], shape[1:], out_type=out_type
        )
    return serialized


def _deserialize_one(parts: Array, dtype: DType) -> Sparse:
    check_deadline()
    indices, values, shape = map(_decode, parts)
    found = [dtypes.name(part.dtype) for part in (indices, values, shape)]
    if found != (expected := ["int64", dtypes.name(dtype), "int64"]):
        raise InvalidInput(f"A serialized sparse tensor holds {found}, not {expected}.")
    check_sparse(indices, values, shape)
    return indices, values, shape


@op("DeserializeSparse", "DeserializeManySparse")
def deserialize_sparse(serialized: Array, *, dtype: DType) -> Sparse:
    if serialized.shape[-1:] != (3,) or not serialized.size:
        raise InvalidInput(
            f"Serialized sparse tensors need shape [..., 3], not {list(serialized.shape)}."
        )
    tensors, value_count = [], 0
    for parts in serialized.reshape(-1, 3):
        tensors.append(_deserialize_one(parts, dtype))
        # A short proto can stand for many repeated values, so the total is bounded too.
        value_count += len(tensors[-1][1])
        check_allocation((value_count, serialized.ndim + len(tensors[-1][2])), np.int64)
    if serialized.ndim == 1:
        return tensors[0]
    indices, values, shapes = zip(*tensors, strict=True)
    if len(ranks := set(map(len, shapes))) > 1:
        raise InvalidInput(f"The serialized sparse tensors have different ranks: {sorted(ranks)}.")
    outer_shape = serialized.shape[:-1]
    outer = np.argwhere(np.ones(outer_shape, bool)).repeat(list(map(len, values)), axis=0)
    return (
        np.hstack([outer, np.concatenate(indices)]),
        np.concatenate(values),
        np.append(outer_shape, np.max(shapes, axis=0)),
    )
