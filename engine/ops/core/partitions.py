"""Ops that deal a tensor's rows out to parts, and stitch the parts together again."""

from dataclasses import replace

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import Pointers, Rows, State, expect, extent
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Dim, Measure, Shape
from engine.ir.facts import rank, shape, sizes
from engine.ir.graph import Node, Tensor
from engine.ops.arguments import in_range, zeros
from engine.ops.core.gather import check_starts_with
from engine.ops.registry import op


def _dynamic_partition_shape(node: Node) -> list[Shape | None]:
    item = shape(node.inputs[0])[rank(node.inputs[1]) :]
    return [(dims.measured(Measure.COUNT, node.inputs[1], t.index), *item) for t in node.outputs]


def _partition_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    (data, owners), state = node.inputs, states[0]
    rows = state.rows if isinstance(state, Pointers) else state
    require(extent(data, rows) == extent(owners, states[1]))
    parts = [laid_out(shape(part)[0], analysis) for part in node.outputs]
    return [replace(state, rows=part) for part in parts] if rows is not state else parts


@op("DynamicPartition", shape=_dynamic_partition_shape, rows=[_partition_rows])
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    check_starts_with(data, partitions.shape, "data")
    owners = in_range(partitions, num_partitions, "partitions").ravel()
    rows = data.reshape(partitions.size, *data.shape[partitions.ndim :])
    ends = np.bincount(owners, minlength=num_partitions).cumsum()
    return np.split(rows.take(owners.argsort(kind="stable"), 0), ends[:-1])


def _stitched_length(indices: tuple[Tensor, ...]) -> Dim:
    """Known where the indices are all the parts of a range, as in a partitioned embedding."""
    parts = indices[0].node
    if parts.op == "DynamicPartition" and set(parts.outputs) == set(indices):
        whole = parts.inputs[0]
        if whole.node.op == "Range" and [sizes(t) for t in whole.node.inputs[::2]] == [(0,), (1,)]:
            return shape(whole)[0]
    return dims.unknown()


def _dynamic_stitch_shape(node: Node) -> Shape:
    count = node.attrs["N"]
    item = shape(node.inputs[count])[rank(node.inputs[0]) :]
    return (_stitched_length(node.inputs[:count]), *item)


def _stitch_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    count, size = node.attrs["N"], shape(node.outputs[0])[0]
    require(states[:count] == [Pointers(expect(rows, Rows), size) for rows in states[count:]])
    return laid_out(size, analysis)


@op("DynamicStitch", "ParallelDynamicStitch", shape=_dynamic_stitch_shape, rows=[_stitch_rows])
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
