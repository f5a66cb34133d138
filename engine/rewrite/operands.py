"""What several rewrites need to recognise or build."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.ir import dims
from engine.ir.decline import Decline, in_step, only, require
from engine.ir.dims import Dim
from engine.ir.facts import rank, shape, size_along
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import RESHAPES, has_unchecked_size, slice_index, takes_whole_axis
from engine.rewrite.builder import Builder

INT64 = np.dtype(np.int64)


def with_constant(node: Node) -> tuple[Tensor, Array]:
    """The variable and the constant operand of a commutative op."""
    left, right = node.inputs
    if left.is_constant == right.is_constant:
        raise Decline
    return (right, left.value) if left.is_constant else (left, right.value)


def per_channel(values: Array, tensor: Tensor, axis: int = -1) -> Array:
    """`values` as a vector, if broadcast against `tensor` they vary along that axis alone."""
    channels, after = size_along(shape(tensor), axis), rank(tensor) - 1 - axis % rank(tensor)
    padded = (1,) * (rank(tensor) - values.ndim) + values.shape
    if not isinstance(channels, int) or values.ndim > rank(tensor):
        raise Decline("the number of channels is not fixed")
    if values.size != 1 and not values.size == channels == padded[-1 - after]:
        raise Decline("a constant varies along another axis than the channels")
    return np.broadcast_to(values.reshape(-1), channels)


def keeps_count(node: Node) -> bool:
    """Whether a reshaping op is certain to succeed."""
    before, after = node.inputs[0].shape, node.outputs[0].shape
    if node.op not in RESHAPES or before is None or after is None:
        return False
    if node.op == "Reshape" and (rank(node.inputs[1]) != 1 or has_unchecked_size(node)):
        return False
    return dims.product(before) == dims.product(after)


def sliced_axis(node: Node) -> tuple[int, Any]:
    """The one axis that a StridedSlice cuts, and its index or slice."""
    pairs = list(in_step(slice_index(node), shape(node.inputs[0])))
    require(all(item is not None for item, _ in pairs))
    axis = only({axis for axis, pair in enumerate(pairs) if not takes_whole_axis(*pair)})
    return axis, pairs[axis][0]


def transposed(builder: Builder, tensor: Tensor, order: Sequence[int]) -> Tensor:
    if list(order) == sorted(order):
        return tensor
    return builder.call("Transpose", tensor, builder.constant(order, "int32"))


def measured(builder: Builder, size: Dim, sources: Sequence[Tensor]) -> Tensor:
    if isinstance(size, int):
        return builder.constant(size, INT64)
    source = next(source for source in sources if size in shape(source))
    whole = builder.call("Shape", source, dtype=INT64, out_type=INT64)
    position = builder.constant(shape(source).index(size), INT64)
    return builder.call("Gather", whole, position, builder.constant(0, INT64))


def reshaped(
    builder: Builder, tensor: Tensor, groups: Sequence[Sequence[Dim]], sources: Sequence[Tensor]
) -> Tensor:
    """Each new size is the product of a group of sizes, all found in the shapes of `sources`."""
    target = tuple(map(dims.product, groups))
    if target == tensor.shape:
        return tensor
    if sum(not isinstance(size, int) for size in target) <= 1 and 0 not in target:
        fixed = [size if isinstance(size, int) else -1 for size in target]
        return builder.call("Reshape", tensor, builder.constant(fixed, INT64))

    items = []
    for group in groups:
        item = measured(builder, group[0] if group else 1, sources)
        for size in group[1:]:
            item = builder.call("Mul", item, measured(builder, size, sources))
        items.append(item)
    return builder.call("Reshape", tensor, builder.call("Pack", *items, N=len(items)))


def is_feature_map(tensor: Tensor, look_back: int = 8) -> bool:
    """Whether it follows closely on a convolution or a pool with its channels last."""
    if tensor.dtype != np.float32:
        return False
    for _ in range(look_back):
        sources = [source for source in tensor.node.inputs if not source.is_constant]
        if tensor.rank != 4 or not sources:
            return False
        if tensor.node.op in ("Convolution", "Pool"):
            return tensor.node.attrs["sliding"].channels_last
        tensor = sources[-1]
    return False
