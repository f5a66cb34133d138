"""Rows through the ops that make, move and pick elements."""

from dataclasses import replace

from engine.graph import dims, families
from engine.graph.ir import Node
from engine.graph.rows.flow import SHARED, SIZES, Flow, Rows, State, Whole, rows_of
from engine.graph.rows.kinds import quotient, resized, rows_in, rule, unit
from engine.graph.shapes.arrays import gather_axes, permutation, slice_index, takes_whole_axis
from engine.graph.shapes.registry import (
    axis_index,
    content,
    integer,
    integers,
    known,
    rank,
    replaced,
    require,
    shape,
    sizes,
)

_SHAPE_ARGUMENTS = (SHARED, SIZES)


@rule(*families.RESHAPES)
def reshape(node: Node, states: list[State], flow: Flow) -> State:
    if states == [Whole.ALL] + [SHARED] * (len(states) - 1):
        return Whole.ALL
    rows = rows_of(states, others=_SHAPE_ARGUMENTS)
    source, result = shape(node.inputs[0]), shape(node.outputs[0])
    axis = rows_in(result, flow).axis
    # In memory, as many blocks must come before the batch's stride as did before.
    outer = quotient(dims.product([*source[: rows.axis], rows.outer]), dims.product(result[:axis]))
    quotient(result[axis], dims.product([outer, unit(result[axis], flow)]))
    return resized(replace(rows, axis=axis, outer=outer), source[rows.axis], result[axis], flow)


@rule("Fill")
def fill(node: Node, states: list[State], flow: Flow) -> State:
    require(states == [SIZES, SHARED])
    return rows_in(shape(node.outputs[0]), flow)


@rule("BroadcastTo", "Tile")
def repeat(node: Node, states: list[State], flow: Flow) -> State:
    source, result = shape(node.inputs[0]), shape(node.outputs[0])
    source = (1,) * (len(result) - len(source)) + source
    made = rows_in(result, flow)
    axis = made.axis
    if states == [SHARED, SIZES]:
        copies = sizes(node.inputs[1])[axis]
        require(source[axis] == 1 or (node.op == "Tile" and copies == unit(copies, flow)))
        return made
    rows = rows_of(states, others=_SHAPE_ARGUMENTS)
    require(axis == rows.axis + len(result) - rank(node.inputs[0]))
    copies = quotient(result[axis], source[axis])
    require(copies == 1 or node.op == "Tile")
    rows = replace(rows, axis=axis, outer=dims.product([copies, rows.outer]))
    return resized(rows, source[axis], result[axis], flow)


@rule("Transpose")
def transpose(node: Node, states: list[State], _flow: Flow) -> State:
    rows = rows_of(states)
    return replace(rows, axis=permutation(node).index(rows.axis))


@rule("EnsureShape")
def ensure_shape(node: Node, states: list[State], _flow: Flow) -> State:
    required = node.attrs["shape"]
    require(required is None or required[rows_of(states).axis] is None)
    return rows_of(states)


def _alike(states: list[State]) -> Rows:
    (rows,) = set(states)
    require(isinstance(rows, Rows))
    return rows


@rule("Pack")
def pack(node: Node, states: list[State], _flow: Flow) -> State:
    if set(states) <= {SHARED, Whole.ALL}:
        return Whole.ALL
    rows, axis = _alike(states), axis_index(node.attrs["axis"], rank(node.outputs[0]))
    return replace(rows, axis=rows.axis + (axis <= rows.axis))


@rule("Unpack")
def unpack(node: Node, states: list[State], _flow: Flow) -> State:
    rows, axis = rows_of(states), axis_index(node.attrs["axis"], rank(node.inputs[0]))
    require(axis != rows.axis)
    return replace(rows, axis=rows.axis - (axis < rows.axis))


@rule("ConcatV2")
def concat(node: Node, states: list[State], _flow: Flow) -> State:
    rows = _alike(states[:-1])
    require(axis_index(integer(node.inputs[-1]), rank(node.outputs[0])) != rows.axis)
    return rows


# The position of the data, and that of the axes which the op works along.
_ALONG_AXES = {"Split": (1, 0), "SplitV": (0, 2), "ReverseV2": (0, 1), "Roll": (0, 2)}


@rule(*_ALONG_AXES)
def along_axes(node: Node, states: list[State], _flow: Flow) -> State:
    data, axes = _ALONG_AXES[node.op]
    rows, data_rank = rows_of(states, data), rank(node.inputs[data])
    require(rows.axis not in [axis_index(axis, data_rank) for axis in integers(node.inputs[axes])])
    return rows


@rule("ReverseSequence")
def reverse_sequence(node: Node, states: list[State], _flow: Flow) -> State:
    rows = rows_of(states[:1])
    require(rows.axis == node.attrs["batch_dim"] and states[1] == replace(rows, axis=0))
    return rows


@rule("MatrixBandPart")
def band_part(node: Node, states: list[State], _flow: Flow) -> State:
    require(rows_of(states).axis < rank(node.inputs[0]) - 2)
    return states[0]


@rule("Slice")
def slice_(node: Node, states: list[State], flow: Flow) -> State:
    rows = rows_of(states, others=_SHAPE_ARGUMENTS)
    begin, size = sizes(node.inputs[1]), sizes(node.inputs[2])
    require(begin[rows.axis] == 0 and size[rows.axis] in (-1, shape(node.inputs[0])[rows.axis]))
    require(flow.is_shared(*begin, *replaced(size, rows.axis)))
    return rows


@rule("StridedSlice")
def strided_slice(node: Node, states: list[State], flow: Flow) -> State:
    rows = rows_of(states, others=_SHAPE_ARGUMENTS)
    source_axis, result_axis, found = 0, 0, 0
    for item in slice_index(node):
        if item is not None and source_axis == rows.axis:
            require(takes_whole_axis(item, shape(node.inputs[0])[rows.axis]))
            found = result_axis
        else:
            bounds = (item.start, item.stop) if isinstance(item, slice) else (item,)
            require(flow.is_shared(*(bound for bound in bounds if bound is not None)))
        source_axis += item is not None
        result_axis += item is None or isinstance(item, slice)
    return replace(rows, axis=found)


@rule(*families.PADS)
def pad(node: Node, states: list[State], _flow: Flow) -> State:
    require(list(content(node.inputs[1])[rows_of(states).axis]) == [0, 0])
    return states[0]


@rule("SpaceToBatchND", "BatchToSpaceND")
def blocks_and_batch(node: Node, states: list[State], _flow: Flow) -> State:
    rows, blocks = rows_of(states), dims.product(integers(node.inputs[1]))
    grows = node.op == "SpaceToBatchND"
    outer = dims.product([rows.outer, blocks]) if grows else dims.exact_quotient(rows.outer, blocks)
    require(type(rows) is Rows and rows.axis == 0 and outer is not None)
    return Rows(0, outer or 1)


@rule("OneHot")
def one_hot(node: Node, states: list[State], _flow: Flow) -> State:
    rows, axis = rows_of(states), axis_index(node.attrs["axis"], rank(node.outputs[0]))
    return replace(rows, axis=rows.axis + (axis <= rows.axis))


@rule("Gather", "GatherV2")
def gather(node: Node, states: list[State], _flow: Flow) -> State:
    (axis, batch_dims), (table, indices) = gather_axes(node), states[:2]
    if table is SHARED:
        rows = rows_of(states, 1)
        require(rows.axis >= batch_dims)
        return replace(rows, axis=axis + rows.axis - batch_dims)
    require(isinstance(table, Rows) and table.axis != axis)
    require(indices == (table if table.axis < batch_dims else SHARED))
    added = rank(node.inputs[1]) - batch_dims - 1
    return replace(table, axis=table.axis + added * (table.axis > axis))


@rule("GatherNd")
def gather_nd(node: Node, states: list[State], _flow: Flow) -> State:
    *outer, depth = shape(node.inputs[1])
    if states[0] is SHARED:
        require(rows_of(states, 1).axis < len(outer))
        return states[1]
    rows = rows_of(states)
    require(rows.axis >= known(depth))
    return replace(rows, axis=rows.axis - known(depth) + len(outer))
