"""Reductions over groups of rows."""

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Pointers, State, expect, extent
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import Decline, only, require
from engine.ir.dims import Dim, Shape
from engine.ir.facts import shape, sizes
from engine.ir.graph import Node, Tensor
from engine.limits import check_allocation
from engine.ops.arguments import ids_in_range
from engine.ops.operands import check_min_rank, check_rank, finite_extremes, int_scalar, widen
from engine.ops.registry import op
from engine.ops.rules.rows import segment_rows_of, segments_rows
from engine.ops.rules.shapes import unsorted_segments_shape
from engine.ops.rules.views import filled_rows


def _after_last_nan(rows: Array, starts: Array, neutral: float) -> Array:
    """TensorFlow's extremes compare one value at a time, so they start afresh after a NaN."""
    lengths = np.diff(starts, append=len(rows))
    places = np.arange(len(rows)).reshape(-1, *[1] * (rows.ndim - 1))
    last_nans = np.maximum.reduceat(np.where(np.isnan(rows), places, -1), starts)
    is_forgotten = places <= last_nans.repeat(lengths, 0)
    is_forgotten[starts + lengths - 1] = False
    return np.where(is_forgotten, neutral, rows)


def _reduce_runs(
    combine: np.ufunc, rows: Array, ids: Array, count: int, empty: float, power: float = 0
) -> Array:
    """`ids` are sorted and in range. Each result is divided by its run's length to `power`."""
    result = np.full(check_allocation((count, *rows.shape[1:]), rows.dtype), empty, rows.dtype)
    starts = np.flatnonzero(np.diff(ids, prepend=-1))
    if len(starts) < len(ids):
        if combine.identity is None and np.isnan(rows).any():
            rows = _after_last_nan(rows, starts, np.inf if combine is np.minimum else -np.inf)
        rows = combine.reduceat(rows, starts, 0, rows.dtype)
        if power:
            lengths = np.diff(starts, append=len(ids)).reshape(-1, *[1] * (rows.ndim - 1))
            if rows.dtype.kind in "iu":
                lengths = lengths.astype(rows.dtype)
                rows = (rows - np.fmod(rows, lengths)) // lengths
            else:
                rows = rows / lengths.astype(rows.real.dtype) ** power
    result[ids[starts]] = rows
    return result


def _sorted_count(ids: Array, rows: int) -> int:
    if ids.shape != (rows,):
        raise InvalidInput(f"{rows} rows need one segment id each, but got shape {ids.shape}.")
    if not rows:
        return 0
    if ids[0] < 0 or (ids[1:] < ids[:-1]).any():
        raise InvalidInput(f"Segment ids must be sorted and not negative, but are {ids}.")
    return int(ids[-1]) + 1


def _segment_count(ids: Tensor) -> Dim:
    """One more than the last id, which is known once empty rows have been filled."""
    try:
        return shape(filled_rows(ids).outputs[2])[0]
    except Decline:
        return dims.unknown()


def _sorted_segments_shape(node: Node) -> Shape:
    return (_segment_count(node.inputs[1]), *shape(node.inputs[0])[1:])


def _sparse_segments_shape(node: Node) -> Shape:
    data, _, ids, *given = node.inputs
    count = only(sizes(given[0]) if given else (_segment_count(ids),))
    return (count, *shape(data)[1:])


def _sparse_segments_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    data, members, ids, *count = states
    if data is not SHARED:
        require(expect(members, Pointers).target == extent(node.inputs[0], data))
        members = members.rows
    return segment_rows_of(node, ids, members, count, analysis)


def _register_sorted(name: str, combine: np.ufunc, empty: int, power: float = 0) -> None:
    @op(name, shape=_sorted_segments_shape, rows=[segments_rows])
    def segment(data: Array, ids: Array) -> Array:
        check_min_rank(data, 1, "data")
        return _reduce_runs(combine, widen(data), ids, _sorted_count(ids, len(data)), empty, power)


def _register_unsorted(name: str, combine: np.ufunc) -> None:
    @op(name, shape=unsorted_segments_shape, rows=[segments_rows])
    def unsorted_segment(data: Array, ids: Array, num_segments: Array) -> Array:
        count = int_scalar(num_segments, "num_segments")
        if data.shape[: ids.ndim] != ids.shape:
            raise InvalidInput(f"Shape {data.shape} must start with the ids' shape {ids.shape}.")
        rows, ids = widen(data).reshape(ids.size, *data.shape[ids.ndim :]), ids.ravel()
        if rows.size and ids.max() >= count:
            raise InvalidInput(f"Segment id {ids.max()} is not in [0, {count}).")
        empty = combine.identity
        if empty is None:
            empty = finite_extremes(data.dtype)[combine is np.minimum]
        kept = np.flatnonzero((ids >= 0) & (ids < count))  # a negative id drops its row
        order = kept[np.argsort(ids[kept], kind="stable")]
        rows, ids = rows[order], ids[order]
        if combine.identity is None:  # the finite value of an empty segment starts the others
            firsts = np.diff(ids, prepend=-1) != 0
            rows[firsts] = combine(rows[firsts], empty)
        return _reduce_runs(combine, rows, ids, count, empty)


def _register_sparse(name: str, power: float) -> None:
    @op(name, f"{name}WithNumSegments", shape=_sparse_segments_shape, rows=[_sparse_segments_rows])
    def sparse_segment(
        data: Array, indices: Array, ids: Array, num_segments: Array | None = None
    ) -> Array:
        check_min_rank(data, 1, "data")
        check_rank(indices, 1, "indices")
        count = _sorted_count(ids, len(indices))
        if num_segments is not None:
            if int_scalar(num_segments, "num_segments") < count:
                raise InvalidInput(f"num_segments is {num_segments}, but the ids need {count}.")
            count = int(num_segments)
        ids_in_range(indices, len(data), data)
        check_allocation((len(indices), *data.shape[1:]), data.dtype)
        return _reduce_runs(np.add, widen(data.take(indices, 0)), ids, count, 0, power)


_register_sorted("SegmentSum", np.add, 0)
_register_sorted("SegmentMean", np.add, 0, power=1)
_register_sorted("SegmentProd", np.multiply, 1)
_register_sorted("SegmentMax", np.maximum, 0)
_register_sorted("SegmentMin", np.minimum, 0)
_register_unsorted("UnsortedSegmentSum", np.add)
_register_unsorted("UnsortedSegmentProd", np.multiply)
_register_unsorted("UnsortedSegmentMax", np.maximum)
_register_unsorted("UnsortedSegmentMin", np.minimum)
_register_sparse("SparseSegmentSum", power=0)
_register_sparse("SparseSegmentMean", power=1)
_register_sparse("SparseSegmentSqrtN", power=0.5)
