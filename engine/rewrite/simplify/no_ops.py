"""Drops what known shapes and constants make needless, and gives equivalent ops one name."""

from collections.abc import Sequence

from engine.ir.decline import Decline, in_step
from engine.ir.facts import axis_index, rank, shape, sizes
from engine.ir.graph import Node, Tensor
from engine.ops.core.plumbing import fits
from engine.ops.rules.views import (
    RESHAPES,
    holds_only,
    permutation,
    slice_index,
    takes_whole_axis,
)
from engine.rewrite.builder import Builder
from engine.rewrite.operands import keeps_count, reshaped, transposed

_NEUTRAL = {"Add": 0, "Mul": 1}


def drop_no_ops(node: Node, builder: Builder) -> Tensor | None:
    op = node.op
    if op in _NEUTRAL and node.dtypes[0].kind in "iuf":
        for kept, other in (node.inputs, node.inputs[::-1]):
            if holds_only(other, _NEUTRAL[op]) and _broadcasts_into(other, kept):
                return kept
    if op in RESHAPES:
        return _reshape(node, builder)
    if op == "Transpose":
        source, order = node.inputs[0], permutation(node)
        if source.node.op == "Transpose":
            source, order = source.node.inputs[0], [permutation(source.node)[i] for i in order]
        return transposed(builder, source, order)
    if op == "BiasAdd":
        return _bias_add(node, builder)
    return node.inputs[0] if _passes_through(node) else None


def _broadcasts_into(small: Tensor, large: Tensor) -> bool:
    pairs = zip(shape(small)[::-1], shape(large)[::-1], strict=False)
    return rank(small) <= rank(large) and all(size in (1, whole) for size, whole in pairs)


def _passes_through(node: Node) -> bool:
    if node.op == "Cast":
        return node.inputs[0].dtype == node.dtypes[0]
    if node.op in ("BroadcastTo", "Tile"):
        return shape(node.inputs[0]) == shape(node.outputs[0])
    if node.op in ("Pad", "MirrorPad"):
        x, pads, *fill = node.inputs
        return holds_only(pads, 0) and shape(pads) == (rank(x), 2) and not any(map(rank, fill))
    if node.op == "EnsureShape":
        return node.attrs["shape"] is None or fits(shape(node.inputs[0]), node.attrs["shape"])
    if node.op == "StridedSlice":
        pairs = in_step(slice_index(node), shape(node.inputs[0]))
        return all(takes_whole_axis(item, size) for item, size in pairs)
    return False


def _reshape(node: Node, builder: Builder) -> Tensor | None:
    if not keeps_count(node):
        return None
    source, target = node.inputs[0], shape(node.outputs[0])
    if source.node.op in RESHAPES and keeps_count(source.node):
        source = source.node.inputs[0]
    if shape(source) == target:
        return source
    if node.op != "Reshape":
        return None  # back ends can move a layout change past Squeeze and ExpandDims
    if sum(not isinstance(size, int) for size in target) <= 1 and 0 not in target:
        return reshaped(builder, source, [[size] for size in target], [])
    return builder.call("Reshape", source, node.inputs[1])


def _bias_add(node: Node, builder: Builder) -> Tensor:
    value, bias = node.inputs
    axis = axis_index(node.attrs["axis"], rank(value))
    if rank(value) < 2 or shape(bias) != (shape(value)[axis],):
        raise Decline
    column = [shape(bias), *[[1]] * (rank(value) - 1 - axis)]
    return builder.call("Add", value, reshaped(builder, bias, column, [bias]))


def drop_idle_dropout(node: Node, _builder: Builder) -> Tensor | None:
    """At inference, Keras 2's cells multiply by a dropout mask of ones."""
    for kept, mask in (node.inputs, node.inputs[::-1]) if node.op == "Mul" else ():
        if mask.node.op == "OnesLike" and shape(mask) == shape(kept) and kept.dtype.kind == "f":
            return kept
    return None


def skip_sparse_reshape(node: Node, _builder: Builder) -> Sequence[Tensor] | None:
    if node.op == "SparseReshape" and rank(node.inputs[0]) == 2:
        old, new = sizes(node.inputs[1]), sizes(node.outputs[1])
        # With no rows, a size of -1 is an error that must still be raised.
        if old == new and -1 not in sizes(node.inputs[2]):
            return node.inputs[:2]
    return None
