"""Undoes detours of RaggedTensor's ops, which the row proof cannot follow."""

from engine.ir.decline import require
from engine.ir.facts import axis_index, integer, one_size, shape
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import gather_axes, slice_index, takes_whole_axis
from engine.rewrite.builder import Builder


def skip_joined_columns(node: Node, _builder: Builder) -> Tensor | None:
    """concat([a[:, None], b[:, None], ...], 1)[:, 1] -> b, as in a gather_nd of tf.where."""
    if node.op != "StridedSlice" or (joined := node.inputs[0].node).op != "Concat":
        return None
    *parts, axis = joined.inputs
    require(len(index := slice_index(node)) == len(whole := shape(joined.outputs[0])) == 2)
    require(takes_whole_axis(index[0], whole[0]) and axis_index(integer(axis), 2) == 1)
    require(isinstance(column := index[1], int) and 0 <= column < len(parts))
    require(all(shape(part)[0] == whole[0] for part in parts))
    require(all(shape(part)[1] == 1 for part in parts[: column + 1]))
    widened = parts[column].node
    require(widened.op == "ExpandDims" and shape(widened.inputs[0]) == whole[:1])
    return widened.inputs[0]


def cancel_offsets(node: Node, _builder: Builder) -> Tensor | None:
    """start + (position - start) -> position, for integers."""
    if node.op != "Add" or node.dtypes[0].kind != "i" or node.inputs[1].node.op != "Sub":
        return None
    position, start = node.inputs[1].node.inputs
    require(start is node.inputs[0] and shape(start) == shape(position))
    return position


def skip_gather_of_all(node: Node, _builder: Builder) -> Tensor | None:
    """gather(x, ragged.range([0], [len(x)])) -> x, as in broadcasting a size to itself."""
    if node.op != "Gather" or (counter := node.inputs[1].node).op != "RaggedRange":
        return None
    require(node.inputs[1].index == 1 and gather_axes(node) == (0, 0))
    require(tuple(map(one_size, counter.inputs)) == (0, *shape(node.inputs[0])[:1], 1))
    return node.inputs[0]
