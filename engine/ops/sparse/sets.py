"""Ops that treat a tensor's last axis as a set or a sequence."""

from collections.abc import Callable

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation, check_deadline
from engine.ops.registry import op
from engine.ops.sparse.tensor import (
    Sparse,
    check_ascending,
    check_bounds,
    check_same_shape,
    check_sparse,
    group,
    positions_in_runs,
    run_lengths,
)

_SET_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "a-b": lambda in_a, in_b: in_a & ~in_b,
    "b-a": lambda in_a, in_b: in_b & ~in_a,
    "intersection": np.logical_and,
    "union": np.logical_or,
}


def _checked(indices: Array, values: Array, shape: Array, must_ascend: bool) -> Sparse:
    check_sparse(indices, values, shape)
    if len(shape) < 2:
        raise InvalidInput(f"The tensor needs rank 2 or more, but has shape {shape.tolist()}.")
    check_bounds(indices, shape)
    if must_ascend:
        check_ascending(indices)
    return indices, values, shape


def _from_dense(dense: Array) -> Sparse:
    indices = np.argwhere(np.ones(dense.shape, bool))
    return _checked(indices, dense.ravel(), np.array(dense.shape, np.int64), False)


def _members(indices: Array, values: Array) -> tuple[Array, Array]:
    """Like `group`, with equal values of the same set as a run."""
    ranks = np.unique(values, return_inverse=True)[1]
    return group(np.column_stack([indices[:, :-1], ranks]))


def _set_operation(a: Sparse, b: Sparse, name: str) -> Sparse:
    if name.lower() not in _SET_OPERATIONS:
        raise InvalidInput(f"The set operation {name!r} is none of {list(_SET_OPERATIONS)}.")
    check_same_shape(a[2][:-1].tolist(), b[2][:-1].tolist())
    indices, values = np.concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]])
    order, starts = _members(indices, values)
    # The sort is stable, so within a run the values of `a` come first.
    first, last = order[starts], order[starts + run_lengths(starts, len(order)) - 1]
    chosen = first[_SET_OPERATIONS[name.lower()](first < len(a[1]), last >= len(a[1]))]
    indices = indices[chosen]
    sizes = run_lengths(group(indices[:, :-1])[1], len(chosen))
    indices[:, -1] = positions_in_runs(sizes)
    return indices, values[chosen], np.append(a[2][:-1], sizes.max(initial=0))


@op("DenseToDenseSetOperation")
def dense_to_dense(a: Array, b: Array, *, set_operation: str) -> Sparse:
    return _set_operation(_from_dense(a), _from_dense(b), set_operation)


@op("DenseToSparseSetOperation")
def dense_to_sparse(
    a: Array,
    indices: Array,
    values: Array,
    shape: Array,
    *,
    set_operation: str,
    validate_indices: bool,
) -> Sparse:
    b = _checked(indices, values, shape, validate_indices)
    return _set_operation(_from_dense(a), b, set_operation)


@op("SparseToSparseSetOperation")
def sparse_to_sparse(*inputs: Array, set_operation: str, validate_indices: bool) -> Sparse:
    return _set_operation(*_checked_pair(inputs, validate_indices), set_operation)


def _checked_pair(inputs: tuple[Array, ...], must_ascend: bool) -> tuple[Sparse, Sparse]:
    a, b = (_checked(inputs[at], inputs[at + 1], inputs[at + 2], must_ascend) for at in (0, 3))
    return a, b


@op("SetSize")
def set_size(indices: Array, values: Array, shape: Array, *, validate_indices: bool) -> Array:
    _checked(indices, values, shape, validate_indices)
    sizes = np.zeros(check_allocation(shape[:-1], np.int32), np.int32)
    order, starts = _members(indices, values)
    np.add.at(sizes, tuple(indices[order[starts], :-1].T), 1)
    return sizes


def _sequences(indices: Array, values: Array) -> dict[tuple[int, ...], Array]:
    order, starts = group(indices[:, :-1])
    keys = map(tuple, indices[order[starts], :-1].tolist())
    return dict(zip(keys, np.split(values[order], starts)[1:], strict=True))


def _levenshtein(first: Array, second: Array) -> int:
    short, long = sorted((first, second), key=len)
    row = steps = np.arange(len(long) + 1)
    for position in range(len(short)):
        check_deadline()
        edited = np.minimum(row[1:] + 1, row[:-1] + (long != short[position : position + 1]))
        # Insertions cost one a step, which makes them a running minimum.
        row = np.minimum.accumulate(np.append(position + 1, edited) - steps) + steps
    return int(row[-1])


@op("EditDistance")
def edit_distance(*inputs: Array, normalize: bool) -> Array:
    for indices, values, shape in (inputs[:3], inputs[3:]):
        check_sparse(indices, values, shape)
    if len(inputs[2]) != len(inputs[5]) or len(inputs[2]) < 2:
        raise InvalidInput(
            f"Shapes {inputs[2].tolist()} and {inputs[5].tolist()} need one rank, of 2 or more."
        )
    sizes = check_allocation(np.maximum(inputs[2], inputs[5])[:-1], np.float32)
    check_bounds(np.concatenate([inputs[0], inputs[3]])[:, :-1], sizes)
    hypotheses, truths = _sequences(*inputs[:2]), _sequences(*inputs[3:5])
    distances, nothing = np.zeros(sizes, np.float32), inputs[1][:0]
    for key in hypotheses.keys() | truths.keys():
        truth = truths.get(key, nothing)
        distances[key] = _levenshtein(hypotheses.get(key, nothing), truth)
        if normalize:
            distances[key] /= len(truth)
    return distances
