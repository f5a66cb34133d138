"""What the sparse kernels share: checking, ordering and grouping coordinates."""

from collections.abc import Sequence

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ops.operands import check_rank

Sparse = tuple[Array, Array, Array]  # indices, values, dense shape


def check_ranks(rank: int, **tensors: Array) -> None:
    for name, tensor in tensors.items():
        check_rank(tensor, rank, name)


def check_sparse(indices: Array, values: Array, shape: Array) -> None:
    """Check that the three components fit each other."""
    check_ranks(2, indices=indices)
    check_ranks(1, values=values, dense_shape=shape)
    if indices.shape != (len(values), len(shape)):
        raise InvalidInput(
            f"A sparse tensor of rank {len(shape)} with {len(values)} values needs indices of "
            f"shape [{len(values)}, {len(shape)}], not {list(indices.shape)}."
        )
    if min(shape.tolist(), default=0) < 0:
        raise InvalidInput(f"The dense shape {shape.tolist()} has a negative size.")


def check_bounds(indices: Array, shape: Array | Sequence[int]) -> None:
    outside = (indices < 0) | (indices >= shape)
    if outside.any():
        at = outside.any(axis=1).argmax()
        raise InvalidInput(
            f"indices[{at}] = {indices[at].tolist()} is outside shape {list(map(int, shape))}."
        )


def check_ascending(indices: Array, steps: Array | None = None) -> None:
    """`steps` is positive wherever an index comes after the one before it."""
    if steps is None:
        differences = np.diff(indices, axis=0)
        steps = differences[np.arange(len(differences)), (differences != 0).argmax(axis=1)]
    if len(steps) and steps.min() <= 0:
        at = (steps <= 0).argmax() + 1
        fault = "is repeated" if steps[at - 1] == 0 else "is out of order; see tf.sparse.reorder"
        raise InvalidInput(f"indices[{at}] = {indices[at].tolist()} {fault}.")


def check_same_shape(first: Sequence[int], second: Sequence[int]) -> None:
    if list(first) != list(second):
        raise InvalidInput(f"The operands' shapes {list(first)} and {list(second)} must be equal.")


def row_major_strides(shape: Sequence[int]) -> Array:
    return np.cumprod([1, *shape[:0:-1]], dtype=np.int64)[::-1][: len(shape)]


def row_major_order(indices: Array) -> Array:
    return np.lexsort(indices.T[::-1]) if indices.size else np.arange(len(indices))


def group(indices: Array) -> tuple[Array, Array]:
    """The order that sorts the rows, and where each run of equal rows starts in that order."""
    order = row_major_order(indices)
    ordered = indices[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    return order, np.flatnonzero(is_first)


def run_lengths(starts: Array, total: int) -> Array:
    return np.diff(starts, append=total)


def positions_in_runs(lengths: Array) -> Array:
    """[2, 0, 3] -> [0, 1, 0, 1, 2]"""
    starts = lengths.cumsum() - lengths
    return np.arange(lengths.sum()) - starts.repeat(lengths)
