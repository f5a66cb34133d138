"""What is known of a tensor before the call. Each question declines if it has no answer."""

import numpy as np

from engine.dtypes import Array
from engine.ir import dims
from engine.ir.decline import Decline, only, require
from engine.ir.dims import Dim, Shape
from engine.ir.graph import Tensor

MAX_CONTENT = 32


def holds_sizes(tensor: Tensor) -> bool:
    if tensor.shape is None or tensor.dtype not in (np.int32, np.int64, np.bool_):
        return False
    count = dims.product(tensor.shape)
    return isinstance(count, int) and count <= MAX_CONTENT


def shape(tensor: Tensor) -> Shape:
    if tensor.shape is None:
        raise Decline(f"the rank of {tensor.node.name!r} is not known")
    return tensor.shape


def shape_of_rank(tensor: Tensor, required: int) -> Shape:
    """For ops that fail on any other rank."""
    if tensor.shape is not None and len(tensor.shape) != required:
        raise Decline(f"{tensor.node.name!r} does not have rank {required}")
    return dims.unknowns(required) if tensor.shape is None else tensor.shape


def shape_of_least_rank(tensor: Tensor, least: int) -> Shape:
    require(rank(tensor) >= least, f"{tensor.node.name!r} has fewer than {least} axes")
    return shape(tensor)


def replaced(original: Shape, axis: int, *new: Dim) -> Shape:
    axis = axis_index(axis, len(original))
    return (*original[:axis], *new, *original[axis + 1 :])


def rank(tensor: Tensor) -> int:
    return len(shape(tensor))


def known(dim: Dim) -> int:
    if not isinstance(dim, int):
        raise Decline("a size is not fixed")
    return dim


def static_shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(known, shape(tensor)))


def constant(tensor: Tensor) -> Array:
    if tensor.value is None:
        raise Decline(f"{tensor.node.name!r} is not a constant")
    return tensor.value


def integers(tensor: Tensor) -> list[int]:
    return constant(tensor).ravel().tolist()


def integer(tensor: Tensor) -> int:
    return only(integers(tensor))


def axis_index(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, "an axis is out of range")
    return axis % rank


def symbolic_value(tensor: Tensor) -> Array:
    """A small integer tensor's elements as Dims. Those not known become new symbols."""
    if tensor.symbolic_value is None:
        if not holds_sizes(tensor):
            raise Decline
        if tensor.value is not None:
            return tensor.value.astype(np.int64).astype(object)
        layout = static_shape(tensor)
        items = [dims.unknown(signed=True) for _ in np.ndindex(layout)]
        tensor.symbolic_value = np.array(items, object).reshape(layout)
    return tensor.symbolic_value


def sizes(tensor: Tensor, count: int | None = None) -> Shape:
    found = tuple(symbolic_value(tensor).ravel().tolist())
    require(count in (None, len(found)), "an operand has the wrong number of elements")
    return found


def one_size(tensor: Tensor) -> Dim:
    return sizes(tensor, 1)[0]


def size_along(original: Shape, axis: int) -> Dim:
    return original[axis_index(axis, len(original))]
