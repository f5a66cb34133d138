"""Ragged tensors: flat values, and for each ragged axis the splits that cut them into rows."""

import math
from collections.abc import Sequence

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import (
    SHARED,
    SIZES,
    Coordinates,
    Pointers,
    Splits,
    State,
    expect,
    extent,
)
from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import Decline, only, require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import integer, rank, shape, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.offsets import Offsets, outermost_groups, same_axes
from engine.ops.rules.padding import densified
from engine.ops.rules.splits import joined_groups
from engine.ops.rules.views import row_count
from engine.ops.sparse.tensor import Sparse, check_ranks, positions_in_runs


def row_lengths(splits: Array, total: int | None = None) -> Array:
    """Check `splits`, which must end at `total` if that is given."""
    check_ranks(1, row_splits=splits)
    lengths = splits[1:] - splits[:-1]
    if not len(splits) or splits[0] != 0 or splits.min() < 0 or lengths.min(initial=0) < 0:
        raise InvalidInput(f"Row splits must start at 0 and never fall, but are {splits}.")
    if total is not None and splits[-1] != total:
        raise InvalidInput(f"Row splits end at {splits[-1]}, but there are {total} values.")
    return lengths


def nested_row_lengths(nested_splits: Sequence[Array], values: Array) -> list[Array]:
    if not values.ndim:
        raise InvalidInput("A ragged tensor's values must not be a scalar.")
    totals = [*(splits.size - 1 for splits in nested_splits[1:]), len(values)]
    return list(map(row_lengths, nested_splits, totals))


def to_splits(lengths: Array | Sequence[int]) -> Array:
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def uniform_splits(shape: tuple[int, ...]) -> list[Array]:
    """The splits that give a flat list of rows this outer shape."""
    return [np.arange(math.prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]


def _rows_and_lengths(kind: str, partition: Array, row_count: int) -> tuple[Array, Array]:
    """The row of each item, and the lengths of the rows, of which empty ones may be left out."""
    if kind == "ROW_SPLITS":
        lengths = row_lengths(partition)
        check_allocation(partition[-1:], np.int64)
        if len(lengths) > row_count:
            raise InvalidInput(f"Row splits make {len(lengths)} rows, but there are {row_count}.")
        return np.arange(len(lengths)).repeat(lengths), lengths
    if kind != "VALUE_ROWIDS":
        raise InvalidInput(f"Row partitions of type {kind} are not supported here.")
    check_ranks(1, value_rowids=partition)
    if not len(partition):
        return partition, partition
    if partition[0] < 0 or partition[-1] >= row_count or (partition[1:] < partition[:-1]).any():
        raise InvalidInput(f"Row ids must never fall and lie in [0, {row_count}): {partition}.")
    return partition, np.bincount(partition)


def _requested_shape(shape: Array, ragged_rank: int, values: Array) -> list[int]:
    """The dense shape, with -1 for the outer sizes that follow from the rows."""
    if not values.ndim:
        raise InvalidInput("A ragged tensor's values must not be a scalar.")
    rank, inner = ragged_rank + values.ndim, values.shape[1:]
    sizes = [-1] * rank if shape.ndim == 0 and shape == -1 else shape.ravel().tolist()
    if (
        len(sizes) != rank
        or min(sizes) < -1
        or any(size not in (-1, real) for size, real in zip(sizes[::-1], inner[::-1], strict=False))
    ):
        raise InvalidInput(
            f"Shape {shape.tolist()} does not fit {ragged_rank} ragged axes over values of "
            f"shape {list(values.shape)}."
        )
    return [*sizes[: ragged_rank + 1], *inner]


def _to_dense_shape(node: Node) -> Shape:
    asked, values, _, *partitions = node.inputs
    if node.attrs["row_partition_types"][0] == "FIRST_DIM_SIZE":
        (rows,), levels = sizes(partitions[0]), partitions[1:]
    else:
        rows, levels = row_count(partitions[0]), partitions
    natural = [rows, *(dims.measured(Measure.WIDTH, partition) for partition in levels)]
    given = sizes(asked) if rank(asked) else (-1,) * len(natural)
    if len(given) < len(natural):
        raise Decline
    outer = [
        size if wanted == -1 else dims.unknown() if dims.may_be_negative(wanted) else wanted
        for size, wanted in zip(natural, given, strict=False)
    ]
    return (*outer, *shape(values)[1:])


def _to_dense_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    (asked, values, default, *partitions), kinds = node.inputs, node.attrs["row_partition_types"]
    require(states[0] in (SHARED, SIZES) and states[2] is SHARED)
    nested = []
    for tensor, state, kind in zip(partitions, states[3:], kinds, strict=True):
        if kind == "ROW_SPLITS":
            nested.append(state)
        elif kind == "VALUE_ROWIDS":
            require(not expect(state, Pointers).pooled)
            nested.append(Splits(state.target, extent(tensor, state.rows)))
        else:
            require(state is SIZES and sizes(tensor) == shape(node.outputs[0])[:1])
    require(outermost_groups(nested, values, states[1]) == shape(node.outputs[0])[0])
    require(not rank(asked) or analysis.is_shared(*sizes(asked)[1:]))
    return densified(node.outputs[0], default.value, analysis)


@op("RaggedTensorToTensor", shape=_to_dense_shape, rows=[_to_dense_rows])
def ragged_to_dense(
    shape: Array,
    values: Array,
    default: Array,
    partitions: list[Array],
    *,
    row_partition_types: tuple[str, ...],
) -> Array:
    levels = list(zip(row_partition_types, partitions, strict=True))
    if row_partition_types[0] == "FIRST_DIM_SIZE":
        check_ranks(0, nrows=partitions[0])
        count = int(levels.pop(0)[1])
    elif row_partition_types[0] == "ROW_SPLITS":
        count = partitions[0].size - 1
    else:
        raise InvalidInput(f"The first row partition cannot be {row_partition_types[0]}.")
    sizes = _requested_shape(shape, len(levels), values)
    if default.ndim >= values.ndim:
        raise InvalidInput(
            f"A default of shape {list(default.shape)} does not fit items of {values.shape[1:]}."
        )
    if sizes[0] < 0:
        sizes[0] = count
    # Where each item of the current level goes in the flattened result; negative if cut off.
    offsets = np.arange(*check_allocation([count], np.int64))
    offsets[sizes[0] :] = -1
    for axis, (kind, partition) in enumerate(levels, 1):
        rows, lengths = _rows_and_lengths(kind, partition, len(offsets))
        if sizes[axis] < 0:
            sizes[axis] = int(lengths.max(initial=0))
        parents, columns = offsets[rows], positions_in_runs(lengths)
        kept = (parents >= 0) & (columns < sizes[axis])
        offsets = np.where(kept, parents * sizes[axis] + columns, -1)
    dense = np.full(check_allocation(sizes, values.dtype), default, values.dtype)
    if dense.size:
        if len(offsets) > len(values):
            raise InvalidInput(f"The rows hold {len(offsets)} values, but there are {len(values)}.")
        placed = (offsets >= 0).nonzero()[0]
        dense.reshape(-1, *values.shape[1:])[offsets[placed]] = values[placed]
    return dense


def _to_sparse_shape(node: Node) -> list[Shape | None]:
    *nested_splits, values = node.inputs
    count, whole_rank = dims.product(shape(values)), len(nested_splits) + rank(values)
    return [(count, whole_rank), (count,), (whole_rank,)]


def _bounding_shape_value(node: Node) -> list[Shape | None]:
    *nested_splits, values = node.inputs
    widths = [dims.measured(Measure.WIDTH, splits) for splits in nested_splits]
    return [None, None, (row_count(nested_splits[0]), *widths, *shape(values)[1:])]


def _to_sparse_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    groups = outermost_groups(states[:-1], node.inputs[-1], states[-1])
    item = dims.product(shape(node.inputs[-1])[1:])
    entries = laid_out(dims.product([extent(node.inputs[-1], states[-1]), item]), analysis)
    return [Coordinates(entries, groups, bounds=sizes(node.outputs[2])), entries, SIZES]


@op(
    "RaggedTensorToSparse",
    shape=_to_sparse_shape,
    value=_bounding_shape_value,
    rows=[_to_sparse_rows],
)
def ragged_to_sparse(nested_splits: list[Array], values: Array) -> Sparse:
    levels = nested_row_lengths(nested_splits, values)
    shape = [len(levels[0]), *(lengths.max(initial=0) for lengths in levels), *values.shape[1:]]
    check_allocation((values.size, len(shape)), np.int64)
    levels += [np.diff(splits) for splits in uniform_splits(values.shape)]
    columns = [np.arange(len(levels[0]))]
    for lengths in levels:
        columns = [*(column.repeat(lengths) for column in columns), positions_in_runs(lengths)]
    return np.column_stack(columns), values.ravel(), np.array(shape)


def _gather_shape(node: Node) -> list[Shape | None]:
    *nested_splits, values, indices = node.inputs
    chosen = shape(indices)
    rows = [dims.product(chosen[: axis + 1]) for axis in range(len(chosen))]
    rows += [dims.measured(Measure.COUNT) for _ in nested_splits]
    return [*((dims.add(count, 1),) for count in rows[:-1]), (rows[-1], *shape(values)[1:])]


def _gather_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    *nested, values, indices = states
    if isinstance(indices, Pointers):
        require(outermost_groups(nested, node.inputs[-2], values) == indices.target)
        indices = indices.rows
    else:
        require({*nested, values} == {SHARED})
    require(extent(node.inputs[-1], indices) == shape(node.inputs[-1])[0])
    return _gathered_states(node, analysis)


def _gathered_states(node: Node, analysis: RowAnalysis) -> list[State]:
    counts = [*map(row_count, node.outputs[:-1]), shape(node.outputs[-1])[0]]
    return [*map(Splits, counts, counts[1:]), laid_out(counts[-1], analysis)]


def _joining_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    joined_groups(node, states)
    return _gathered_states(node, analysis)


@op("RaggedGather", shape=_gather_shape, rows=[_gather_rows, _joining_rows], sees_mixed=True)
def ragged_gather(nested_splits: list[Array], values: Array, indices: Array) -> list[Array]:
    levels = [row_lengths(splits) for splits in nested_splits]
    chosen = indices.ravel()
    outside = (chosen < 0) | (chosen >= len(levels[0]))
    if outside.any():
        raise InvalidInput(f"Index {chosen[outside][0]} is not in [0, {len(levels[0])}).")
    gathered = uniform_splits(indices.shape)
    for splits, all_lengths in zip(nested_splits, levels, strict=True):
        lengths = all_lengths[chosen]
        check_allocation([lengths.sum(dtype=float)], np.int64)
        gathered.append(to_splits(lengths))
        chosen = splits[chosen].repeat(lengths) + positions_in_runs(lengths)
    check_allocation((len(chosen), *values.shape[1:]), values.dtype)
    # A scalar index picks one row, which needs no outermost splits.
    return [*gathered[0 if indices.ndim else 1 :], values[chosen]]


def _range_shape(node: Node) -> list[Shape | None]:
    rows = dims.same(*[size for bound in node.inputs for size in shape(bound)] or [1])
    return [(dims.add(rows, 1),), (dims.measured(Measure.COUNT),)]


def _ranges_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    count = only(shape(node.outputs[1]))
    entries = laid_out(count, analysis)
    if isinstance(states[0], Offsets):
        starts, limits = same_axes(states[:2])
        require(starts.not_before_row and limits.not_after_row and integer(node.inputs[2]) > 0)
        is_whole = (starts.side, limits.side, integer(node.inputs[2])) == ("starts", "ends", 1)
        if is_whole and len({bound.node.inputs[:1] for bound in node.inputs[:2]}) == 1:
            count = starts.target  # each value, in order
            entries = laid_out(count, analysis)
        return [Splits(starts.groups, count), Pointers(entries, starts.target)]
    pairs = zip(node.inputs, states, strict=True)
    groups = only({extent(t, state) for t, state in pairs if state is not SHARED or rank(t)})
    return [Splits(groups, count), entries]


@op("RaggedRange", shape=_range_shape, rows=[_ranges_rows])
def ragged_range(starts: Array, limits: Array, deltas: Array, *, T: DType) -> tuple[Array, Array]:
    shapes = [list(bound.shape) for bound in (starts, limits, deltas)]
    if max(map(len, shapes)) > 1 or len({shape[0] for shape in shapes if shape}) > 1:
        raise InvalidInput(f"Shapes {shapes} must be scalars, or vectors of one length.")
    starts, limits, deltas = np.broadcast_arrays(*np.atleast_1d(starts, limits, deltas))
    if not deltas.all():
        raise InvalidInput("A range's delta must not be 0.")
    if T.kind == "i":
        # Distances between int64 values always fit in uint64.
        low, high = np.minimum(starts, limits), np.maximum(starts, limits)
        spans = high.astype(np.uint64) - low.astype(np.uint64)
        steps = abs(deltas.astype(np.int64)).astype(np.uint64)
        counts = spans // steps + (spans % steps > 0)
    else:
        counts = np.ceil(abs(widen((limits - starts) / deltas)))
    counts = np.where(np.where(deltas > 0, limits < starts, limits > starts), 0, counts)
    check_allocation([counts.sum(dtype=float)], np.int64)
    lengths = counts.astype(np.int64)
    offsets = widen(deltas).repeat(lengths) * positions_in_runs(lengths)
    return to_splits(lengths), widen(starts).repeat(lengths) + offsets
