"""Ops that put values into bins."""

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Lengths, Pointers, Rows, State, expect, extent
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import rank, shape, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.operands import check_same_shapes, int_scalar, widen
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.rules.rows import segment_rows_of
from engine.ops.rules.views import is_unweighted


def _dense_bincount_shape(node: Node) -> Shape:
    return (*shape(node.inputs[0])[:-1], *sizes(node.inputs[1]))


def _bincount_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    (values, _, weights), (counted, size, weighed) = node.inputs, states
    if isinstance(counted, Rows):
        require(node.op == "DenseBincount" and (rank(values), counted.axis) == (2, 0))
        require(size is SHARED and (is_unweighted(weights) or weighed == counted))
        return counted
    members = expect(counted, Pointers).rows
    require(rank(values) == 1 and (is_unweighted(weights) or weighed == members))
    rows = segment_rows_of(node, counted, members, [size], analysis)
    if is_unweighted(weights) and not node.attrs.get("binary_output"):
        return Lengths(rows, extent(values, members)) if node.dtypes[0].kind == "i" else rows
    return rows


@op("DenseBincount", shape=_dense_bincount_shape, rows=[_bincount_rows])
def dense_bincount(values: Array, size: Array, weights: Array, *, binary_output: bool) -> Array:
    if values.ndim > 2:
        raise InvalidInput(f"The input must have rank 2 or less, but has shape {values.shape}.")
    if weights.size:
        check_same_shapes(values, weights)
    if values.size and values.min() < 0:
        raise InvalidInput(f"Values must not be negative, but one is {values.min()}.")
    weights = widen(weights)
    shape = check_allocation((*values.shape[:-1], int_scalar(size, "size")), weights.dtype)
    bins = np.zeros(shape, weights.dtype)
    kept = values < size
    where: Array = values[kept] + (np.nonzero(kept)[0] * shape[-1] if values.ndim == 2 else 0)
    if binary_output:
        bins.ravel()[where] = 1
    else:
        np.add.at(bins.ravel(), where, weights[kept] if weights.size else bins.dtype.type(1))
    return bins


def _bincount_shape(node: Node) -> Shape:
    return sizes(node.inputs[1])


@op("Bincount", shape=_bincount_shape, rows=[_bincount_rows])
def bincount(values: Array, size: Array, weights: Array) -> Array:
    if weights.size:
        check_same_shapes(values, weights)
    return dense_bincount(values.ravel(), size, weights.ravel(), binary_output=False)


def _histogram_shape(node: Node) -> Shape:
    return sizes(node.inputs[2])


@op("HistogramFixedWidth", shape=_histogram_shape)
def histogram_fixed_width(values: Array, value_range: Array, nbins: Array) -> Array:
    if value_range.shape != (2,) or not value_range[0] < value_range[1]:
        raise InvalidInput(f"The range must be two rising values, but is {value_range}.")
    if (count := int_scalar(nbins, "nbins")) <= 0:
        raise InvalidInput(f"nbins must be positive, but is {count}.")
    if np.isnan(values).any():
        raise InvalidInput("The values of a histogram must not be NaN.")
    check_allocation([count], np.intp)
    low, high = value_range
    step = float(high) / count - float(low) / count
    offsets = np.maximum(values.ravel(), low).astype(np.float64) - float(low)
    return np.bincount(np.minimum(offsets / step, count - 1).astype(np.intp), minlength=count)


@op("Bucketize", like=UNARY)
def bucketize(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    edges = np.array(boundaries, np.float32)
    if (edges[1:] < edges[:-1]).any():
        raise InvalidInput(f"The boundaries must be sorted, but are {edges}.")
    return edges.searchsorted(x.astype(np.float32) if x.dtype.kind == "i" else x, "right")
