"""Ops that find equal values."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ops.array_arguments import of_rank, vector
from engine.ops.operands import widen
from engine.ops.registry import op


def _first_equals(values: Array) -> Array:
    """For each item along the first axis, the position of the first that equals it.

    NaN equals nothing, itself included.
    """
    if values.ndim > 1:
        cells = _first_equals(values.ravel()).reshape(len(values), math.prod(values.shape[1:]))
        return _first_equals(np.fromiter(map(np.ndarray.tobytes, cells), STRING, len(cells)))
    if values.dtype == STRING:  # hashing is much faster than sorting Python objects
        seen: dict[bytes, int] = {}
        found = map(seen.setdefault, values.tolist(), range(len(values)))
        return np.fromiter(found, np.intp, len(values))
    _, firsts, groups = np.unique(widen(values), True, True, equal_nan=False)
    return firsts[groups]


@op("Unique", "UniqueV2")
def unique(values: Array, axis: Array | None = None) -> tuple[Array, Array]:
    axes = [] if axis is None else vector(axis, "axis")
    if len(axes) > 1:
        raise InvalidInput(f"axis may name one axis at most, but is {axes}.")
    if not axes:
        of_rank(values, 1, "x")
    along = normalize_axis_index(axes[0] if axes else 0, values.ndim)
    firsts = _first_equals(np.moveaxis(values, along, 0))
    is_first = firsts == np.arange(len(firsts))
    return values.compress(is_first, along), (is_first.cumsum() - 1)[firsts]


@op("UniqueWithCounts", "UniqueWithCountsV2")
def unique_with_counts(values: Array, axis: Array | None = None) -> tuple[Array, Array, Array]:
    found, positions = unique(values, axis)
    return found, positions, np.bincount(positions)


@op("ListDiff")
def list_diff(values: Array, excluded: Array) -> tuple[Array, Array]:
    both = np.concatenate([of_rank(excluded, 1, "y"), of_rank(values, 1, "x")])
    kept = np.flatnonzero(_first_equals(both)[len(excluded) :] >= len(excluded))
    return values[kept], kept
