"""Arithmetic and reductions on sparse tensors."""

from collections.abc import Callable

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, State
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import axis_index, integers, shape, shape_of_rank, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.shapes import same_rank_shape
from engine.ops.rules.sparse import checked_indices
from engine.ops.sparse.tensor import (
    Sparse,
    check_bounds,
    check_ranks,
    check_same_shape,
    check_sparse,
    group,
    row_major_order,
    run_lengths,
)


def _combine(function: np.ufunc, a: Sparse, b: Sparse) -> tuple[Array, Array, Array]:
    """The union's indices, `function` over the values at each, and which had only one value."""
    check_sparse(*a)
    check_sparse(*b)
    check_same_shape(a[2].tolist(), b[2].tolist())
    indices, values = np.concatenate([a[0], b[0]]), widen(np.concatenate([a[1], b[1]]))
    order, starts = group(indices)
    is_alone = run_lengths(starts, len(order)) == 1
    return (
        indices[order[starts]],
        function.reduceat(values[order], starts, 0, values.dtype),
        is_alone,
    )


@op("SparseAdd", shape=same_rank_shape)
def sparse_add(*inputs: Array) -> Sparse:
    a, b, threshold = _sparse(inputs[:3]), _sparse(inputs[3:6]), inputs[6]
    check_ranks(0, thresh=threshold)
    indices, sums, is_alone = _combine(np.add, a, b)
    check_bounds(indices, a[2])
    kept = is_alone | (abs(sums) >= threshold)
    return indices[kept], sums[kept], a[2]


def _sparse(components: tuple[Array, ...]) -> Sparse:
    indices, values, shape = components
    return indices, values, shape


def reduced_sparse_axes(node: Node) -> set[int]:
    return {axis_index(axis, len(sizes(node.inputs[2]))) for axis in integers(node.inputs[3])}


def _reduction_shape(node: Node) -> Shape:
    axes, whole = reduced_sparse_axes(node), sizes(node.inputs[2])
    if node.attrs["keep_dims"]:
        return tuple(1 if axis in axes else size for axis, size in enumerate(whole))
    return tuple(size for axis, size in enumerate(whole) if axis not in axes)


def _reduction_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(0 not in reduced_sparse_axes(node) and analysis.is_shared(*shape(node.outputs[0])[1:]))
    return laid_out(checked_indices(node.inputs[2], states, analysis).target, analysis)


def _register_extremum(name: str, function: np.ufunc) -> None:
    @op(name)
    def extremum(*inputs: Array) -> tuple[Array, Array]:
        indices, values, is_alone = _combine(function, _sparse(inputs[:3]), _sparse(inputs[3:]))
        return indices, np.where(is_alone, function(values, 0), values)


_register_extremum("SparseSparseMaximum", np.maximum)
_register_extremum("SparseSparseMinimum", np.minimum)


def _divide(dividend: Array, divisor: Array) -> Array:
    if dividend.dtype.kind not in "iu":
        return dividend / divisor
    if not divisor.all():
        raise InvalidInput("Integer division by zero.")
    return (dividend - np.fmod(dividend, divisor)) // divisor  # rounds towards zero


def _new_values_shape(node: Node) -> Shape:
    return shape_of_rank(node.inputs[1], 1)


def _register_with_dense(name: str, function: Callable[[Array, Array], Array]) -> None:
    @op(name, shape=_new_values_shape)
    def with_dense(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
        check_sparse(indices, values, shape)
        sizes = (1,) * (len(shape) - dense.ndim) + dense.shape
        if len(sizes) > len(shape) or ((shape != sizes) & np.not_equal(sizes, 1)).any():
            raise InvalidInput(
                f"Dense shape {list(dense.shape)} does not broadcast to {shape.tolist()}."
            )
        check_bounds(indices, shape)
        matching = dense.reshape(sizes)[tuple((indices * np.not_equal(sizes, 1)).T)]
        return function(widen(values), widen(matching))


_register_with_dense("SparseDenseCwiseAdd", np.add)
_register_with_dense("SparseDenseCwiseMul", np.multiply)
_register_with_dense("SparseDenseCwiseDiv", _divide)


def _add_to_dense_shape(node: Node) -> Shape:
    return shape(node.inputs[3])


@op("SparseTensorDenseAdd", shape=_add_to_dense_shape)
def sparse_dense_add(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
    check_sparse(indices, values, shape)
    check_same_shape(shape.tolist(), dense.shape)
    check_bounds(indices, shape)
    total = widen(dense).copy()
    np.add.at(total, tuple(indices.T), widen(values))
    return total


def _matmul_shape(node: Node) -> Shape:
    left, right = sizes(node.inputs[2], 2), shape_of_rank(node.inputs[3], 2)
    return left[node.attrs["adjoint_a"]], right[not node.attrs["adjoint_b"]]


def _matmul_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(not node.attrs["adjoint_a"] and states[3] is SHARED)
    require(analysis.is_shared(*sizes(node.inputs[2])[1:]))
    return laid_out(checked_indices(node.inputs[2], states, analysis).target, analysis)


@op("SparseTensorDenseMatMul", shape=_matmul_shape, rows=[_matmul_rows])
def sparse_dense_matmul(
    indices: Array, values: Array, shape: Array, dense: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    check_sparse(indices, values, shape)
    check_ranks(2, b=dense)
    values, dense = widen(values), widen(dense)
    if adjoint_a:
        indices, values, shape = indices[:, ::-1], values.conj(), shape[::-1]
    if adjoint_b:
        dense = dense.T.conj()
    if len(shape) != 2 or shape[1] != len(dense):
        raise InvalidInput(f"Cannot multiply shapes {shape.tolist()} and {list(dense.shape)}.")
    product = np.zeros(check_allocation((shape[0], dense.shape[1]), dense.dtype), dense.dtype)
    check_bounds(indices, shape)
    check_allocation((len(values), dense.shape[1]), dense.dtype)
    order, starts = group(indices[:, :1])
    terms = dense[indices[order, 1]]
    terms *= values[order, None]
    product[indices[order[starts], 0]] = np.add.reduceat(terms, starts)
    return product


def _register_reduction(name: str, function: np.ufunc) -> None:
    @op(f"{name}Sparse")
    def to_sparse(
        indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool
    ) -> Sparse:
        check_sparse(indices, values, shape)
        if axes.ndim > 1 or ((axes < -len(shape)) | (axes >= len(shape))).any():
            raise InvalidInput(f"Cannot reduce axes {axes.tolist()} of shape {shape.tolist()}.")
        stays = np.ones(len(shape), bool)
        stays[axes] = False
        if keep_dims:
            indices, shape = indices * stays, np.where(stays, shape, 1)
        else:
            indices, shape = indices[:, stays], shape[stays]
        order, starts = group(indices)
        return indices[order[starts]], function.reduceat(widen(values)[order], starts), shape

    @op(name, shape=_reduction_shape, rows=[_reduction_rows])
    def to_dense(
        indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool
    ) -> Array:
        indices, reduced, shape = to_sparse(indices, values, shape, axes, keep_dims=keep_dims)
        check_bounds(indices, shape)
        dense = np.zeros(check_allocation(shape, values.dtype), values.dtype)
        # The added axis lets a scalar result be indexed like any other.
        dense[None][np.zeros(len(indices), int), *indices.T] = reduced.astype(values.dtype)
        return dense


_register_reduction("SparseReduceSum", np.add)
_register_reduction("SparseReduceMax", np.maximum)


def _softmax_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(len(sizes(node.inputs[2])) > 1)
    return checked_indices(node.inputs[2], states, analysis).rows


@op("SparseSoftmax", shape=_new_values_shape, rows=[_softmax_rows])
def sparse_softmax(indices: Array, values: Array, shape: Array) -> Array:
    """The results are in row-major order, whatever the order of the input."""
    check_sparse(indices, values, shape)
    if len(shape) < 2:
        raise InvalidInput(f"The logits need rank 2 or more, but have shape {shape.tolist()}.")
    logits = widen(values)[row_major_order(indices)]
    _, starts = group(indices[:, :-1])
    lengths = run_lengths(starts, len(logits))
    powers = np.exp(logits - np.maximum.reduceat(logits, starts).repeat(lengths))
    return powers / np.add.reduceat(powers, starts).repeat(lengths)
