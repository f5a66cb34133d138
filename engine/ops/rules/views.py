"""What the constant operands of a node say, for rules and back ends alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.dims import Dim, Shape
from engine.ir.facts import (
    axis_index,
    integer,
    integers,
    known,
    rank,
    replaced,
    shape,
    shape_of_rank,
    sizes,
)
from engine.ir.graph import Node, Tensor
from engine.ops.schemas import schema_of


def has_unchecked_size(node: Node) -> bool:
    """Whether a request's values choose a size of a Reshape. Its shape presumes that they fit."""
    return any(dims.symbols(size) and dims.may_be_negative(size) for size in sizes(node.inputs[1]))


def reshaped_sizes(source: Shape | None, target: Shape) -> Shape:
    open_axes = [axis for axis, size in enumerate(target) if dims.may_be_negative(size)]
    if source is not None and len(open_axes) == 1:
        whole, rest = dims.product(source), dims.product(replaced(target, open_axes[0]))
        size = dims.exact_quotient(whole, rest)
        if size is None:
            symbolic = dims.symbols(whole) + dims.symbols(rest)
            size = dims.derived("/", whole, rest) if symbolic else dims.unknown()
        return replaced(target, open_axes[0], size)
    return tuple(dims.unknown() if i in open_axes else size for i, size in enumerate(target))


def inserted(source: Shape, axis: int, size: Dim) -> Shape:
    axis = axis_index(axis, len(source) + 1)
    return (*source[:axis], size, *source[axis:])


def part_sizes(node: Node) -> Shape:
    """Of a SplitV, which may have more parts than a tensor that holds a shape has elements."""
    lengths = node.inputs[1]
    return tuple(integers(lengths)) if lengths.is_constant else sizes(lengths)


def squeezed_axes(node: Node) -> list[int]:
    source = shape(node.inputs[0])
    if node.attrs["squeeze_dims"]:
        return sorted({axis_index(axis, len(source)) for axis in node.attrs["squeeze_dims"]})
    return [axis for axis, size in enumerate(source) if known(size) == 1]


def permutation(node: Node) -> list[int]:
    order = integers(node.inputs[1])
    if sorted(order) != list(range(rank(node.inputs[0]))):
        raise Decline
    return order


def strided_slice_index(
    rank: int, begin: Sequence, end: Sequence, strides: Sequence, attrs: Mapping[str, Any]
) -> tuple[slice | int | None, ...]:
    """The NumPy index of a StridedSlice: None for a new axis, and one entry for each old one.

    The entries of `begin` and `end` are only passed along, so they may be symbols.
    """
    if not len(begin) == len(end) == len(strides):
        raise InvalidInput(
            "begin, end and strides must be equally long, "
            f"but have {len(begin)}, {len(end)} and {len(strides)} entries."
        )
    if attrs["ellipsis_mask"].bit_count() > 1:
        raise InvalidInput("A slice may have only one ellipsis.")
    index: list[slice | int | None] = []
    ellipsis = None
    for position, stride in enumerate(strides):
        bit = 1 << position
        if attrs["ellipsis_mask"] & bit:
            ellipsis = position
        elif attrs["new_axis_mask"] & bit:
            index.append(None)
        elif stride == 0:
            raise InvalidInput(f"strides[{position}] must not be zero.")
        elif attrs["shrink_axis_mask"] & bit:
            if stride < 0:
                raise InvalidInput(f"strides[{position}] must be positive for a single index.")
            index.append(begin[position])
        else:
            start = None if attrs["begin_mask"] & bit else begin[position]
            index.append(slice(start, None if attrs["end_mask"] & bit else end[position], stride))
    used = sum(entry is not None for entry in index)
    if used > rank:
        raise InvalidInput(f"The slice indexes {used} axes, but the tensor has {rank}.")
    where = len(index) if ellipsis is None else ellipsis
    return (*index[:where], *[slice(None)] * (rank - used), *index[where:])


def slice_index(node: Node) -> tuple[Any, ...]:
    """A StridedSlice's NumPy index, whose bounds may be symbols."""
    source, begin, end, strides = node.inputs
    return strided_slice_index(
        rank(source), sizes(begin), sizes(end), integers(strides), node.attrs
    )


def takes_whole_axis(item: Any, size: Dim) -> bool:
    return (
        isinstance(item, slice)
        and item.start in (None, 0)
        and item.stop in (None, size)
        and item.step in (None, 1)
    )


def gather_axes(node: Node) -> tuple[int, int]:
    """The axis that is gathered along, and the number of batch axes."""
    batch_dims = node.attrs["batch_dims"]
    batch_dims += rank(node.inputs[1]) if batch_dims < 0 else 0
    axis = axis_index(integer(node.inputs[2]), rank(node.inputs[0]))
    if not 0 <= batch_dims <= axis:
        raise Decline
    return axis, batch_dims


def is_pinned(node: Node) -> bool:
    """Whether it is `min(n, max(n, x))`, as tf.math.bincount computes a size that is given."""
    bound, raised = node.inputs
    return (
        (node.op, raised.node.op) == ("Minimum", "Maximum")
        and bound in raised.node.inputs
        and bound.shape == raised.shape == ()
        and bound.dtype.kind == "i"
    )


def reduced_axes(node: Node) -> list[int]:
    return sorted({axis_index(axis, rank(node.inputs[0])) for axis in integers(node.inputs[1])})


def row_count(splits: Tensor) -> Dim:
    return dims.subtract(shape_of_rank(splits, 1)[0], 1)


def filled_rows(ids: Tensor) -> Node:
    """The op that filled the empty rows of the tensor whose row numbers `ids` are."""
    ids = uncast(ids)
    if ids.node.op == "RaggedFillEmptyRows" and ids.index == 0:
        return ids.node
    if ids.node.op == "StridedSlice":
        indices = ids.node.inputs[0]
        if indices.node.op == "SparseFillEmptyRows" and indices.index == 0:
            entries, *column = slice_index(ids.node)
            if column == [0] and takes_whole_axis(entries, shape(indices)[0]):
                return indices.node
    raise Decline


def inputs_named(node: Node, name: str) -> list[Tensor]:
    return [node.inputs[position] for position in positions(node, "inputs")[name]]


def is_unweighted(weights: Tensor) -> bool:
    return 0 in (weights.shape or ())


def positions(node: Node, side: str) -> dict[str, range]:
    """Where each of an op's "inputs" or "outputs" lies in the node's flat list, by its name."""
    found, start = {}, 0
    for argument in getattr(schema_of(node.definition.schema), side):
        found[argument.name] = range(start, start := start + argument.count(node.attrs))
    return found


def uncast(tensor: Tensor) -> Tensor:
    """What `tensor` was before any casts between the two types of indices."""
    while tensor.node.op == "Cast":
        (source,) = tensor.node.inputs
        if not {source.dtype.name, tensor.dtype.name} <= {"int32", "int64"}:
            break
        tensor = source
    return tensor


def is_reduction(node: Node, kind: str) -> bool:
    return node.op == "Reduce" and node.attrs["kind"] == kind


RESHAPES = ("ExpandDims", "Reshape", "Squeeze")  # they keep the order of the elements


def holds_only(tensor: Tensor, number: float) -> bool:
    if tensor.node.op == "Fill":
        tensor = tensor.node.inputs[1]
    return tensor.is_constant and bool((tensor.value == number).all())


def true_count(mask: Tensor) -> Dim:
    """How many of its elements are not zero."""
    if mask.shape is not None and holds_only(mask, 1):
        return dims.product(mask.shape)
    return dims.measured(dims.Measure.COUNT, mask)
