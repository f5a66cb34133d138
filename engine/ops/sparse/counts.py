"""Counting the values in each row, where the input or the result is sparse or ragged."""

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, State
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import Decline, require
from engine.ir.dims import Shape
from engine.ir.facts import rank, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.registry import op
from engine.ops.rules.offsets import outermost_groups
from engine.ops.rules.sparse import checked_indices
from engine.ops.rules.views import is_unweighted, row_count
from engine.ops.sparse.ragged import row_lengths
from engine.ops.sparse.tensor import Sparse, check_bounds, check_ranks, check_sparse, group

# The row of each value, and the shape of the rows: one size, or none for a vector.
_Rows = tuple[Array, tuple[int, ...]]


def _sparse_rows(indices: Array, values: Array, shape: Array) -> _Rows:
    check_sparse(indices, values, shape)
    check_bounds(indices, shape)
    return (np.zeros(len(values), int), ()) if len(shape) == 1 else (indices[:, 0], (shape[0],))


def _ragged_rows(splits: Array, values: Array) -> _Rows:
    lengths = row_lengths(splits, values.size)
    return np.arange(len(lengths)).repeat(lengths), (len(lengths),)


def _weights(values: Array, weights: Array) -> Array:
    """The flat weights, after checking them and the values that they go with."""
    if values.min(initial=0) < 0:
        raise InvalidInput(f"Values to count must not be negative, but one is {values.min()}.")
    if not weights.size:
        return np.ones(values.size, weights.dtype)
    if weights.shape != values.shape:
        raise InvalidInput(
            f"The weights have shape {list(weights.shape)}, but the values {list(values.shape)}."
        )
    return weights.ravel()


def _dense_counts(rows: _Rows, values: Array, size: Array, weights: Array, binary: bool) -> Array:
    check_ranks(0, size=size)
    weights, values = _weights(values, weights), values.ravel()
    counts = np.zeros(check_allocation((*rows[1], int(size)), weights.dtype), weights.dtype)
    kept = values < size
    bins = (rows[0] * size + values)[kept]
    if binary:
        counts.reshape(-1)[bins] = 1
    else:
        np.add.at(counts.reshape(-1), bins, weights[kept])
    return counts


def _bincount_shape(node: Node) -> Shape:
    whole = sizes(node.inputs[2])
    if not whole:
        raise Decline
    return (*whole[: len(whole) > 1], *sizes(node.inputs[3]))


def _bincount_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(rank(node.outputs[0]) == 2 and states[3] is SHARED)
    require(is_unweighted(node.inputs[4]) or states[4] == states[1])
    return laid_out(checked_indices(node.inputs[2], states, analysis).target, analysis)


@op("SparseBincount", shape=_bincount_shape, rows=[_bincount_rows])
def sparse_bincount(
    indices: Array, values: Array, shape: Array, size: Array, weights: Array, *, binary_output: bool
) -> Array:
    return _dense_counts(_sparse_rows(indices, values, shape), values, size, weights, binary_output)


def _ragged_bincount_shape(node: Node) -> Shape:
    return (row_count(node.inputs[0]), *sizes(node.inputs[2]))


def _ragged_bincount_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    splits, values, size, weights = states
    require(rank(node.inputs[1]) == 1 and size is SHARED)
    require(is_unweighted(node.inputs[3]) or weights == values)
    return laid_out(outermost_groups([splits], node.inputs[1], values), analysis)


@op("RaggedBincount", shape=_ragged_bincount_shape, rows=[_ragged_bincount_rows])
def ragged_bincount(
    splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool
) -> Array:
    return _dense_counts(_ragged_rows(splits, values), values, size, weights, binary_output)


def _sparse_counts(
    rows: _Rows, values: Array, weights: Array, lengths: tuple[int, int], binary: bool
) -> Sparse:
    if 0 in rows[1]:
        raise InvalidInput("There must be at least one row to count.")
    weights, values = _weights(values, weights), values.ravel()
    least, most = lengths
    width = most if most >= 0 else max(int(values.max(initial=0)) + 1, least)
    kept = values < width
    indices = np.column_stack([rows[0], values] if rows[1] else [values])[kept]
    order, starts = group(indices)
    counts = np.ones(len(starts)) if binary else np.add.reduceat(weights[kept][order], starts)
    return indices[order[starts]], counts, np.array([*rows[1], width])


@op("DenseCountSparseOutput")
def dense_count(
    values: Array, weights: Array, *, minlength: int, maxlength: int, binary_output: bool
) -> Sparse:
    if values.ndim not in (1, 2):
        raise InvalidInput(f"The values must have rank 1 or 2, not shape {list(values.shape)}.")
    rows = np.arange(values.size) // values.shape[-1], values.shape[:-1]
    return _sparse_counts(rows, values, weights, (minlength, maxlength), binary_output)


@op("SparseCountSparseOutput")
def sparse_count(*inputs: Array, minlength: int, maxlength: int, binary_output: bool) -> Sparse:
    indices, values, shape, weights = inputs
    rows = _sparse_rows(indices, values, shape)
    return _sparse_counts(rows, values, weights, (minlength, maxlength), binary_output)


@op("RaggedCountSparseOutput")
def ragged_count(*inputs: Array, minlength: int, maxlength: int, binary_output: bool) -> Sparse:
    splits, values, weights = inputs
    rows = _ragged_rows(splits, values)
    return _sparse_counts(rows, values, weights, (minlength, maxlength), binary_output)
