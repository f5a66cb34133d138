"""What is known of tensor lists, and of tensor arrays, whose flow stands for their items."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from engine.dtypes import VARIANT
from engine.graph import dims
from engine.graph.dims import Dim, Shape
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.registry import (
    Unknown,
    content_rule,
    rank,
    shape,
    shape_rule,
    sizes,
)
from engine.ops.list_values import TensorList

# None for a size, or for the whole, where it is unknown or may differ from item to item.
Pattern: TypeAlias = tuple[Dim | None, ...] | None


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


def _alike(left: Pattern, right: Pattern) -> Pattern:
    if left is None or right is None or len(left) != len(right):
        return None
    return tuple(a if a == b else None for a, b in zip(left, right, strict=True))


def _combined(*patterns: Pattern) -> Pattern:
    """All that some descriptions of one shape say. The first to give a size is preferred."""
    known = [pattern for pattern in patterns if pattern is not None]
    if not known:
        return None
    columns = ([size for size in c if size is not None] for c in zip(*known, strict=True))
    return tuple(dims.same(*column) if column else None for column in columns)


def _shape(pattern: Pattern) -> Shape:
    if pattern is None:
        raise Unknown
    return tuple(dims.unknown() if size is None else size for size in pattern)


def stated(element_shape: Tensor) -> Pattern:
    """An op's `element_shape` input. Raises Unknown unless it is clear which sizes it gives."""
    given = sizes(element_shape)
    if given == (-1,) and not rank(element_shape):
        return None
    if rank(element_shape) != 1 or dims.may_be_negative(*(size for size in given if size != -1)):
        raise Unknown
    return tuple(None if size == -1 else size for size in given)


def _new_list(element_shape: Tensor, length: Dim | None) -> Facts:
    try:
        return Facts(length, stated(element_shape), is_blank=True)
    except Unknown:
        return Facts(length)


def _count(tensor: Tensor) -> Dim | None:
    return dims.as_size(sizes(tensor)[0]) if tensor.shape == () else None


def _known(tensor: Tensor) -> Facts:
    return facts_of(tensor) or Facts()


def _item_of(tensor: Tensor) -> Pattern:
    return tensor.shape[1:] if tensor.shape else None


def list_rule(*ops: str) -> Callable[[Callable[[Node], Facts]], Any]:
    """Register the facts of the list that is an op's last output."""

    def register(rule: Callable[[Node], Facts]) -> Any:
        def attach(node: Node) -> None:
            node.outputs[-1].shape = list_shape(rule(node))

        return shape_rule(*ops)(attach)

    return register


@list_rule("EmptyTensorList", "TensorListReserve")
def blank_list(node: Node) -> Facts:
    return _new_list(node.inputs[0], 0 if node.op == "EmptyTensorList" else _count(node.inputs[1]))


@list_rule("TensorListFromTensor")
def from_tensor(node: Node) -> Facts:
    tensor, element_shape = node.inputs
    length = tensor.shape[0] if tensor.shape else None
    return _new_list(element_shape, length).writing(_item_of(tensor))


@list_rule("TensorListScatter", "TensorListScatterV2")
def scatter(node: Node) -> Facts:
    return _new_list(node.inputs[2], None).writing(_item_of(node.inputs[0]))


@list_rule("TensorListScatterIntoExistingList")
def scatter_into(node: Node) -> Facts:
    return _known(node.inputs[0]).writing(_item_of(node.inputs[1]))._replace(length=None)


@list_rule("TensorListSetItem", "TensorListPushBack")
def set_item(node: Node) -> Facts:
    facts = _known(node.inputs[0]).writing(node.inputs[-1].shape)
    grows = node.attrs.get("resize_if_index_out_of_bounds", True)
    return facts._replace(length=None) if grows else facts


@list_rule("TensorListResize")
def resize(node: Node) -> Facts:
    return _known(node.inputs[0])._replace(length=_count(node.inputs[1]))


@list_rule("TensorArrayV3")
def new_array(node: Node) -> Facts:
    if not node.attrs.get("_follows_flow"):
        raise Unknown
    length = None if node.attrs["dynamic_size"] else _count(node.inputs[0])
    return Facts(length, node.attrs["element_shape"], is_blank=True)


@list_rule("TensorArrayWriteV3", "TensorArrayScatterV3")
def write_array(node: Node) -> Facts:
    value, flow = node.inputs[2:]
    if (facts := facts_of(flow)) is None:
        raise Unknown
    return facts.writing(value.shape if node.op == "TensorArrayWriteV3" else _item_of(value))


def _one_item(facts: Facts, element_shape: Tensor) -> Shape:
    """The op's `element_shape` applies only to an item that was never set."""
    given = stated(element_shape)
    if facts.is_blank:
        return _shape(_combined(facts.declared, given))
    either = _alike(facts.written, _combined(given, facts.written))
    return _shape(_combined(facts.declared, either))


@shape_rule("TensorListGetItem")
def get_item(node: Node) -> Shape:
    return _one_item(_known(node.inputs[0]), node.inputs[2])


@shape_rule("TensorListPopBack")
def pop_back(node: Node) -> list[Shape | None]:
    facts = _known(node.inputs[0])
    node.outputs[0].shape = list_shape(facts._replace(length=None))
    return [None, _one_item(facts, node.inputs[1])]


@shape_rule("TensorArrayReadV3")
def read_array(node: Node) -> Shape:
    facts = _known(node.inputs[2])
    return _shape(_combined(facts.declared, facts.written))


def _stacked(length: Dim | None, facts: Facts, given: Pattern) -> Shape:
    item = _combined(facts.declared, given, facts.written)
    return _shape(None if item is None else (length, *item))


@shape_rule("TensorListStack")
def stack(node: Node) -> Shape:
    facts, count = _known(node.inputs[0]), node.attrs["num_elements"]
    return _stacked(facts.length if count == -1 else count, facts, stated(node.inputs[1]))


@shape_rule("_Restack")
def restack(node: Node) -> Shape:
    length, *item = shape(node.inputs[0])
    return (length if node.attrs["length"] is None else node.attrs["length"], *item)


@shape_rule("TensorListGather")
def gather(node: Node) -> Shape:
    source, indices, element_shape = node.inputs
    return _stacked(dims.product(shape(indices)), _known(source), stated(element_shape))


@shape_rule("TensorArrayGatherV3")
def gather_array(node: Node) -> Shape:
    _, indices, flow = node.inputs
    length = indices.shape[0] if indices.shape else None
    return _stacked(length, _known(flow), node.attrs["element_shape"])


@shape_rule("TensorListConcat", "TensorListConcatV2", "TensorArrayConcatV3")
def concat(node: Node) -> list[Shape | None]:
    facts = _known(node.inputs[node.op == "TensorArrayConcatV3"])
    if node.op == "TensorListConcatV2":
        given = stated(node.inputs[1])
    elif (rest := node.attrs.get("element_shape_except0")) is not None:
        given = (None, *rest)
    else:
        given = node.attrs.get("element_shape")
    rest = _combined(*(p and p[1:] for p in (facts.declared, given, facts.written)))
    return [_shape(None if rest is None else (None, *rest)), _shape((facts.length,))]


@shape_rule("TensorListLength", "TensorArraySizeV3", "OptionalHasValue", "ToBool")
def scalar(_node: Node) -> Shape:
    return ()


@content_rule("TensorListLength", "TensorArraySizeV3")
def length_of(node: Node) -> Dim:
    if (length := _known(node.inputs[-1]).length) is None:
        raise Unknown
    return length


@shape_rule("OptionalGetValue")
def optional_value(node: Node) -> list[Shape | None]:
    return list(map(dims.from_declared, node.attrs["output_shapes"]))
