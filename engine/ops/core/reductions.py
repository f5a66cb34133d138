"""Reductions and scans along axes."""

import math

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, rows_of
from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import Decline, require
from engine.ir.dims import Dim, Shape
from engine.ir.facts import axis_index, integer, integers, rank, replaced, shape, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.operands import extremes, int_scalar, positive_axis, total, widen
from engine.ops.registry import op
from engine.ops.rules.kinds import REDUCTION
from engine.ops.rules.offsets import running_total_rows
from engine.ops.rules.rows import reduction_rows
from engine.ops.rules.shapes import same_shape
from engine.ops.rules.values import symbolic_source


def _axes(x: Array, axis: Array) -> tuple[int, ...]:
    axes = tuple(positive_axis(one, x.ndim) for one in axis.ravel().tolist())
    if len(set(axes)) < len(axes):
        raise InvalidInput(f"The axes {axis.tolist()} name one axis twice.")
    if not x.size:  # reducing away the empty axis leaves a tensor of any size
        check_allocation((n for i, n in enumerate(x.shape) if i not in axes), x.dtype)
    return axes


def _sum(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return total(x, axes, keep_dims).astype(x.dtype, copy=False)


def _prod(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    x = widen(x)
    return np.prod(x, axes, x.dtype, keepdims=keep_dims)


def _mean(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    summed = total(x, axes, keep_dims)  # integers add up in 64 bits
    count = math.prod(x.shape[one] for one in axes)
    if x.dtype.kind in "iu":
        return ((summed - np.fmod(summed, count)) // count).astype(x.dtype)
    return summed / count if count or x.dtype.kind != "c" else summed


def _max(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return widen(x).max(axes, keepdims=keep_dims, initial=extremes(x.dtype)[0])


def _min(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return widen(x).min(axes, keepdims=keep_dims, initial=extremes(x.dtype)[1])


def _all(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return np.asarray(x.all(axes, keepdims=keep_dims))


def _any(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return np.asarray(x.any(axes, keepdims=keep_dims))


def _euclidean_norm(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    wide = widen(x)
    summed = _sum(np.asarray(wide * wide.conj()), axes, keep_dims)
    return np.sqrt(summed.astype(np.float64) if x.dtype.kind in "iu" else summed).astype(x.dtype)


_REDUCTIONS = {
    "All": _all,
    "Any": _any,
    "EuclideanNorm": _euclidean_norm,
    "Max": _max,
    "Mean": _mean,
    "Min": _min,
    "Prod": _prod,
    "Sum": _sum,
}


def _reduce_vector_value(node: Node) -> Dim:
    require(node.attrs["kind"] in ("All", "Prod", "Sum"))
    if symbolic_source(node).ndim != 1 or integers(node.inputs[1]) not in ([0], [-1]):
        raise Decline
    return (dims.total if node.attrs["kind"] == "Sum" else dims.product)(sizes(node.inputs[0]))


@op("Reduce", schema="", like=REDUCTION, value=_reduce_vector_value)
def reduce(x: Array, axis: Array, *, kind: str, keep_dims: bool) -> Array:
    return _REDUCTIONS[kind](x, _axes(x, axis), keep_dims)


def _arg_axis(x: Array, dimension: Array, output_type: DType) -> int:
    axis = positive_axis(int_scalar(dimension, "The axis"), x.ndim)
    if not 0 < x.shape[axis] <= np.iinfo(output_type).max + 1:
        raise InvalidInput(
            f"Axis {axis} of shape {x.shape} must not be empty, and its indices must fit "
            f"{output_type}."
        )
    return axis


def _arg_extreme_shape(node: Node) -> Shape:
    return replaced(shape(node.inputs[0]), integer(node.inputs[1]))


@op("ArgMax", shape=_arg_extreme_shape, rows=[reduction_rows])
def arg_max(x: Array, dimension: Array, *, output_type: DType) -> Array:
    x = widen(x)
    if x.dtype.kind == "f":  # NaN never wins, and -inf ties with the lowest finite value
        x = np.fmax(x, np.finfo(x.dtype).min)
    return x.argmax(_arg_axis(x, dimension, output_type))


@op("ArgMin", shape=_arg_extreme_shape, rows=[reduction_rows])
def arg_min(x: Array, dimension: Array, *, output_type: DType) -> Array:
    x = widen(x)
    if x.dtype.kind == "f":
        x = np.fmin(x, np.finfo(x.dtype).max)
    return x.argmin(_arg_axis(x, dimension, output_type))


def scan(combine: np.ufunc, x: Array, axis: Array, exclusive: bool, reverse: bool) -> Array:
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


def scan_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(rows_of(states).axis != axis_index(integer(node.inputs[1]), rank(node.inputs[0])))
    return states[0]


@op("Cumsum", shape=same_shape, rows=[scan_rows, running_total_rows])
def cumsum(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return scan(np.add, x, axis, exclusive, reverse)


@op("Cumprod", shape=same_shape, rows=[scan_rows])
def cumprod(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return scan(np.multiply, x, axis, exclusive, reverse)


@op("CumulativeLogsumexp", shape=same_shape, rows=[scan_rows])
def cumulative_logsumexp(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return scan(np.logaddexp, x, axis, exclusive, reverse)
