"""What several rewrites need to recognise or build."""

from collections.abc import Sequence

import numpy as np

from engine.dtypes import Array
from engine.graph import dims
from engine.graph.build import Builder
from engine.graph.dims import Dim
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.registry import Unknown, rank, shape

INT64 = np.dtype(np.int64)


def with_constant(node: Node) -> tuple[Tensor, Array]:
    """The variable and the constant operand of a commutative op."""
    left, right = node.inputs
    if left.is_constant == right.is_constant:
        raise Unknown
    return (right, left.value) if left.is_constant else (left, right.value)


def per_channel(values: Array, tensor: Tensor, axis: int = -1) -> Array:
    """`values` as a vector, if broadcast against `tensor` they vary along that axis alone."""
    channels, after = shape(tensor)[axis], rank(tensor) - 1 - axis % rank(tensor)
    padded = (1,) * (rank(tensor) - values.ndim) + values.shape
    if not isinstance(channels, int) or values.ndim > rank(tensor):
        raise Unknown
    if values.size != 1 and not values.size == channels == padded[-1 - after]:
        raise Unknown
    return np.broadcast_to(values.reshape(-1), channels)


def holds_only(tensor: Tensor, number: float) -> bool:
    if tensor.node.op == "Fill":
        tensor = tensor.node.inputs[1]
    return tensor.is_constant and bool((tensor.value == number).all())


def transposed(builder: Builder, tensor: Tensor, order: Sequence[int]) -> Tensor:
    if list(order) == sorted(order):
        return tensor
    return builder.call("Transpose", tensor, builder.constant(order, "int32"))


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

    def measured(size: Dim) -> Tensor:
        if isinstance(size, int):
            return builder.constant(size, INT64)
        source = next(source for source in sources if size in shape(source))
        whole = builder.call("Shape", source, dtype=INT64, out_type=INT64)
        position = builder.constant(shape(source).index(size), INT64)
        return builder.call("GatherV2", whole, position, builder.constant(0, INT64))

    items = []
    for group in groups:
        item = measured(group[0] if group else 1)
        for size in group[1:]:
            item = builder.call("Mul", item, measured(size))
        items.append(item)
    return builder.call("Reshape", tensor, builder.call("Pack", *items, N=len(items)))
