"""The shapes and rows of what the parsers of tf.Example give."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import Splits, State, extent, rows_of
from engine.dtypes import STRING
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import rank, shape, shape_of_rank
from engine.ir.graph import Node
from engine.ops.rules.padding import densified
from engine.ops.rules.sparse import sparse_states
from engine.ops.rules.views import positions, row_count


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


def _record_sizes(node: Node) -> Shape:
    if "Single" in node.op:
        return ()
    return shape(node.inputs[0]) if node.op.endswith("V2") else shape_of_rank(node.inputs[0], 1)


def _unless_given(size: int | None) -> dims.Dim:
    return dims.measured(Measure.WIDTH) if size is None else size


def parse_examples_shape(node: Node) -> list[Shape | None]:
    records = _record_sizes(node)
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


def sparse_shapes_value(node: Node) -> list[Shape | None]:
    found: list[Shape | None] = [None] * len(node.outputs)
    for features in features_of(node):
        for *_, dense_shape in features.sparse():
            widths = [dims.measured(Measure.WIDTH) for _ in range(features.has_steps + 1)]
            found[dense_shape] = (*_record_sizes(node), *widths)
    return found


def parse_examples_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    outputs, rows = node.outputs, rows_of(states)
    require(rank(node.inputs[0]) == 1 and 0 in shape(node.inputs[1]))  # no names for the records
    require(extent(node.inputs[0], rows) == shape(node.inputs[0])[0] and "Single" not in node.op)
    found: list[State] = [rows] * len(outputs)
    for features in features_of(node):
        for parts in features.sparse():
            made = sparse_states([outputs[at] for at in parts], analysis)
            for at, state in zip(parts, made, strict=True):
                found[at] = state
        defaults = positions(node, "inputs").get(f"{features.prefix}dense_defaults")
        for number, (at,) in enumerate(features.each("dense_values")):
            blank = np.array(b"" if outputs[at].dtype == STRING else 0, outputs[at].dtype)
            padding = node.inputs[defaults[number]].value if defaults else blank
            found[at] = densified(outputs[at], padding, analysis)
        for *nested, values in features.ragged():
            counts = [*(row_count(outputs[at]) for at in nested), shape(outputs[values])[0]]
            for level, at in enumerate(nested):
                found[at] = Splits(*counts[level : level + 2])
            found[values] = laid_out(counts[-1], analysis)
    return found
