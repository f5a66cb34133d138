"""Shapes of string ops and table lookups."""

from engine.graph import dims
from engine.graph.dims import Measure, Shape
from engine.graph.ir import Node
from engine.graph.shapes.ragged import row_count
from engine.graph.shapes.registry import (
    Unknown,
    content_rule,
    shape,
    shape_of_rank,
    shape_rule,
)
from engine.ops.table_types import Table

SPLITS = ("StringSplit", "StringSplitV2")
LOOKUPS = ("LookupTableFind", "LookupTableFindV2")
UNICODE_DECODERS = ("UnicodeDecode", "UnicodeDecodeWithOffsets")


@shape_rule("EncodeJpeg", "EncodeWav", "ReadFile", "SerializeTensor", "StringFormat")
def one_string(_node: Node) -> Shape:
    return ()


@shape_rule(*SPLITS)
def split(_node: Node) -> list[Shape | None]:
    count = dims.measured(Measure.COUNT)
    return [(count, 2), (count,), (2,)]


@content_rule(*SPLITS)
def split_shape(node: Node) -> list[Shape | None]:
    return [None, None, (*shape_of_rank(node.inputs[0], 1), dims.measured(Measure.WIDTH))]


@shape_rule("StringNGrams")
def ngrams(node: Node) -> list[Shape | None]:
    return [(dims.measured(Measure.COUNT),), shape_of_rank(node.inputs[1], 1)]


@shape_rule(*UNICODE_DECODERS)
def unicode_decode(node: Node) -> list[Shape | None]:
    texts, points = node.inputs[0].shape, (dims.measured(Measure.COUNT),)
    splits = dims.unknown() if texts is None else dims.add(dims.product(texts), 1)
    return [(splits,), points, points]


@shape_rule("UnicodeEncode")
def unicode_encode(node: Node) -> Shape:
    return (row_count(node.inputs[1]),)


@shape_rule("Fingerprint")
def fingerprint(node: Node) -> Shape:
    return shape(node.inputs[0])[0], 8


def table_of(node: Node) -> Table:
    table = node.inputs[0].value
    if not isinstance(table, Table):
        raise Unknown
    return table


@shape_rule(*LOOKUPS)
def lookup(node: Node) -> Shape:
    table, keys = table_of(node), shape(node.inputs[1])
    return (*keys[: len(keys) - len(table.key_shape)], *table.value_shape)
