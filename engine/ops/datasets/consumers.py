"""Ops that take elements out of a dataset.

Each has an effect, so that no pipeline is run at the load, where there is no deadline.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import FailedPrecondition, InvalidInput, OutOfRange
from engine.ir import dims
from engine.ir.dims import Shape
from engine.ir.graph import Node
from engine.ir.op import Effect, Runner
from engine.ops.datasets.dataset import Element, check_shapes, dataset_in, up_to
from engine.ops.lists.values import Partial
from engine.ops.lists.variants import optional_from_value, optional_none
from engine.ops.registry import op
from engine.ops.rules.shapes import scalar_shape
from engine.ops.state.table_types import Table
from engine.ops.state.tables import initialize

_Shapes = tuple[Partial, ...]
_EVERY = 2**63


def _declared_shape(node: Node) -> list[Shape | None]:
    pairs = zip(node.attrs["output_shapes"], node.dtypes, strict=True)
    return [None if dtype.names else dims.from_declared(shape) for shape, dtype in pairs]


@op("DatasetToSingleElement", effect=Effect.SCRATCH, shape=_declared_shape)
def single_element(dataset: Array, *, output_shapes: _Shapes) -> Element:
    elements = iter(dataset_in(dataset))
    if (element := next(elements, None)) is None:
        raise InvalidInput("The dataset is empty, but should have one element.")
    if next(elements, None) is not None:
        raise InvalidInput("The dataset has more than one element.")
    return check_shapes(element, output_shapes)


@op("ReduceDataset", effect=Effect.SCRATCH, shape=_declared_shape)
def reduce(
    dataset: Array, state: Sequence[Any], captured: list[Any], *, f: Runner, output_shapes: _Shapes
) -> Element:
    for element in dataset_in(dataset).checked():
        state = f(*state, *element, *captured)
    return check_shapes(state, output_shapes)


@op("DatasetCardinality", shape=scalar_shape)
def cardinality(dataset: Array) -> int:
    return dataset_in(dataset).cardinality


@op("InitializeTableFromDataset", effect=Effect.WRITES)
def initialize_table(table: Table, dataset: Array) -> None:
    pairs = up_to(_EVERY, iter(dataset_in(dataset)))
    if not pairs:
        raise InvalidInput(f"Table {table.name!r} cannot be initialised from an empty dataset.")
    initialize(table, *map(np.stack, zip(*pairs, strict=True)))


class _Iterator:
    def __init__(self) -> None:
        self.elements: Iterator[Element] | None = None


def _checked(handle: object) -> _Iterator:
    if not isinstance(handle, _Iterator):
        raise InvalidInput("The handle is not an iterator's.")
    return handle


def _next(handle: object, shapes: _Shapes) -> Element | None:
    if (elements := _checked(handle).elements) is None:
        raise FailedPrecondition(
            "The iterator was not initialised in this call, and none outlives a request."
        )
    element = next(elements, None)
    return None if element is None else check_shapes(element, shapes)


@op("AnonymousIterator", "AnonymousIteratorV3", "Iterator", "IteratorV2", effect=Effect.SCRATCH)
def new_iterator() -> _Iterator:
    return _Iterator()


@op("AnonymousIteratorV2", effect=Effect.SCRATCH)
def new_iterator_and_deleter() -> tuple[_Iterator, Array]:
    return _Iterator(), optional_none()


@op("MakeIterator", effect=Effect.SCRATCH)
def make_iterator(dataset: Array, handle: object) -> None:
    _checked(handle).elements = iter(dataset_in(dataset))


@op("DeleteIterator", effect=Effect.SCRATCH)
def delete_iterator(handle: object, _deleter: Array) -> None:
    _checked(handle).elements = None


@op("IteratorGetNext", "IteratorGetNextSync", effect=Effect.SCRATCH, shape=_declared_shape)
def get_next(handle: object, *, output_shapes: _Shapes) -> Element:
    if (element := _next(handle, output_shapes)) is None:
        raise OutOfRange("The iterator is at the end of its dataset.")
    return element


@op("IteratorGetNextAsOptional", effect=Effect.SCRATCH)
def get_next_as_optional(
    handle: object, *, output_types: tuple[DType, ...], output_shapes: _Shapes
) -> Array:
    if (element := _next(handle, output_shapes)) is None:
        return optional_none()
    return optional_from_value(list(element), Toutput_types=output_types)
