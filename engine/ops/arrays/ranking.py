"""Ops that rank values, or search among sorted ones."""

import math
from collections.abc import Callable

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Rows, State, expect, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import one_size, replaced, shape, shape_of_rank
from engine.ir.graph import Node
from engine.limits import check_allocation, check_deadline
from engine.ops.arguments import of_least_rank, of_rank, of_shape, scalar
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.rows import along_last_axis_rows, inner_axes


def _first_in_order(values: Array, k: int, descending: bool) -> tuple[Array, Array]:
    """The first `k` of each row once sorted, and where they were. Equal values keep their order."""
    *outer, size = of_least_rank(values, 1, "input").shape
    if not 0 <= k <= size:
        raise InvalidInput(f"k is {k}, but must be between 0 and the last axis's size of {size}.")
    keys = widen(values).reshape(math.prod(outer), size)
    if descending:
        keys = -keys if keys.dtype.kind == "f" else ~keys
    if 0 < k < size // 4:
        # Sort only what can be among the first: everything up to the k-th value and its equals.
        kth = np.partition(keys, k - 1)[:, k - 1 : k]
        rows, columns = np.divmod(np.flatnonzero(~(keys > kth)), size)
        ranked = columns[np.lexsort((keys[rows, columns], rows))]
        order = ranked[rows.searchsorted(np.arange(len(keys)))[:, None] + np.arange(k)]
    else:
        order = keys.argsort(kind="stable")[:, :k]
    indices = order.reshape(*outer, k)
    return np.take_along_axis(values, indices, -1), indices


def _top_k_shape(node: Node) -> list[Shape | None]:
    return [replaced(shape(node.inputs[0]), -1, one_size(node.inputs[1]))] * 2


@op("TopK", schema="TopKV2", shape=_top_k_shape, rows=[along_last_axis_rows])
def top_k(values: Array, k: Array) -> tuple[Array, Array]:
    """The result is sorted even where any order would do."""
    return _first_in_order(values, scalar(k, "k"), descending=True)


@op("NearestNeighbors")
def nearest_neighbours(points: Array, centres: Array, k: Array) -> tuple[Array, Array]:
    """The indices of each point's nearest centres, and their squared distances."""
    if of_rank(points, 2, "points").shape[1] != of_rank(centres, 2, "centers").shape[1]:
        raise InvalidInput(f"Points of shape {points.shape} do not fit centers of {centres.shape}.")
    if not len(points):
        raise InvalidInput("There must be at least one point.")
    check_allocation((len(points), len(centres)), np.int64)
    squares = np.square(points).sum(1)[:, None] + np.square(centres).sum(1)
    count = min(scalar(k, "k"), len(centres))
    distances, indices = _first_in_order(squares - 2 * points @ centres.T, count, descending=False)
    return indices, distances


@op("ApproxTopK")
def approximate_top_k(
    values: Array,
    *,
    k: int,
    reduction_dimension: int,
    recall_target: float,
    is_max_k: bool,
    reduction_input_size_override: int,
    aggregate_to_topk: bool,
) -> list[Array]:
    """Exact, as it is in XLA on anything but a TPU."""
    rows = np.moveaxis(values, reduction_dimension, -1)
    if not aggregate_to_topk:
        k = _count_candidates(rows, k, recall_target, reduction_input_size_override)
    found = _first_in_order(rows, k, descending=is_max_k)
    return [np.moveaxis(part, -1, reduction_dimension) for part in found]


def _count_candidates(rows: Array, k: int, recall: float, whole_size: int) -> int:
    """How many results a TPU, which works in tiles, would need to reach `recall`."""
    size, tile = rows.shape[-1], 1024 if rows.ndim == 1 else 128
    if size <= tile or k == 1:
        return min(size, tile)
    needed = size if recall == 1 else min(max(int((1 - k) / math.log(recall)), tile), size)
    halvings = (max(whole_size, size) // needed).bit_length() - 1
    if recall == 1 or not halvings:
        return size
    halvings = min(halvings, (size // tile - 1).bit_length())
    return min(math.ceil(size / (tile << halvings)) * tile, size)


def _in_top_k_shape(node: Node) -> Shape:
    return shape_of_rank(node.inputs[1], 1)


def _in_top_k_rows(_node: Node, states: list[State], _: RowAnalysis) -> State:
    require(states[0] == rows_of(states[1:]))
    return states[1]


@op("InTopK", shape=_in_top_k_shape, rows=[_in_top_k_rows])
def in_top_k(predictions: Array, targets: Array, *, k: int) -> Array:
    count, classes = of_rank(predictions, 2, "predictions").shape
    known = (of_shape(targets, (count,), "targets") >= 0) & (targets < classes)
    if not classes:
        return known
    scores = predictions[np.arange(count), targets * known]
    better = np.count_nonzero(predictions > scores[:, None], 1)
    return known & np.isfinite(predictions).all(1) & (better < k)


@op("InTopKV2", shape=_in_top_k_shape, rows=[_in_top_k_rows])
def in_top_k_by_tensor(predictions: Array, targets: Array, k: Array) -> Array:
    return in_top_k(predictions, targets, k=scalar(k, "k"))


def _nth_element_shape(node: Node) -> Shape:
    return shape(node.inputs[0])[:-1]


@op("NthElement", shape=_nth_element_shape, rows=[inner_axes(1)])
def nth_element(values: Array, n: Array, *, reverse: bool) -> Array:
    size, rank = of_least_rank(values, 1, "input").shape[-1], scalar(n, "n")
    if not 0 <= rank < size:
        raise InvalidInput(f"n is {rank}, but the last axis has {size} values.")
    position = size - 1 - rank if reverse else rank
    return np.partition(widen(values), position)[..., position].copy()


def _bisect(ordered: Array, values: Array, is_past: Callable[[Array, Array], Array]) -> Array:
    """A binary search for all values at once; NumPy's takes one row, and ranks NaN last."""
    count, size = of_rank(ordered, 2, "sorted_inputs").shape
    if len(of_rank(values, 2, "values")) != count:
        raise InvalidInput(f"sorted_inputs has {count} rows, but values has {len(values)}.")
    rows = np.arange(count)[:, None]
    low, high = np.zeros(values.shape, np.intp), np.full(values.shape, size)
    for _ in range(size.bit_length()):
        middle = (low + high) >> 1
        past = is_past(values, ordered[rows, np.minimum(middle, size - 1)]) & (low < high)
        low, high = np.where(past, middle + 1, low), np.where(past, high, middle)
    return low


def _search_shape(node: Node) -> Shape:
    return shape_of_rank(node.inputs[1], 2)


def _search_rows(_node: Node, states: list[State], _: RowAnalysis) -> State:
    haystack, needles = states[0], expect(states[1], Rows)
    require(haystack == (SHARED if needles.axis else needles))
    return needles


@op("LowerBound", shape=_search_shape, rows=[_search_rows])
def lower_bound(sorted_inputs: Array, values: Array) -> Array:
    return _bisect(sorted_inputs, values, np.greater)


@op("UpperBound", shape=_search_shape, rows=[_search_rows])
def upper_bound(sorted_inputs: Array, values: Array) -> Array:
    return _bisect(sorted_inputs, values, lambda value, item: ~(value < item))


@op("IsotonicRegression")
def isotonic_regression(values: Array) -> tuple[Array, Array]:
    """The nearest rows that never rise, and the number of each flat stretch in them."""
    *outer, size = of_least_rank(values, 1, "input").shape
    fitted = values.astype(np.float64).reshape(math.prod(outer), size)
    segments = np.empty(fitted.shape, np.int32)
    for row, numbers in zip(fitted, segments, strict=True):
        check_deadline()
        totals: list[float] = []
        counts: list[int] = []
        for total in row.tolist():  # each merge depends on the last, so this cannot be vectorised
            count = 1
            while totals and totals[-1] / counts[-1] < total / count:
                total, count = total + totals.pop(), count + counts.pop()
            totals.append(total)
            counts.append(count)
        numbers[:] = np.repeat(range(len(counts)), counts)
        row[:] = np.divide(totals, counts)[numbers]
    return fitted.reshape(values.shape), segments.reshape(values.shape)
