"""Ops that pick values by index."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.array_arguments import in_range, of_least_rank, scalar, zeros
from engine.ops.registry import Effect, op
from engine.ops.variables import Variable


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
    in_range(indices, size, "indices")
    if not batch_dims:
        return params.take(indices, axis)
    batch, outer = math.prod(params.shape[:batch_dims]), math.prod(params.shape[batch_dims:axis])
    rows = np.arange(batch * outer).reshape(batch, outer, 1) * size + indices.reshape(batch, 1, -1)
    return params.reshape(-1, *inner).take(rows, 0).reshape(shape)


def check_starts_with(tensor: Array, leading: tuple[int, ...], name: str) -> None:
    if tensor.shape[: len(leading)] != leading:
        raise InvalidInput(f"The shape of {name} must start with {leading}, but is {tensor.shape}.")


@op("Gather")
def gather_rows(params: Array, indices: Array) -> Array:
    return _gather(params, indices, 0, 0)


@op("GatherV2")
def gather(params: Array, indices: Array, axis: Array, *, batch_dims: int) -> Array:
    leading = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    return _gather(params, indices, scalar(axis, "axis"), leading)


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


@op("GatherNd")
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    of_least_rank(params, 1, "params")
    *outer, depth = of_least_rank(indices, 1, "indices").shape
    count, inner = math.prod(outer), params.shape[depth:]
    check_allocation((count, max(math.prod(inner), 1)), params.dtype)
    if count and not params.size:
        raise InvalidInput(f"There is nothing to gather in params of shape {params.shape}.")
    positions, kept = flat_positions(indices, params.shape, bad_indices_policy)
    result = found = params.reshape(math.prod(params.shape[:depth]), *inner).take(positions, 0)
    if len(found) < count:
        result = zeros((count, *inner), params.dtype)
        result[kept] = found
    return result.reshape((*outer, *inner))


@op("ResourceGatherNd", effect=Effect.READS)
def gather_nd_variable(variable: Variable, indices: Array) -> Array:
    return gather_nd(variable.read(), indices)


@op("Where")
def where(condition: Array) -> Array:
    count = int(np.count_nonzero(of_least_rank(condition, 1, "input")))
    check_allocation((count, condition.ndim), np.int64)
    return np.argwhere(condition)


@op("DynamicPartition")
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    check_starts_with(data, partitions.shape, "data")
    owners = in_range(partitions, num_partitions, "partitions").ravel()
    rows = data.reshape(partitions.size, *data.shape[partitions.ndim :])
    ends = np.bincount(owners, minlength=num_partitions).cumsum()
    return np.split(rows.take(owners.argsort(kind="stable"), 0), ends[:-1])


@op("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(indices: list[Array], data: list[Array]) -> Array:
    inner = data[0].shape[indices[0].ndim :]
    count = max(int(part.max(initial=-1)) for part in indices) + 1
    result = zeros((count, *inner), data[0].dtype)
    for positions, values in zip(indices, data, strict=True):
        if values.shape != (expected := positions.shape + inner):
            raise InvalidInput(f"Data must have shape {expected}, but has {values.shape}.")
        rows = in_range(positions, count, "indices").ravel()
        result[rows] = values.reshape(len(rows), *inner)
    return result
