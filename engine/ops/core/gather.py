"""Ops that pick values by index."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import (
    SHARED,
    Coordinates,
    Pointers,
    Rows,
    State,
    expect,
    extent,
    rows_of,
)
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import Decline, require
from engine.ir.dims import Shape
from engine.ir.facts import constant, known, rank, replaced, shape, shape_of_least_rank
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.limits import check_allocation
from engine.ops.arguments import ids_in_range, in_range, of_least_rank, scalar, zeros
from engine.ops.registry import op
from engine.ops.rules.masks import masked_rows, picks_rows
from engine.ops.rules.padding import padded_gather_nd_rows, padded_where_rows, step_by_step_rows
from engine.ops.rules.splits import merged_splits_rows
from engine.ops.rules.values import symbolic_source
from engine.ops.rules.views import gather_axes, true_count
from engine.ops.variable import Variable


def _gather(params: Array, indices: Array, axis: int, batch_dims: int) -> Array:
    axis = normalize_axis_index(axis, params.ndim)
    if not 0 <= batch_dims <= min(axis, indices.ndim):
        raise InvalidInput(
            f"batch_dims is {batch_dims}, but must not exceed the axis ({axis}) "
            f"or the rank of the indices ({indices.ndim})."
        )
    check_starts_with(indices, params.shape[:batch_dims], "indices")
    size, inner = params.shape[axis], params.shape[axis + 1 :]
    shape = (*params.shape[:axis], *indices.shape[batch_dims:], *inner)
    if 0 in check_allocation(shape, params.dtype):
        return np.empty(shape, params.dtype)
    ids_in_range(indices, size, params)
    if not batch_dims:
        return params.take(indices, axis)
    batch, outer = math.prod(params.shape[:batch_dims]), math.prod(params.shape[batch_dims:axis])
    rows = np.arange(batch * outer).reshape(batch, outer, 1) * size + indices.reshape(batch, 1, -1)
    return params.reshape(-1, *inner).take(rows, 0).reshape(shape)


def check_starts_with(tensor: Array, leading: tuple[int, ...], name: str) -> None:
    if tensor.shape[: len(leading)] != leading:
        raise InvalidInput(f"The shape of {name} must start with {leading}, but is {tensor.shape}.")


def _gather_shape(node: Node) -> Shape:
    axis, batch_dims = gather_axes(node)
    return replaced(shape(node.inputs[0]), axis, *shape(node.inputs[1])[batch_dims:])


def _gather_value(node: Node) -> Any:
    (axis, batch_dims), indices = gather_axes(node), constant(node.inputs[1])
    if batch_dims or (indices < 0).any():
        raise Decline
    return np.array(np.take(symbolic_source(node), indices, axis), object)


def _gather_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    (axis, batch_dims), (table, indices) = gather_axes(node), states[:2]
    if table is SHARED:
        rows = rows_of(states, 1)
        require(rows.axis >= batch_dims)
        return replace(rows, axis=axis + rows.axis - batch_dims)
    require(isinstance(table, Rows) and table.axis != axis)
    require(indices == (table if table.axis < batch_dims else SHARED))
    added = rank(node.inputs[1]) - batch_dims - 1
    return replace(table, axis=table.axis + added * (table.axis > axis))


def _gather_by_pointers(node: Node, states: list[State], _: RowAnalysis) -> State:
    (axis, batch_dims), table, pointers = gather_axes(node), states[0], expect(states[1], Pointers)
    table_rows = table.rows if isinstance(table, Pointers | Coordinates) else table
    require(not batch_dims and extent(node.inputs[0], table_rows, axis) == pointers.target)
    rows = replace(pointers.rows, axis=axis + pointers.rows.axis)
    if isinstance(table, Pointers):
        return Pointers(rows, table.target, table.pooled or pointers.pooled)
    if isinstance(table, Coordinates):
        require(rank(node.inputs[1]) == 1 and not pointers.pooled)
        return replace(table, rows=rows)
    return rows


# None relies on the error for a bad index. The last three apply only where no index can be bad.
_ROWS = [_gather_rows, step_by_step_rows, masked_rows, _gather_by_pointers, merged_splits_rows]


@op("Gather", schema="GatherV2", shape=_gather_shape, value=_gather_value, rows=_ROWS)
def gather(params: Array, indices: Array, axis: Array, *, batch_dims: int) -> Array:
    leading = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    return _gather(params, indices, scalar(axis, "axis"), leading)


@op("GatherOrZero", schema="", shape=_gather_shape, value=_gather_value, rows=_ROWS)
def gather_or_zero(params: Array, indices: Array, axis: Array, *, batch_dims: int) -> Array:
    along = normalize_axis_index(scalar(axis, "axis"), params.ndim)
    size = params.shape[along]
    if not size:
        params = zeros((*params.shape[:along], 1, *params.shape[along + 1 :]), params.dtype)
    leading = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    is_valid = np.asarray((indices >= 0) & (indices < size))
    found = _gather(params, np.where(is_valid, indices, 0), along, leading)
    added = (*range(leading, along), *range(along + 1 - params.ndim, 0))
    return np.where(np.expand_dims(is_valid, added), found, zeros((), params.dtype))


@op("ResourceGather", effect=Effect.READS)
def gather_variable(variable: Variable, indices: Array, *, batch_dims: int) -> Array:
    leading = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    return _gather(variable.read(), indices, leading, leading)


def flat_positions(
    indices: Array, shape: tuple[int, ...], bad_indices_policy: str
) -> tuple[Array, Array | slice]:
    """Number the cells of `shape` that the last axis of `indices` names.

    Also says which of the indices these are, because a policy of IGNORE drops the bad ones.
    """
    depth = indices.shape[-1]
    if depth > len(shape):
        raise InvalidInput(f"Indices of {depth} axes do not fit a tensor of shape {shape}.")
    limits = np.array(shape[:depth], np.int64)
    rows = indices.reshape(math.prod(indices.shape[:-1]), depth)
    kept: Array | slice = slice(None)
    if bad_indices_policy == "IGNORE":
        kept = np.asarray(((rows >= 0) & (rows < limits)).all(1))
    else:
        in_range(indices, limits, "indices")
    steps = np.array([math.prod(shape[axis + 1 : depth]) for axis in range(depth)], np.int64)
    return rows[kept].astype(np.int64, copy=False) @ steps, kept


def _gather_nd_shape(node: Node) -> Shape:
    *outer, depth = shape_of_least_rank(node.inputs[1], 1)
    return (*outer, *shape(node.inputs[0])[known(depth) :])


def _gather_nd_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    *outer, depth = shape_of_least_rank(node.inputs[1], 1)
    if states[0] is SHARED:
        require(rows_of(states, 1).axis < len(outer))
        return states[1]
    rows = rows_of(states)
    require(rows.axis >= known(depth))
    return replace(rows, axis=rows.axis - known(depth) + len(outer))


def _gather_nd_by_pointers(node: Node, states: list[State], _: RowAnalysis) -> State:
    (table, indices), found = node.inputs, expect(states[1], Coordinates)
    require(found.column == rank(indices) - 1 and found.target == extent(table, states[0]))
    return found.rows


@op(
    "GatherNd",
    shape=_gather_nd_shape,
    rows=[_gather_nd_rows, padded_gather_nd_rows, _gather_nd_by_pointers],
)
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    of_least_rank(params, 1, "params")
    *outer, depth = of_least_rank(indices, 1, "indices").shape
    count, inner = math.prod(outer), params.shape[depth:]
    check_allocation((count, max(math.prod(inner), 1)), params.dtype)
    if count and not params.size:
        raise InvalidInput(f"There is nothing to gather in params of shape {params.shape}.")
    if bad_indices_policy != "IGNORE" and depth <= params.ndim:
        ids_in_range(indices, np.array(params.shape[:depth], np.int64), params)
    positions, kept = flat_positions(indices, params.shape, bad_indices_policy)
    result = found = params.reshape(math.prod(params.shape[:depth]), *inner).take(positions, 0)
    if len(found) < count:
        result = zeros((count, *inner), params.dtype)
        result[kept] = found
    return result.reshape((*outer, *inner))


@op("ResourceGatherNd", effect=Effect.READS)
def gather_nd_variable(variable: Variable, indices: Array) -> Array:
    return gather_nd(variable.read(), indices)


def _where_shape(node: Node) -> Shape:
    return true_count(node.inputs[0]), rank(node.inputs[0])


def _where_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    (mask,) = node.inputs
    entries = laid_out(shape(node.outputs[0])[0], analysis)
    return Coordinates(entries, extent(mask, states[0]), bounds=shape(mask))


@op("Where", shape=_where_shape, rows=[padded_where_rows, picks_rows, _where_rows])
def where(condition: Array) -> Array:
    count = int(np.count_nonzero(of_least_rank(condition, 1, "input")))
    check_allocation((count, condition.ndim), np.int64)
    return np.argwhere(condition)
