"""What is known of tensor lists, and of tensor arrays, whose flow stands for their items."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from engine.dtypes import VARIANT
from engine.ir import dims
from engine.ir.decline import Decline, in_step
from engine.ir.dims import Dim, Shape
from engine.ir.facts import rank, shape, shape_of_least_rank, sizes
from engine.ir.graph import Node, Tensor
from engine.ir.op import ShapeRule
from engine.ops.lists.values import TensorList

# None for a size, or for the whole, where it is unknown or may differ from item to item.
Pattern: TypeAlias = tuple[Dim | None, ...] | None


def _alike(left: Pattern, right: Pattern) -> Pattern:
    if left is None or right is None or len(left) != len(right):
        return None
    return tuple(a if a == b else None for a, b in zip(left, right, strict=True))


class Facts(NamedTuple):
    length: Dim | None = None
    declared: Pattern = None  # no item can be written that does not fit it
    written: Pattern = None  # what the items that were written have in common
    is_blank: bool = False  # none was

    def writing(self, item: Pattern) -> Facts:
        written = item if self.is_blank else _alike(self.written, item)
        return self._replace(written=written, is_blank=False)

    def joined(self, other: Facts) -> Facts:
        """What holds of both."""
        both = self if other.is_blank else self.writing(other.written)
        length = self.length if self.length == other.length else None
        if self.declared != other.declared:  # then a size that one leaves open may be the other's
            return Facts(length, _alike(self.declared, other.declared))
        return both._replace(length=length)

    def keeping(self, holds: Callable[[Dim], bool]) -> Facts:
        def kept(size: Dim | None) -> Dim | None:
            return size if size is not None and holds(size) else None

        declared, written = (p and tuple(map(kept, p)) for p in (self.declared, self.written))
        return Facts(kept(self.length), declared, written, self.is_blank)


class ListShape(tuple[Dim, ...]):
    """The shape of a list, which is a scalar, with the facts about its items attached."""

    facts: Facts


def list_shape(facts: Facts) -> Shape:
    made = ListShape()
    made.facts = facts
    return made


def facts_of(tensor: Tensor) -> Facts | None:
    if isinstance(tensor.shape, ListShape):
        return tensor.shape.facts
    if tensor.dtype != VARIANT or not tensor.is_constant or tensor.value.ndim:
        return None
    if not isinstance(held := tensor.value.item(), TensorList):
        return None
    facts = Facts(held.length, held.element_shape, is_blank=True)
    for written in {item.shape for item in held.items() if item is not None}:
        facts = facts.writing(written)
    return facts


def _combined(*patterns: Pattern) -> Pattern:
    """All that some descriptions of one shape say. The first to give a size is preferred."""
    known = [pattern for pattern in patterns if pattern is not None]
    if not known:
        return None
    columns = ([size for size in c if size is not None] for c in in_step(*known))
    return tuple(dims.same(*column) if column else None for column in columns)


def _shape(pattern: Pattern) -> Shape:
    if pattern is None:
        raise Decline
    return tuple(dims.unknown() if size is None else size for size in pattern)


def stated(element_shape: Tensor) -> Pattern:
    """An op's `element_shape` input. Declines unless it is clear which sizes it gives."""
    given = sizes(element_shape)
    if given == (-1,) and not rank(element_shape):
        return None
    if rank(element_shape) != 1 or dims.may_be_negative(*(size for size in given if size != -1)):
        raise Decline
    return tuple(None if size == -1 else size for size in given)


def _new_list(element_shape: Tensor, length: Dim | None) -> Facts:
    try:
        return Facts(length, stated(element_shape), is_blank=True)
    except Decline:
        return Facts(length)


def _count(tensor: Tensor) -> Dim | None:
    return dims.as_size(sizes(tensor)[0]) if tensor.shape == () else None


def _known(tensor: Tensor) -> Facts:
    return facts_of(tensor) or Facts()


def _item_of(tensor: Tensor) -> Pattern:
    return tensor.shape[1:] if tensor.shape else None


def _of_last_output(facts_for: Callable[[Node], Facts]) -> ShapeRule:
    def rule(node: Node) -> None:
        node.outputs[-1].shape = list_shape(facts_for(node))

    return rule


@_of_last_output
def blank_list_shape(node: Node) -> Facts:
    return _new_list(node.inputs[0], 0 if node.op == "EmptyTensorList" else _count(node.inputs[1]))


@_of_last_output
def list_from_tensor_shape(node: Node) -> Facts:
    tensor, element_shape = node.inputs
    length = tensor.shape[0] if tensor.shape else None
    return _new_list(element_shape, length).writing(_item_of(tensor))


@_of_last_output
def list_scatter_shape(node: Node) -> Facts:
    return _new_list(node.inputs[2], None).writing(_item_of(node.inputs[0]))


@_of_last_output
def list_scatter_into_shape(node: Node) -> Facts:
    return _known(node.inputs[0]).writing(_item_of(node.inputs[1]))._replace(length=None)


@_of_last_output
def list_set_item_shape(node: Node) -> Facts:
    facts = _known(node.inputs[0]).writing(node.inputs[-1].shape)
    grows = node.attrs.get("resize_if_index_out_of_bounds", True)
    return facts._replace(length=None) if grows else facts


@_of_last_output
def list_resize_shape(node: Node) -> Facts:
    return _known(node.inputs[0])._replace(length=_count(node.inputs[1]))


@_of_last_output
def new_array_shape(node: Node) -> Facts:
    if not node.attrs.get("_follows_flow"):
        raise Decline
    length = None if node.attrs["dynamic_size"] else _count(node.inputs[0])
    return Facts(length, node.attrs["element_shape"], is_blank=True)


@_of_last_output
def write_array_shape(node: Node) -> Facts:
    value, flow = node.inputs[2:]
    if (facts := facts_of(flow)) is None:
        raise Decline
    return facts.writing(value.shape if node.op == "TensorArrayWriteV3" else _item_of(value))


def _one_item(facts: Facts, element_shape: Tensor) -> Shape:
    """The op's `element_shape` applies only to an item that was never set."""
    given = stated(element_shape)
    if facts.is_blank:
        return _shape(_combined(facts.declared, given))
    either = _alike(facts.written, _combined(given, facts.written))
    return _shape(_combined(facts.declared, either))


def list_get_item_shape(node: Node) -> Shape:
    return _one_item(_known(node.inputs[0]), node.inputs[2])


def list_pop_back_shape(node: Node) -> list[Shape | None]:
    facts = _known(node.inputs[0])
    node.outputs[0].shape = list_shape(facts._replace(length=None))
    return [None, _one_item(facts, node.inputs[1])]


def read_array_shape(node: Node) -> Shape:
    facts = _known(node.inputs[2])
    return _shape(_combined(facts.declared, facts.written))


def _stacked(length: Dim | None, facts: Facts, given: Pattern) -> Shape:
    item = _combined(facts.declared, given, facts.written)
    return _shape(None if item is None else (length, *item))


def list_stack_shape(node: Node) -> Shape:
    facts, count = _known(node.inputs[0]), node.attrs["num_elements"]
    return _stacked(facts.length if count == -1 else count, facts, stated(node.inputs[1]))


def list_restack_shape(node: Node) -> Shape:
    length, *item = shape_of_least_rank(node.inputs[0], 1)
    return (length if node.attrs["length"] is None else node.attrs["length"], *item)


def list_gather_shape(node: Node) -> Shape:
    source, indices, element_shape = node.inputs
    return _stacked(dims.product(shape(indices)), _known(source), stated(element_shape))


def gather_array_shape(node: Node) -> Shape:
    _, indices, flow = node.inputs
    length = indices.shape[0] if indices.shape else None
    return _stacked(length, _known(flow), node.attrs["element_shape"])


def list_concat_shape(node: Node) -> list[Shape | None]:
    facts = _known(node.inputs[node.op == "TensorArrayConcatV3"])
    if node.op == "TensorListConcatV2":
        given = stated(node.inputs[1])
    elif (rest := node.attrs.get("element_shape_except0")) is not None:
        given = (None, *rest)
    else:
        given = node.attrs.get("element_shape")
    rest = _combined(*(p and p[1:] for p in (facts.declared, given, facts.written)))
    return [_shape(None if rest is None else (None, *rest)), _shape((facts.length,))]


def length_value(node: Node) -> Dim:
    if (length := _known(node.inputs[-1]).length) is None:
        raise Decline
    return length
