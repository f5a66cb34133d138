"""Drops what known shapes and constants make needless, and gives equivalent ops one name."""

from engine.graph import dims, families
from engine.graph.build import Builder
from engine.graph.ir import Node, Tensor
from engine.graph.passes.operands import holds_only, reshaped, transposed
from engine.graph.shapes.arrays import (
    has_unchecked_size,
    permutation,
    slice_index,
    takes_whole_axis,
)
from engine.graph.shapes.registry import Unknown, rank, shape
from engine.ops.plumbing import fits

_NEUTRAL = {"Add": 0, "AddV2": 0, "Mul": 1}


def drop_no_ops(node: Node, builder: Builder) -> Tensor | None:
    op = node.op
    if op in _NEUTRAL and node.dtypes[0].kind in "iuf":
        for kept, other in (node.inputs, node.inputs[::-1]):
            if holds_only(other, _NEUTRAL[op]) and _broadcasts_into(other, kept):
                return kept
    if op in families.RESHAPES:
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
    if node.op in families.PADS:
        return holds_only(node.inputs[1], 0) and shape(node.inputs[1]) == (rank(node.inputs[0]), 2)
    if node.op == "EnsureShape":
        return node.attrs["shape"] is None or fits(shape(node.inputs[0]), node.attrs["shape"])
    if node.op == "StridedSlice":
        pairs = zip(slice_index(node), shape(node.inputs[0]), strict=True)
        return all(takes_whole_axis(item, size) for item, size in pairs)
    return False


def _keeps_count(node: Node) -> bool:
    """Whether a reshaping op is certain to succeed."""
    before, after = node.inputs[0].shape, node.outputs[0].shape
    if node.op not in families.RESHAPES or before is None or after is None:
        return False
    if node.op == "Reshape" and (rank(node.inputs[1]) != 1 or has_unchecked_size(node)):
        return False
    return dims.product(before) == dims.product(after)


def _reshape(node: Node, builder: Builder) -> Tensor | None:
    if not _keeps_count(node):
        return None
    source, target = node.inputs[0], shape(node.outputs[0])
    if source.node.op in families.RESHAPES and _keeps_count(source.node):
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
    axis = 1 if node.attrs["data_format"] == "NCHW" else rank(value) - 1
    if rank(value) < 2 or shape(bias) != (shape(value)[axis],):
        raise Unknown
    column = [shape(bias), *[[1]] * (rank(value) - 1 - axis)]
    return builder.call("AddV2", value, reshaped(builder, bias, column, [bias]))
