"""What tokenisers share: ragged rows in and out, and the rules for those."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, Lengths, Splits, State, extent, rows_of
from engine.dtypes import STRING, Array
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import shape
from engine.ir.graph import Node
from engine.limits import check_allocation, check_deadline
from engine.ops.operands import check_rank
from engine.ops.registry import Rules
from engine.ops.rules.offsets import outermost_groups
from engine.ops.rules.views import row_count
from engine.ops.text.tensors import check_text_size, items, split_lengths, total_length

T = TypeVar("T")
_CHECKED_EVERY = 4096
_OBJECT_BYTES = 32  # what Python takes for a number or a short string


def checked(steps: Iterable[T]) -> Iterator[T]:
    """For a loop whose length a request chooses."""
    for count, step in enumerate(steps):
        if not count % _CHECKED_EVERY:
            check_deadline()
        yield step


def texts_of(strings: Array, rank: int | None = None) -> Iterator[bytes]:
    if rank is not None:
        check_rank(strings, rank, "The texts")
    check_text_size(total_length(strings))
    for text in items(strings):
        check_deadline()
        yield text


def rows_from(values: Array, splits: Array) -> Iterator[list[Any]]:
    check_rank(values, 1, "A ragged tensor's values")
    split_lengths(splits, len(values))
    listed = values.tolist()
    return (listed[start:end] for start, end in checked(pairwise(splits.tolist())))


def gathered(rows: Iterable[Iterable[Sequence[Any]]], width: int) -> tuple[list[Any], Array]:
    """The columns of the tokens of all rows, and the row splits. A token has `width` fields."""
    fields: list[Any] = []
    splits = [0]
    for row in rows:
        for token in row:
            fields += token
            if not len(fields) // width % _CHECKED_EVERY:
                check_deadline()
                check_allocation([len(fields), _OBJECT_BYTES], np.uint8)
        splits.append(len(fields) // width)
    return [fields[column::width] for column in range(width)], np.array(splits, np.int64)


def joined(rows: Iterable[Iterable[bytes]]) -> Array:
    """One string for each row of parts. A few ids can stand for much text."""
    texts, size = [], 0
    for row in rows:
        parts = list(row)
        check_text_size(size := size + sum(map(len, parts)))
        texts.append(b"".join(parts))
    return np.array(texts, STRING)


def tokenising(*layout: str, position: int = 0) -> Rules:
    """For an op that cuts each string of one input into tokens. The other inputs are settings.

    `layout` says of each output whether it has "tokens", or is the "splits" or "lengths" of rows.
    """

    def shapes(node: Node) -> list[Shape | None]:
        texts = node.inputs[position].shape
        groups = dims.unknown() if texts is None else dims.product(texts)
        count = dims.measured(Measure.COUNT)
        sizes = {"tokens": count, "splits": dims.add(groups, 1), "lengths": groups}
        return [(sizes[kind],) for kind in layout]

    def rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
        texts, count = node.inputs[position], only(shape(node.outputs[layout.index("tokens")]))
        groups = dims.product([extent(texts, rows_of(states, position)), *shape(texts)[1:]])
        made = {
            "tokens": laid_out(count, analysis),
            "splits": Splits(groups, count),
            "lengths": Lengths(laid_out(groups, analysis), count),
        }
        return [made[kind] for kind in layout]

    return Rules(shapes, [rows])


def detokenising(position: int = 0) -> Rules:
    """For an op that makes one string of each row. The row splits follow the values' input."""

    def shapes(node: Node) -> Shape:
        return (row_count(node.inputs[position + 1]),)

    def rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
        values, splits, *others = states[position:] + states[:position]
        require(set(others) <= {SHARED})
        return laid_out(outermost_groups([splits], node.inputs[position], values), analysis)

    return Rules(shapes, [rows])
