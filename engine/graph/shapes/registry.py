"""The tables of shape and content rules, and what rules have in common."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.graph import dims
from engine.graph.dims import Dim, Shape
from engine.graph.ir import Node, Tensor
from engine.savedmodel.op_defs import op_def

# One shape, or a list with one for each output.
ShapeRule = Callable[[Node], Shape | list[Shape | None] | None]
# The elements of a small integer or boolean output, as Dims: one array, or a list with an
# array or None for each output.
ContentRule = Callable[[Node], Any]
_Rule = TypeVar("_Rule", bound=Callable[..., Any])

MAX_CONTENT = 32
_SHAPE_RULES: dict[str, ShapeRule] = {}
_CONTENT_RULES: dict[str, ContentRule] = {}


class Unknown(Exception):
    """A fact that is needed is not known before the call."""


# Besides Unknown: operands that the op itself will reject, which is the kernel's to report.
GIVING_UP = (Unknown, InvalidInput, IndexError, ValueError, TypeError, ZeroDivisionError)


def registrar(table: dict[str, Any]) -> Callable[..., Callable[[_Rule], _Rule]]:
    """Make a decorator that files a rule in `table` under some ops' names."""

    def decorator(*ops: str) -> Callable[[_Rule], _Rule]:
        def register(rule: _Rule) -> _Rule:
            if clash := table.keys() & set(ops):
                raise ValueError(f"{sorted(clash)} have two rules")
            table.update(dict.fromkeys(ops, rule))
            return rule

        return register

    return decorator


shape_rule = registrar(_SHAPE_RULES)
content_rule = registrar(_CONTENT_RULES)


def infer(node: Node) -> None:
    if shapes_of := _SHAPE_RULES.get(node.op):
        with suppress(*GIVING_UP):
            found = shapes_of(node)
            listed = found if isinstance(found, list) else [found]
            for tensor, shape in zip(node.outputs, listed, strict=False):
                if shape is not None and not any(type(d) is int and d < 0 for d in shape):
                    tensor.shape = tuple(d if type(d) is int else dims.as_size(d) for d in shape)
    if (contents_of := _CONTENT_RULES.get(node.op)) and any(map(_holds_sizes, node.outputs)):
        with suppress(*GIVING_UP, OverflowError):
            made = contents_of(node)
            for tensor, items in zip(
                node.outputs, made if isinstance(made, list) else [made], strict=True
            ):
                if items is not None and _holds_sizes(tensor):
                    tensor.content = np.array(items, object).reshape(static_shape(tensor))


def _holds_sizes(tensor: Tensor) -> bool:
    if tensor.shape is None or tensor.dtype not in (np.int32, np.int64, np.bool_):
        return False
    count = dims.product(tensor.shape)
    return isinstance(count, int) and count <= MAX_CONTENT


def shape(tensor: Tensor) -> Shape:
    if tensor.shape is None:
        raise Unknown
    return tensor.shape


def shape_of_rank(tensor: Tensor, required: int) -> Shape:
    """For ops that fail on any other rank."""
    if tensor.shape is not None and len(tensor.shape) != required:
        raise Unknown
    return dims.unknowns(required) if tensor.shape is None else tensor.shape


def replaced(original: Shape, axis: int, *new: Dim) -> Shape:
    axis = axis_index(axis, len(original))
    return (*original[:axis], *new, *original[axis + 1 :])


def rank(tensor: Tensor) -> int:
    return len(shape(tensor))


def require(condition: object) -> None:
    if not condition:
        raise Unknown


def known(dim: Dim) -> int:
    if not isinstance(dim, int):
        raise Unknown
    return dim


def static_shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(known, shape(tensor)))


def constant(tensor: Tensor) -> Array:
    if tensor.value is None:
        raise Unknown
    return tensor.value


def integers(tensor: Tensor) -> list[int]:
    return constant(tensor).ravel().tolist()


def integer(tensor: Tensor) -> int:
    (only,) = integers(tensor)
    return only


def axis_index(axis: int, rank: int) -> int:
    return range(rank)[axis]


def content(tensor: Tensor) -> Array:
    """A small integer tensor's elements as Dims. Those not known become new symbols."""
    if tensor.content is None:
        if not _holds_sizes(tensor):
            raise Unknown
        if tensor.value is not None:
            return tensor.value.astype(np.int64).astype(object)
        layout = static_shape(tensor)
        items = [dims.unknown(signed=True) for _ in np.ndindex(layout)]
        tensor.content = np.array(items, object).reshape(layout)
    return tensor.content


def sizes(tensor: Tensor) -> Shape:
    return tuple(content(tensor).ravel().tolist())


def positions(node: Node, side: str) -> dict[str, range]:
    """Where each of an op's "inputs" or "outputs" lies in the node's flat list, by its name."""
    found, start = {}, 0
    for argument in getattr(op_def(node.op), side):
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
