"""Reductions and scans along axes."""

import math

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.operands import extremes, int_scalar, positive_axis, total, widen
from engine.ops.registry import op


def _axes(x: Array, axis: Array) -> tuple[int, ...]:
    axes = tuple(positive_axis(one, x.ndim) for one in axis.ravel().tolist())
    if len(set(axes)) < len(axes):
        raise InvalidInput(f"The axes {axis.tolist()} name one axis twice.")
    if not x.size:  # reducing away the empty axis leaves a tensor of any size
        check_allocation((n for i, n in enumerate(x.shape) if i not in axes), x.dtype)
    return axes


@op("Sum")
def reduce_sum(x: Array, axis: Array, *, keep_dims: bool) -> Array:
    return total(x, _axes(x, axis), keep_dims).astype(x.dtype, copy=False)


@op("Prod")
def reduce_prod(x: Array, axis: Array, *, keep_dims: bool) -> Array:
    x = widen(x)
    return np.prod(x, _axes(x, axis), x.dtype, keepdims=keep_dims)


@op("Mean")
def reduce_mean(x: Array, axis: Array, *, keep_dims: bool) -> Array:
    axes = _axes(x, axis)
    summed = total(x, axes, keep_dims)  # integers add up in 64 bits
    count = math.prod(x.shape[one] for one in axes)
    if x.dtype.kind in "iu":
        return ((summed - np.fmod(summed, count)) // count).astype(x.dtype)
    return summed / count if count or x.dtype.kind != "c" else summed


@op("Max")
def reduce_max(x: Array, axis: Array, *, keep_dims: bool) -> Array:
    return widen(x).max(_axes(x, axis), keepdims=keep_dims, initial=extremes(x.dtype)[0])


@op("Min")
def reduce_min(x: Array, axis: Array, *, keep_dims: bool) -> Array:
    return widen(x).min(_axes(x, axis), keepdims=keep_dims, initial=extremes(x.dtype)[1])


@op("All")
def reduce_all(x: Array, axis: Array, *, keep_dims: bool) -> Array:
    return np.asarray(x.all(_axes(x, axis), keepdims=keep_dims))


@op("Any")
def reduce_any(x: Array, axis: Array, *, keep_dims: bool) -> Array:
    return np.asarray(x.any(_axes(x, axis), keepdims=keep_dims))


@op("EuclideanNorm")
def euclidean_norm(x: Array, axis: Array, *, keep_dims: bool) -> Array:
    wide = widen(x)
    summed = reduce_sum(np.asarray(wide * wide.conj()), axis, keep_dims=keep_dims)
    return np.sqrt(summed.astype(np.float64) if x.dtype.kind in "iu" else summed).astype(x.dtype)


def _arg_axis(x: Array, dimension: Array, output_type: DType) -> int:
    axis = positive_axis(int_scalar(dimension, "The axis"), x.ndim)
    if not 0 < x.shape[axis] <= np.iinfo(output_type).max + 1:
        raise InvalidInput(
            f"Axis {axis} of shape {x.shape} must not be empty, and its indices must fit "
            f"{output_type}."
        )
    return axis


@op("ArgMax")
def arg_max(x: Array, dimension: Array, *, output_type: DType) -> Array:
    x = widen(x)
    if x.dtype.kind == "f":  # NaN never wins, and -inf ties with the lowest finite value
        x = np.fmax(x, np.finfo(x.dtype).min)
    return x.argmax(_arg_axis(x, dimension, output_type))


@op("ArgMin")
def arg_min(x: Array, dimension: Array, *, output_type: DType) -> Array:
    x = widen(x)
    if x.dtype.kind == "f":
        x = np.fmin(x, np.finfo(x.dtype).max)
    return x.argmin(_arg_axis(x, dimension, output_type))


def _scan(combine: np.ufunc, x: Array, axis: Array, exclusive: bool, reverse: bool) -> Array:
    along = positive_axis(int_scalar(axis, "The axis"), x.ndim)
    x = widen(x)
    result = np.empty(x.shape, x.dtype)
    step = -1 if reverse else 1
    source, target = x.swapaxes(0, along)[::step], result.swapaxes(0, along)[::step]
    if exclusive:
        target[:1] = combine.identity
        source, target = source[:-1], target[1:]
    combine.accumulate(source, 0, x.dtype, target)
    return result


@op("Cumsum")
def cumsum(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return _scan(np.add, x, axis, exclusive, reverse)


@op("Cumprod")
def cumprod(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return _scan(np.multiply, x, axis, exclusive, reverse)


@op("CumulativeLogsumexp")
def cumulative_logsumexp(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return _scan(np.logaddexp, x, axis, exclusive, reverse)
