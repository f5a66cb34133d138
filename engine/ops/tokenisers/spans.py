"""Between labelled spans and a BOISE tag for each token: begin, outside, inside, single, end."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, Splits, State
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.dims import Dim, Measure, Shape
from engine.ir.facts import shape, shape_of_rank
from engine.ir.graph import Node
from engine.ops.arguments import scalar
from engine.ops.registry import op
from engine.ops.rules.offsets import outermost_groups
from engine.ops.text.tensors import check_text_size
from engine.ops.tokenisers.ragged import gathered, rows_from

Span = tuple[int, int, bytes]


def _zipped(columns: tuple[Array, ...], splits: tuple[Array, ...]) -> list[list[Any]]:
    if not all(np.array_equal(each, splits[0]) for each in splits):
        raise InvalidInput("Starts, ends and labels must have the same row splits.")
    rows = zip(*(rows_from(column, splits[0]) for column in columns), strict=True)
    return [list(zip(*row, strict=True)) for row in rows]


def _tags(tokens: list[tuple[int, int]], spans: list[Span], is_strict: bool) -> Iterator[bytes]:
    spans.reverse()
    for start, end in tokens:
        tag = b"O"
        while spans and end > spans[-1][0]:
            first, last, label = spans[-1]
            if start >= last:
                pass
            elif start <= first and end <= last:
                if (start, end) == (first, last):
                    tag = b"S-" + spans.pop()[2]
                elif start == first or not is_strict:
                    tag = b"B-" + label
                break
            elif start < first:  # the token holds the whole span
                tag = b"B-" + label
            elif end < last:
                tag = b"I-" + label
                break
            elif is_strict and end != last:
                spans.pop()
                break
            else:
                tag = b"E-" + label
            spans.pop()
        yield tag


def _groups(node: Node, states: list[State], count: int) -> Dim:
    """The inputs start with `count` ragged tensors' values, and then their splits."""
    triples = zip(states[count : 2 * count], node.inputs, states, strict=False)
    return only({outermost_groups([splits], values, state) for splits, values, state in triples})


def _tags_shape(node: Node) -> Shape:
    return shape_of_rank(node.inputs[0], 1)


def _tags_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    _groups(node, states, 5)
    require(states[0] == states[1] and states[2] == states[3] == states[4] and states[-1] is SHARED)
    return states[0]


@op("TFText>OffsetsToBoiseTags", shape=_tags_shape, rows=[_tags_rows])
def offsets_to_tags(*inputs: Array) -> list[bytes]:
    tokens, spans = _zipped(inputs[:2], inputs[5:7]), _zipped(inputs[2:5], inputs[7:10])
    is_strict, tags, size = scalar(inputs[10], "use_strict_boundary_mode"), [], 0
    for row in zip(tokens, spans, strict=True):
        for tag in _tags(*row, is_strict):
            check_text_size(size := size + len(tag))
            tags.append(tag)
    return tags


def _spans(tokens: list[Span]) -> Iterator[Span]:
    begun: Span | None = None
    for start, end, tag in tokens:
        first, label = begun[0] if begun else start, tag[2:].partition(b"\0")[0]
        if tag.startswith((b"B-", b"I-")):
            begun = first, end, label
        elif tag.startswith((b"E-", b"S-")):
            yield first, end, label
            begun = None
        elif begun and tag.startswith(b"O"):
            yield begun
            begun = None
        elif begun:
            begun = first, end, begun[2]
    if begun:
        yield begun


def _spans_shape(node: Node) -> list[Shape | None]:
    return [*[(dims.measured(Measure.COUNT),)] * 3, shape_of_rank(node.inputs[3], 1)]


def _spans_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(len(set(states[:3])) == 1)
    count = only(shape(node.outputs[0]))
    return [*[laid_out(count, analysis)] * 3, Splits(_groups(node, states, 3), count)]


@op("TFText>BoiseTagsToOffsets", shape=_spans_shape, rows=[_spans_rows])
def tags_to_offsets(*inputs: Array) -> tuple[Any, ...]:
    columns, splits = gathered(map(_spans, _zipped(inputs[:3], inputs[3:])), 3)
    return *columns, splits
