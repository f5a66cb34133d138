"""Ops that cut text at patterns, at spaces, where the script changes, or into bytes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import Splits, State, extent
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import shape, shape_of_rank
from engine.ir.graph import Node
from engine.limits import check_allocation, check_deadline
from engine.ops.registry import op
from engine.ops.row_lengths import row_splits
from engine.ops.rules.offsets import outermost_groups
from engine.ops.text.regex import compiled
from engine.ops.text.tensors import quoted, split_lengths, string_scalar, total_length
from engine.ops.tokenisers.characters import (
    CHARACTER,
    WHITESPACE,
    are_in,
    bitmap,
    code_point,
    is_in,
    scripts_of,
)
from engine.ops.tokenisers.ragged import checked, gathered, rows_from, texts_of, tokenising

Token = tuple[bytes, int, int]  # with its start and end


def _split_at_matches(text: bytes, delimiter: Any, kept: Any) -> Iterator[Token]:
    """The delimiter is the pattern's first group. Each search sees the rest as a whole text."""
    text, position = text.partition(b"\0")[0], 0  # TensorFlow reads it as a C string
    while delimiter.groups and (match := delimiter.search(memoryview(text)[position:])):
        start, end = (position + offset for offset in match.span(1))
        if not match.end() or start < position:
            raise InvalidInput(
                f"The delimiter {quoted(delimiter.pattern)} matches nothing at byte {position}, "
                "so the split would never end."
            )
        if start > position:
            yield text[position:start], position, start
        if kept.pattern and kept.fullmatch(text[start:end]):
            yield text[start:end], start, end
        position += match.end()
        check_deadline()
    if position < len(text):
        yield text[position:], position, len(text)


@op("RegexSplitWithOffsets", like=tokenising("tokens", "tokens", "tokens", "splits"))
def regex_split(strings: Array, delimiter: Array, kept: Array) -> tuple[Any, ...]:
    patterns = [compiled(string_scalar(pattern, "A pattern")) for pattern in (delimiter, kept)]
    columns, splits = gathered((_split_at_matches(t, *patterns) for t in texts_of(strings)), 3)
    return *columns, splits


def split_at_spaces(text: bytes, spaces: bytes) -> Iterator[Token]:
    """`spaces` is a bitmap. As in TensorFlow, a token keeps all but the last byte of its space."""
    start = None
    for found in checked(CHARACTER.finditer(text)):
        if not is_in(spaces, code_point(found[0])):
            start = found.start() if start is None else start
        elif start is not None:
            yield text[start : found.end() - 1], start, found.end() - 1
            start = None
    if start is not None:
        yield text[start:], start, len(text)


@op(
    "TFText>WhitespaceTokenizeWithOffsetsV2",
    like=tokenising("tokens", "splits", "tokens", "tokens"),
)
def whitespace_tokenize(strings: Array, config: Array) -> tuple[Any, ...]:
    spaces = string_scalar(config, "The configuration")
    rows = (split_at_spaces(text, spaces) for text in texts_of(strings, 1))
    (tokens, starts, ends), splits = gathered(rows, 3)
    return tokens, splits, starts, ends


def _runs_shape(node: Node) -> list[Shape | None]:
    points, tokens = dims.measured(Measure.COUNT), dims.measured(Measure.COUNT)
    return [(points,), (dims.add(tokens, 1),), (tokens,), (tokens,), node.inputs[1].shape]


def _runs_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    groups = outermost_groups(states[1:], node.inputs[0], states[0])
    (points,), (tokens,) = shape(node.outputs[0]), shape(node.outputs[2])
    offsets = [laid_out(tokens, analysis)] * 2
    return [laid_out(points, analysis), Splits(tokens, points), *offsets, Splits(groups, tokens)]


def _runs(points: Array, splits: Array, kinds: Array, is_kept: Array) -> tuple[Array, ...]:
    """A token is the code points that are kept of a run of one kind."""
    rows = np.arange(splits.size - 1).repeat(split_lengths(splits, len(points)))
    runs = np.append(0, (kinds[1:] != kinds[:-1]) | (rows[1:] != rows[:-1])).cumsum()
    (places,) = is_kept.nonzero()
    inner = np.append(np.diff(runs[places], prepend=-1).nonzero()[0], len(places))
    first, last = places[inner[:-1]], places[inner[1:] - 1]
    origins = splits[rows[first]]
    return points[places], inner, first - origins, last + 1 - origins, first.searchsorted(splits)


@op("WhitespaceTokenizeWithOffsets", shape=_runs_shape, rows=[_runs_rows])
def whitespace_tokenize_points(points: Array, splits: Array) -> tuple[Array, ...]:
    is_space = are_in(bitmap(WHITESPACE), points := points.ravel())
    return _runs(points, splits, is_space, ~is_space)


@op("UnicodeScriptTokenizeWithOffsets", shape=_runs_shape, rows=[_runs_rows])
def script_tokenize(points: Array, splits: Array, *, keep_whitespace: bool) -> tuple[Array, ...]:
    is_space = are_in(bitmap(WHITESPACE), points := points.ravel())
    kinds = 2 * scripts_of(points) + (is_space & keep_whitespace)
    return _runs(points, splits, kinds, ~is_space | keep_whitespace)


@op("TFText>ByteSplitWithOffsets", like=tokenising("tokens", "splits", "tokens", "tokens"))
def byte_split(strings: Array) -> tuple[Array, ...]:
    check_allocation([total_length(strings)], np.int64)
    texts = list(texts_of(strings, 1))
    lengths = np.fromiter(map(len, texts), np.int64)
    splits = row_splits(lengths)
    starts = np.arange(splits[-1]) - splits[:-1].repeat(lengths)
    return np.frombuffer(b"".join(texts), np.uint8), splits, starts, starts + 1


def _by_offsets_shape(node: Node) -> list[Shape | None]:
    return [shape_of_rank(node.inputs[1], 1), shape_of_rank(node.inputs[3], 1)]


def _by_offsets_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    texts, starts, ends, splits = states
    require(starts == ends)
    require(outermost_groups([splits], node.inputs[1], starts) == extent(node.inputs[0], texts))
    return [starts, splits]


@op("TFText>ByteSplitByOffsets", shape=_by_offsets_shape, rows=[_by_offsets_rows])
def split_by_offsets(
    strings: Array, starts: Array, ends: Array, splits: Array
) -> tuple[Any, Array]:
    check_allocation([(ends.astype(np.int64) - starts).clip(0).sum()], np.uint8)
    rows = zip(
        texts_of(strings, 1), rows_from(starts, splits), rows_from(ends, splits), strict=True
    )
    parts = []
    for text, *bounds in rows:
        for start, end in zip(*bounds, strict=True):
            if not 0 <= start <= end <= len(text):
                raise InvalidInput(f"Bytes {start} to {end} are not in a text of {len(text)}.")
            parts.append(text[start:end])
    return parts, splits
