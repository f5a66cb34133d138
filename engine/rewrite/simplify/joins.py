"""Skips joins that are only taken apart again, as a decoder's cache is at every step.

stack([concat([keys, key]), concat([values, value])])[:, -1:]  ->  stack([key, value])
stack(unstack(cache))  ->  cache
"""

from engine.ir import dims
from engine.ir.decline import Decline, only, require
from engine.ir.facts import axis_index, integer, rank, replaced, shape
from engine.ir.graph import Node, Tensor
from engine.rewrite.builder import Builder
from engine.rewrite.operands import sliced_axis


def skip_join(node: Node, builder: Builder) -> Tensor | None:
    if node.op != "StridedSlice" or (source := node.inputs[0]).node.op not in ("Concat", "Pack"):
        return None
    axis, item = sliced_axis(node)
    require(isinstance(item, slice) and item.step == 1)
    if source.node.op == "Concat":
        return _piece(source, axis, item)
    stacked = axis_index(source.node.attrs["axis"], rank(source))
    require(axis != stacked and len(set(map(shape, source.node.inputs))) == 1)
    pieces = [_piece(joined, axis - (axis > stacked), item) for joined in source.node.inputs]
    split = pieces[0].node
    is_whole = split.op == "Unpack" and tuple(pieces) == split.outputs
    if is_whole and axis_index(split.attrs["axis"], rank(source)) == stacked:
        return split.inputs[0]
    return builder.again(source.node, *pieces)


def _piece(joined: Tensor, axis: int, item: slice) -> Tensor:
    """The operand of a Concat that `item` takes, whole."""
    require(joined.node.op == "Concat")
    *pieces, along = joined.node.inputs
    require(axis_index(integer(along), rank(joined)) == axis)
    require(all(rank(piece) == rank(joined) for piece in pieces))
    only({replaced(shape(piece), axis, 0) for piece in pieces})  # or the join might have failed
    total = shape(joined)[axis]

    def place(bound: dims.Dim) -> dims.Dim:
        return dims.add(total, bound) if isinstance(bound, int) and bound < 0 else bound

    wanted = place(item.start or 0), place(total if item.stop is None else item.stop)
    start: dims.Dim = 0
    for piece in pieces:
        if wanted == (start, start := dims.add(start, shape(piece)[axis])):
            return piece
    raise Decline
