"""Rows through tensors that hold positions in the batch: how they arise, move and are used."""

from dataclasses import replace

from engine.graph import families
from engine.graph.ir import Node
from engine.graph.rows.flow import SEES_MIXED, SHARED, SIZES, Flow, Rows, State
from engine.graph.rows.kinds import (
    Annotated,
    Coordinates,
    Lengths,
    Pointers,
    Splits,
    expect,
    extent,
    follow,
    laid_out,
    rule,
)
from engine.graph.shapes.arrays import gather_axes, permutation, slice_index, takes_whole_axis
from engine.graph.shapes.contents import is_pinned
from engine.graph.shapes.registry import axis_index, integer, known, rank, require, shape, sizes

SEES_MIXED.add("Minimum")


@rule("Minimum")
def pinned_size(node: Node, states: list[State], _flow: Flow) -> State:
    require(is_pinned(node) and states[0] is SIZES)
    return SIZES


@rule("Range")
def row_numbers(node: Node, states: list[State], flow: Flow) -> State:
    require(states == [SHARED, SIZES, SHARED])
    (start,), (limit,), (step,) = map(sizes, node.inputs)
    require((start, step) == (0, 1))
    return Pointers(laid_out(limit, flow), limit)


@rule("Cast")
def cast(node: Node, states: list[State], _flow: Flow) -> State:
    require(isinstance(states[0], Annotated | Splits) and node.dtypes[0].name in ("int32", "int64"))
    return states[0]


@rule(*families.RESHAPES, "BroadcastTo", "EnsureShape", "Tile", "Transpose")
def moved(node: Node, states: list[State], flow: Flow) -> State:
    state, *others = states
    if node.op != "Transpose" and shape(node.inputs[0]) == shape(node.outputs[0]):
        require(isinstance(state, Annotated | Splits) and set(others) <= {SHARED, SIZES})
        return state
    rows = follow(node, [expect(state, Annotated).rows, *others], flow)
    if isinstance(state, Coordinates):
        if node.op == "Transpose":
            return replace(state, rows=rows, column=permutation(node).index(state.column))
        require(shape(node.inputs[0])[state.column] == 1)
        return Pointers(rows, state.target)
    require(not isinstance(state, Lengths) or node.op in families.RESHAPES)
    return replace(state, rows=rows)


@rule("Pack", "ConcatV2")
def coordinates(node: Node, states: list[State], flow: Flow) -> State:
    first, result_rank = expect(states[0], Pointers), rank(node.outputs[0])
    packs = node.op == "Pack"
    column = axis_index(node.attrs["axis"] if packs else integer(node.inputs[-1]), result_rank)
    require(not first.pooled and (packs or shape(node.inputs[0])[column] == 1))
    return Coordinates(follow(node, [first.rows, *states[1:]], flow), first.target, column)


@rule("StridedSlice")
def columns(node: Node, states: list[State], flow: Flow) -> State:
    state = expect(states[0], Coordinates)
    entries, picked = slice_index(node)
    require(state.column == 1 and takes_whole_axis(entries, shape(node.inputs[0])[0]))
    rows = follow(node, [state.rows, *states[1:]], flow)
    chosen = range(known(shape(node.inputs[0])[1]))[picked]
    if isinstance(chosen, int):
        return rows if chosen else Pointers(rows, state.target)
    if 0 not in chosen:
        return rows
    require(chosen[0] == 0)
    return Coordinates(rows, state.target)


@rule("Where")
def where(node: Node, states: list[State], flow: Flow) -> State:
    (mask,) = node.inputs
    entries = laid_out(shape(node.outputs[0])[0], flow)
    return Coordinates(entries, extent(mask, states[0]), bounds=shape(mask))


@rule("Gather", "GatherV2")
def gather(node: Node, states: list[State], _flow: Flow) -> State:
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


@rule("GatherNd")
def gather_nd(node: Node, states: list[State], _flow: Flow) -> State:
    (table, indices), found = node.inputs, expect(states[1], Coordinates)
    require(found.column == rank(indices) - 1 and found.target == extent(table, states[0]))
    return found.rows


@rule("ScatterNd", *(f"TensorScatter{name}" for name in ("Add", "Max", "Min", "Sub", "Update")))
def scatter(node: Node, states: list[State], flow: Flow) -> State:
    first = int(node.op != "ScatterNd")
    found, whole = expect(states[first], Coordinates), shape(node.outputs[0])
    require(found.column == rank(node.inputs[first]) - 1 and states[first + 1] == found.rows)
    size = extent(node.inputs[0], states[0]) if first else whole[0]
    require(size == found.target and flow.is_shared(*whole[1:]) and (first or states[2] is SIZES))
    return laid_out(size, flow)


@rule("Unique")
def unique(node: Node, states: list[State], flow: Flow) -> State:
    """Each distinct value becomes a row of its own, which only its pointers lead back from."""
    (count,) = shape(node.outputs[0])
    require(node.dtypes[0].kind in "biuO")  # another row would decide between 0.0 and -0.0
    return [laid_out(count, flow), Pointers(expect(states[0], Rows), count, pooled=True)]


@rule("DynamicPartition")
def partition(node: Node, states: list[State], flow: Flow) -> State:
    (data, owners), state = node.inputs, states[0]
    rows = state.rows if isinstance(state, Pointers) else state
    require(extent(data, rows) == extent(owners, states[1]))
    parts = [laid_out(shape(part)[0], flow) for part in node.outputs]
    return [replace(state, rows=part) for part in parts] if rows is not state else parts


@rule("DynamicStitch", "ParallelDynamicStitch")
def stitch(node: Node, states: list[State], flow: Flow) -> State:
    count, size = node.attrs["N"], shape(node.outputs[0])[0]
    require(states[:count] == [Pointers(expect(rows, Rows), size) for rows in states[count:]])
    return laid_out(size, flow)


@rule("CropAndResize")
def crop_and_resize(node: Node, states: list[State], _flow: Flow) -> State:
    images, boxes, owners, size = states
    require(owners == Pointers(boxes, extent(node.inputs[0], images)) and size is SHARED)
    return boxes
