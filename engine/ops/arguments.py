"""Reading the small tensors that steer array ops, and making their results."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.operands import check_min_rank, check_rank


def of_rank(tensor: Array, rank: int, name: str) -> Array:
    check_rank(tensor, rank, name)
    return tensor


def of_least_rank(tensor: Array, rank: int, name: str) -> Array:
    check_min_rank(tensor, rank, name)
    return tensor


def of_shape(tensor: Array, shape: tuple[int, ...], name: str) -> Array:
    if tensor.shape != shape:
        raise InvalidInput(f"{name} must have shape {shape}, but has {tensor.shape}.")
    return tensor


def scalar(tensor: Array, name: str) -> Any:
    return of_rank(tensor, 0, name).item()


def vector(tensor: Array, name: str) -> list[Any]:
    return of_rank(tensor, 1, name).tolist()


def lone_value(tensor: Array, name: str) -> Any:
    """For ops that take a list of one in place of a scalar."""
    if tensor.size != 1:
        raise InvalidInput(f"{name} must hold one value, but has shape {tensor.shape}.")
    return tensor.item()


def ids_in_range(ids: Array, limit: Any, table: Array, name: str = "indices") -> Array:
    """For the look-ups that a model's settings can make lenient."""
    remedy = " To get zeros, as TensorFlow gives on a GPU, set zeros_for_bad_ids for this model."
    return in_range(ids, limit, name, "" if table.dtype.kind == "O" else remedy)


def in_range(indices: Array, limit: Any, name: str, remedy: str = "") -> Array:
    """NumPy would count negative indices from the end. `limit` may broadcast."""
    outside = (indices < 0) | (indices >= limit)
    if outside.any():
        where = np.unravel_index(outside.argmax(), outside.shape)
        bound = np.broadcast_to(limit, outside.shape)[where]
        position = list(map(int, where)) or ""
        raise InvalidInput(f"{name}{position} = {indices[where]} is not in [0, {bound}).{remedy}")
    return indices


def filled(shape: Iterable[int], value: Any, dtype: DType) -> Array:
    return np.full(check_allocation(shape, dtype), np.asarray(value, dtype), dtype)


def zeros(shape: Iterable[int], dtype: DType) -> Array:
    if dtype == STRING:
        return filled(shape, b"", dtype)
    return np.zeros(check_allocation(shape, dtype), dtype)
