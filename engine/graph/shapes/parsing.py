"""Shapes of the ops that parse records."""

from collections.abc import Iterator
from dataclasses import dataclass

from engine.graph import dims
from engine.graph.dims import Measure, Shape
from engine.graph.ir import Node
from engine.graph.shapes.registry import (
    content_rule,
    integer,
    positions,
    shape,
    shape_of_rank,
    shape_rule,
)

EXAMPLE_PARSERS = (
    "ParseExample", "ParseExampleV2", "ParseSequenceExample", "ParseSequenceExampleV2",
    "ParseSingleExample", "ParseSingleSequenceExample",
)  # fmt: skip


@dataclass(frozen=True)
class Features:
    """The positions among a parser's outputs of its features, context or feature lists."""

    prefix: str
    outputs: dict[str, range]

    @property
    def has_steps(self) -> bool:
        return self.prefix == "feature_list_"

    def each(self, *parts: str) -> Iterator[tuple[int, ...]]:
        return zip(*(self.outputs.get(self.prefix + part, ()) for part in parts), strict=False)

    def sparse(self) -> Iterator[tuple[int, ...]]:
        return self.each("sparse_indices", "sparse_values", "sparse_shapes")

    def ragged(self) -> Iterator[tuple[int, ...]]:
        """The splits from the outermost, then the values."""
        splits = ["outer_splits", "inner_splits"] if self.has_steps else ["row_splits"]
        return self.each(*(f"ragged_{part}" for part in [*splits, "values"]))


def features_of(node: Node) -> list[Features]:
    prefixes = ("context_", "feature_list_") if "Sequence" in node.op else ("",)
    return [Features(prefix, positions(node, "outputs")) for prefix in prefixes]


def _records(node: Node) -> Shape:
    if "Single" in node.op:
        return ()
    return shape(node.inputs[0]) if node.op.endswith("V2") else shape_of_rank(node.inputs[0], 1)


@shape_rule(*EXAMPLE_PARSERS)
def parse_examples(node: Node) -> list[Shape | None]:
    records = _records(node)
    found: list[Shape | None] = [None] * len(node.outputs)
    for features in features_of(node):
        rank = len(records) + features.has_steps + 1
        for indices, values, dense_shape in features.sparse():
            count = dims.measured(Measure.COUNT)
            found[indices], found[values], found[dense_shape] = (count, rank), (count,), (rank,)
        declared = node.attrs[f"{features.prefix}dense_shapes"]
        for (values,), item in zip(features.each("dense_values"), declared, strict=True):
            item = (None,) * features.has_steps + tuple(item)
            found[values] = (*records, *map(_unless_given, item))
        for (lengths,) in features.each("dense_lengths"):
            found[lengths] = records
        for *nested_splits, values in features.ragged():
            rows = dims.product(records)
            for splits in nested_splits:
                found[splits] = (dims.add(rows, 1),) if records else dims.unknowns(1)
                rows = dims.measured(Measure.COUNT)
            found[values] = (rows,)
    return found


def _unless_given(size: int | None) -> dims.Dim:
    return dims.measured(Measure.WIDTH) if size is None else size


@content_rule(*EXAMPLE_PARSERS)
def sparse_shapes(node: Node) -> list[Shape | None]:
    found: list[Shape | None] = [None] * len(node.outputs)
    for features in features_of(node):
        for *_, dense_shape in features.sparse():
            widths = [dims.measured(Measure.WIDTH) for _ in range(features.has_steps + 1)]
            found[dense_shape] = (*_records(node), *widths)
    return found


@shape_rule("DecodeCSV")
def decode_csv(node: Node) -> list[Shape | None]:
    return [shape(node.inputs[0])] * len(node.outputs)


@shape_rule("DecodeRaw")
def decode_raw(node: Node) -> Shape:
    return (*shape(node.inputs[0]), dims.unknown())


@shape_rule("DecodePaddedRaw")
def decode_padded_raw(node: Node) -> Shape:
    return (*shape(node.inputs[0]), integer(node.inputs[1]) // node.dtypes[0].itemsize)
