"""Ops that find equal values."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import Pointers, Rows, State, expect
from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import shape, shape_of_rank
from engine.ir.graph import Node
from engine.ops.arguments import of_rank, vector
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


def _unique_shape(node: Node) -> list[Shape | None]:
    distinct = (dims.measured(Measure.COUNT),)
    return [distinct, shape_of_rank(node.inputs[0], 1), distinct]


def _unique_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    """Each distinct value becomes a row of its own, which only its pointers lead back from."""
    count = only(shape(node.outputs[0]))
    require(node.dtypes[0].kind in "biuO")  # another row would decide between 0.0 and -0.0
    return [laid_out(count, analysis), Pointers(expect(states[0], Rows), count, pooled=True)]


@op("Unique", shape=_unique_shape, rows=[_unique_rows])
@op("UniqueV2")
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


@op("UniqueWithCounts", shape=_unique_shape)
@op("UniqueWithCountsV2")
def unique_with_counts(values: Array, axis: Array | None = None) -> tuple[Array, Array, Array]:
    found, positions = unique(values, axis)
    return found, positions, np.bincount(positions)


def _list_difference_shape(_node: Node) -> list[Shape | None]:
    return [dims.unknowns(1)] * 2


@op("ListDiff", shape=_list_difference_shape)
def list_diff(values: Array, excluded: Array) -> tuple[Array, Array]:
    both = np.concatenate([of_rank(excluded, 1, "y"), of_rank(values, 1, "x")])
    kept = np.flatnonzero(_first_equals(both)[len(excluded) :] >= len(excluded))
    return values[kept], kept
