"""Undoes detours of RaggedTensor's ops, which the row proof cannot follow."""

from collections.abc import Sequence

from engine.ir.decline import require
from engine.ir.dims import at_least
from engine.ir.facts import axis_index, integer, integers, one_size, rank, shape
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import RESHAPES, gather_axes, slice_index, takes_whole_axis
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
    if node.op not in ("Gather", "GatherOrZero"):
        return None
    require((counter := node.inputs[1].node).op == "RaggedRange")
    require(node.inputs[1].index == 1 and gather_axes(node) == (0, 0))
    require(tuple(map(one_size, counter.inputs)) == (0, *shape(node.inputs[0])[:1], 1))
    return node.inputs[0]


def _count_to(limit: Tensor, more: int, builder: Builder) -> Tensor:
    zero, one, added = (builder.constant(number, limit.dtype) for number in (0, 1, more))
    return builder.call("Range", zero, builder.call("Add", limit, added), one, Tidx=limit.dtype)


def count_unit_rows(node: Node, builder: Builder) -> Tensor | None:
    """concat([[0], cumsum(tile([1], [n]))]) -> range(n + 1), as in broadcasting a scalar."""
    if (
        node.op != "Concat"
        or len(node.inputs) != 3
        or (total := node.inputs[1].node).op != "Cumsum"
    ):
        return None
    require((tile := total.inputs[0].node).op == "Tile" and rank(tile.outputs[0]) == 1)
    require([integers(node.inputs[0]), integers(tile.inputs[0])] == [[0], [1]])
    require(not total.attrs["exclusive"] and not total.attrs["reverse"])
    require(tile.inputs[1].dtype == node.dtypes[0] and at_least(one_size(tile.inputs[1]), 0))
    return _count_to(builder.call("Squeeze", tile.inputs[1]), 1, builder)


def skip_unit_ranges(node: Node, builder: Builder) -> Sequence[Tensor] | None:
    """ragged.range(repeat(i[:-1]), repeat(i[1:])) -> repeat(i[:-1]), where i counts from 0."""
    if node.op != "RaggedRange":
        return None
    (starts, limits, step), moves = node.inputs, []
    while starts.node.op == limits.node.op and starts.node.op in ("Gather", "Tile", *RESHAPES):
        require(
            (starts.node.inputs[1:], starts.node.attrs)
            == (limits.node.inputs[1:], limits.node.attrs)
        )
        moves.append(starts.node)
        starts, limits = starts.node.inputs[0], limits.node.inputs[0]
    require(moves and starts.node.op == limits.node.op == "StridedSlice" and integers(step) == [1])
    require((counter := starts.node.inputs[0].node) is limits.node.inputs[0].node)
    require(counter.op == "Range" and list(map(integers, counter.inputs[::2])) == [[0], [1]])
    require(slice_index(starts.node) == (slice(None, -1, 1),))
    require(slice_index(limits.node) == (slice(1, None, 1),))
    require(rank(node.inputs[0]) == 1 and at_least(one_size(counter.inputs[1]), 1))
    values = _count_to(counter.inputs[1], -1, builder)
    for move in reversed(moves):
        values = builder.again(move, values, *move.inputs[1:])
    size = builder.call("Size", values, dtype=node.dtypes[0], out_type=node.dtypes[0])
    return _count_to(size, 1, builder), values
