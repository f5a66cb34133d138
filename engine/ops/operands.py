"""Checks and conversions that the numeric kernels share."""

import math

import ml_dtypes
import numpy as np

from engine import limits
from engine.dtypes import BFLOAT16, Array, DType, is_float
from engine.errors import InvalidInput

_HALVES = (np.dtype(np.float16), BFLOAT16)

_SHORT_SUM = 512


def widen(x: Array) -> Array:
    """16-bit floats compute in float32."""
    return x.astype(np.float32) if x.dtype in _HALVES else x


def check_rank(x: Array, rank: int, name: str) -> None:
    if x.ndim != rank:
        raise InvalidInput(f"{name} must have rank {rank}, but has shape {x.shape}.")


def check_min_rank(x: Array, rank: int, name: str) -> None:
    if x.ndim < rank:
        raise InvalidInput(f"{name} must have rank {rank} or more, but has shape {x.shape}.")


def check_same_shapes(*tensors: Array) -> None:
    if any(x.shape != tensors[0].shape for x in tensors):
        shapes = ", ".join(str(x.shape) for x in tensors)
        raise InvalidInput(f"The inputs must have the same shape, but have {shapes}.")


def check_broadcast(x: Array, y: Array) -> None:
    """A row against a column makes a tensor far larger than either."""
    if x.size * y.size * x.itemsize > limits.max_tensor_bytes:
        limits.check_allocation(np.broadcast_shapes(x.shape, y.shape), x.dtype)


def int_scalar(x: Array, name: str) -> int:
    check_rank(x, 0, name)
    return int(x)


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidInput(f"Axis {axis} is out of range for an input of rank {rank}.")
    return axis % rank


def extremes(dtype: DType) -> tuple[float, float]:
    """The identities of maximum and of minimum."""
    if is_float(dtype):
        return -np.inf, np.inf
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def finite_extremes(dtype: DType) -> tuple[float, float]:
    if not is_float(dtype):
        return extremes(dtype)
    largest = float(ml_dtypes.finfo(dtype).max)
    return -largest, largest


def round_half_away(x: Array) -> Array:
    """C's `round`."""
    whole = np.trunc(x)
    return whole + np.trunc(2 * (x - whole))


def check_square(matrices: Array) -> int:
    if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        raise InvalidInput(f"The matrices must be square, but have shape {matrices.shape}.")
    return matrices.shape[-1]


def total(x: Array, axes: tuple[int, ...], keep_dims: bool = False) -> Array:
    """A sum that does not drift. Along any axis but the last, NumPy adds one value at a time."""
    x = widen(x)
    is_long = x.dtype.kind in "fc" and math.prod(x.shape[axis] for axis in axes) > _SHORT_SUM
    wide = np.promote_types(x.dtype, np.float64) if is_long else None
    return np.asarray(x.sum(axes, wide, keepdims=keep_dims))
