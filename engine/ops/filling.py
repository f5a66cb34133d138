"""Ops that make a tensor from a shape and a rule."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.dtypes import Array, DType, is_float
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.array_arguments import filled, lone_value, of_rank, scalar, vector, zeros
from engine.ops.operands import widen
from engine.ops.registry import op


@op("Fill")
def fill(dims: Array, value: Array) -> Array:
    return filled(vector(np.atleast_1d(dims), "dims"), lone_value(value, "value"), value.dtype)


@op("Empty")
def empty(shape: Array, *, dtype: DType) -> Array:
    return zeros(vector(shape, "shape"), dtype)


@op("ZerosLike")
def zeros_like(tensor: Array) -> Array:
    return zeros(tensor.shape, tensor.dtype)


@op("OnesLike")
def ones_like(tensor: Array) -> Array:
    return np.ones(tensor.shape, tensor.dtype)


@op("Range")
def make_range(start: Array, limit: Array, delta: Array) -> Array:
    first, end = lone_value(start, "start"), lone_value(limit, "limit")
    step = lone_value(delta, "delta")
    if not ((step > 0 and first <= end) or (step < 0 and first >= end)):
        raise InvalidInput(f"Steps of {step} do not lead from {first} to {end}.")
    if is_float(start.dtype):  # the count depends on rounding in the tensors' own dtype
        count = np.ceil((limit - start) / delta).item()
    else:
        count = -((first - end) // step)
    (count,) = check_allocation([count], start.dtype)
    return start.ravel() + np.arange(count).astype(start.dtype) * delta.ravel()


@op("LinSpace")
def lin_space(start: Array, stop: Array, num: Array) -> Array:
    first, last = widen(of_rank(start, 0, "start")), widen(of_rank(stop, 0, "stop"))
    if (count := scalar(num, "num")) <= 0:
        raise InvalidInput(f"num must be positive, but is {count}.")
    check_allocation([count], first.dtype)
    return np.linspace(first, last, count)


@op("OneHot")
def one_hot(indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int) -> Array:
    if axis < -1:
        raise InvalidInput(f"axis must be -1 or more, but is {axis}.")
    axis, count = normalize_axis_index(axis, indices.ndim + 1), scalar(depth, "depth")
    shape = (*indices.shape[:axis], count, *indices.shape[axis:])
    result = filled(shape, scalar(off_value, "off_value"), off_value.dtype)
    of_rank(on_value, 0, "on_value")
    if result.size:
        flat = indices.reshape(-1, int(np.prod(indices.shape[axis:])))
        before, after = np.nonzero((flat >= 0) & (flat < count))
        result.reshape(len(flat), count, -1)[before, flat[before, after], after] = on_value
    return result
