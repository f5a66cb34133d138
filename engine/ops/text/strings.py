"""Ops that measure, cut, split and join strings."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, pairwise, repeat
from operator import not_

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, Splits, State, extent
from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import shape, shape_of_rank, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.operands import check_min_rank, check_rank, int_scalar, positive_axis
from engine.ops.registry import op
from engine.ops.row_lengths import row_indices, row_splits
from engine.ops.rules.kinds import BROADCASTING, REDUCTION, UNARY
from engine.ops.rules.offsets import outermost_groups
from engine.ops.rules.rows import broadcasting_rows, segments_rows
from engine.ops.rules.shapes import broadcast_shape, unsorted_segments_shape
from engine.ops.rules.sparse import sparse_states
from engine.ops.text.tensors import (
    as_bytes,
    check_text_size,
    each,
    items,
    quoted,
    shaped,
    split_lengths,
    string_scalar,
    total_length,
)

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)
_SINGLE_BYTES = [bytes([byte]) for byte in range(256)]


@op("StringLength", like=UNARY)
def string_length(strings: Array, *, unit: str) -> Array:
    if unit == "BYTE":
        return each(len, strings, np.int32)
    return each(lambda text: len(text.translate(None, _CONTINUATION_BYTES)), strings, np.int32)


@op("StringStrip", like=UNARY)
def string_strip(strings: Array) -> Array:
    return each(bytes.strip, strings)


def _decoded(text: bytes, encoding: str) -> str:
    if encoding != "utf-8":
        raise InvalidInput(f"The encoding must be 'utf-8' or '', but is {encoding!r}.")
    return text.partition(b"\0")[0].decode(errors="replace")  # TensorFlow reads a C string


@op("StringLower", like=UNARY)
def string_lower(strings: Array, *, encoding: str) -> Array:
    if not encoding:
        return each(bytes.lower, strings)
    return each(lambda text: _decoded(text, encoding).lower().encode(), strings)


@op("StringUpper", like=UNARY)
def string_upper(strings: Array, *, encoding: str) -> Array:
    if not encoding:
        return each(bytes.upper, strings)
    return each(lambda text: _decoded(text, encoding).upper().encode(), strings)


@op("Substr", shape=broadcast_shape, rows=[broadcasting_rows])
def substr(strings: Array, positions: Array, lengths: Array, *, unit: str) -> Array:
    if positions.shape != lengths.shape:
        raise InvalidInput(f"pos has shape {positions.shape}, but len has {lengths.shape}.")
    shape = check_allocation(np.broadcast_shapes(strings.shape, positions.shape), STRING)
    texts, starts, counts = (
        items(np.broadcast_to(tensor, shape)) for tensor in (strings, positions, lengths)
    )
    if len(texts) > strings.size:
        sizes = each(len, strings, np.int64)
        check_text_size(int(np.where(lengths < 0, sizes, np.minimum(sizes, lengths)).sum()))
    if unit == "BYTE":
        return shaped(map(_cut_bytes, texts, starts, counts), shape)
    # A string that is broadcast is split into characters once.
    characters = {text: _CHARACTER.findall(text) for text in items(strings)}
    return shaped(map(_cut_characters, map(characters.__getitem__, texts), starts, counts), shape)


def _cut_bytes(text: bytes, start: int, count: int) -> bytes:
    if not -len(text) <= start <= len(text):
        raise InvalidInput(f"Position {start} is outside {quoted(text)}.")
    if start < 0:
        start += len(text)
    return text[start : start + count if count >= 0 else None]


def _cut_characters(characters: list[bytes], start: int, count: int) -> bytes:
    size = len(characters)
    if not -size <= start <= size or max(start, count) < 0:
        raise InvalidInput(f"Position {start} is outside {quoted(b''.join(characters))}.")
    if start < 0:
        start += size
    return b"".join(characters[start : start + max(count, 0)])


def _join_rows(rows: Iterable[Iterable[bytes]], separator: str, shape: tuple[int, ...]) -> Array:
    return shaped(map(as_bytes(separator).join, rows), shape)


@op("StringJoin", like=BROADCASTING)
def string_join(inputs: list[Array], *, separator: str) -> Array:
    shapes = {tensor.shape for tensor in inputs} - {()}
    if len(shapes) > 1:
        raise InvalidInput(
            f"The inputs must be scalars or of one shape, but have {sorted(shapes)}."
        )
    shape = shapes.pop() if shapes else ()
    count = math.prod(shape)
    columns = [items(tensor) if tensor.ndim else [tensor.item()] * count for tensor in inputs]
    check_text_size(sum(map(len, chain.from_iterable(columns))))
    return _join_rows(zip(*columns, strict=True) if inputs else [()], separator, shape)


@op("ReduceJoin", like=REDUCTION)
def reduce_join(strings: Array, axes: Array, *, keep_dims: bool, separator: str) -> Array:
    reduced = [positive_axis(axis, strings.ndim) for axis in items(axes)]
    if len(set(reduced)) != len(reduced):
        raise InvalidInput(f"The axes {items(axes)} name an axis twice.")
    check_text_size(total_length(strings))
    kept = [axis for axis in range(strings.ndim) if axis not in reduced]
    shape = tuple(strings.shape[axis] for axis in kept)
    width = math.prod(strings.shape[axis] for axis in reduced)
    check_allocation(shape, STRING)
    # The axis that is named first changes fastest.
    rows = strings.transpose(kept + reduced[::-1]).reshape(math.prod(shape), width)
    joined = _join_rows(rows.tolist(), separator, shape)
    return np.expand_dims(joined, reduced) if keep_dims else joined


@op("UnsortedSegmentJoin", shape=unsorted_segments_shape, rows=[segments_rows])
def unsorted_segment_join(strings: Array, ids: Array, segments: Array, *, separator: str) -> Array:
    count = int_scalar(segments, "num_segments")
    check_min_rank(ids, 1, "segment_ids")
    if strings.shape[: ids.ndim] != ids.shape:
        raise InvalidInput(f"Shape {strings.shape} must start with segment_ids' shape {ids.shape}.")
    shape = check_allocation((count, *strings.shape[ids.ndim :]), STRING)
    if (outside := (ids < 0) | (ids >= count)).any():
        raise InvalidInput(f"Segment id {ids[outside][0]} is not in [0, {count}).")
    check_text_size(total_length(strings))
    width, glue = math.prod(shape[1:]), as_bytes(separator)
    targets = (ids.reshape(-1, 1).astype(np.int64) * width + np.arange(width)).ravel()
    # TensorFlow puts no separator after a segment's leading empty strings.
    order = targets.argsort(kind="stable")
    texts, targets = strings.ravel()[order].tolist(), targets[order]
    (starts,) = np.diff(targets, prepend=-1).nonzero()
    groups = (texts[start:end] for start, end in pairwise([*starts.tolist(), len(texts)]))
    joined = np.full(math.prod(shape), b"", STRING)
    joined[targets[starts]] = shaped((glue.join(dropwhile(not_, g)) for g in groups), starts.shape)
    return joined.reshape(shape)


def _as_sparse(rows: Iterable[list[bytes]]) -> tuple[Array, Array, Array]:
    listed = list(rows)
    indices, shape = row_indices(np.fromiter(map(len, listed), np.int64, len(listed)))
    return indices, np.fromiter(chain.from_iterable(listed), STRING, len(indices)), shape


def _texts_to_split(strings: Array) -> list[bytes]:
    check_rank(strings, 1, "The strings to split")
    check_text_size(total_length(strings))
    return strings.tolist()


def _split_shape(_node: Node) -> list[Shape | None]:
    count = dims.measured(Measure.COUNT)
    return [(count, 2), (count,), (2,)]


def _split_shape_value(node: Node) -> list[Shape | None]:
    return [None, None, (*shape_of_rank(node.inputs[0], 1), dims.measured(Measure.WIDTH))]


def _split_strings_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(extent(node.inputs[0], states[0]) == sizes(node.outputs[2])[0] and states[1] is SHARED)
    return sparse_states(node.outputs, analysis)


@op("StringSplit", shape=_split_shape, value=_split_shape_value, rows=[_split_strings_rows])
def string_split(strings: Array, delimiters: Array, *, skip_empty: bool) -> tuple[Array, ...]:
    texts, anyof = _texts_to_split(strings), string_scalar(delimiters, "The delimiter")
    if not anyof:
        return _as_sparse(list(map(_SINGLE_BYTES.__getitem__, text)) for text in texts)
    first = anyof[:1]
    table = bytes.maketrans(anyof, first * len(anyof))
    rows = (text.translate(table).split(first) if text else [] for text in texts)
    return _as_sparse((list(filter(None, row)) for row in rows) if skip_empty else rows)


@op("StringSplitV2", shape=_split_shape, value=_split_shape_value, rows=[_split_strings_rows])
def string_split_v2(strings: Array, sep: Array, *, maxsplit: int) -> tuple[Array, ...]:
    texts, separator = _texts_to_split(strings), string_scalar(sep, "The separator")
    if maxsplit == 0:
        return _as_sparse([text] for text in texts)
    rows = map(bytes.split, texts, repeat(separator or None), repeat(maxsplit))
    if separator or maxsplit < 0:
        return _as_sparse(rows)
    # Unlike Python, TensorFlow keeps what follows the last split even if it is empty.
    return _as_sparse([*row, b""] if len(row) == maxsplit else row for row in rows)


def _ngrams_shape(node: Node) -> list[Shape | None]:
    return [(dims.measured(Measure.COUNT),), shape_of_rank(node.inputs[1], 1)]


def _ngrams_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    # An empty row has n-grams of padding, but only if some other row is not empty.
    require(not node.attrs["pad_width"])
    count = only(shape(node.outputs[0]))
    return [
        laid_out(count, analysis),
        Splits(outermost_groups(states[1:], node.inputs[0], states[0]), count),
    ]


@op("StringNGrams", shape=_ngrams_shape, rows=[_ngrams_rows])
def string_ngrams(
    data: Array,
    splits: Array,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Array]:
    if min(ngram_widths, default=1) < 1:
        raise InvalidInput(f"ngram_widths must be positive, but are {list(ngram_widths)}.")
    if splits.size:
        split_lengths(splits, data.size)
    if not data.size or not splits.size:
        return np.full(data.shape, b"", STRING), np.zeros_like(splits)
    check_text_size(total_length(data) * sum(ngram_widths))
    join, left, right = as_bytes(separator).join, [as_bytes(left_pad)], [as_bytes(right_pad)]
    pads = [width - 1 if pad_width < 0 else min(pad_width, width - 1) for width in ngram_widths]

    def ngrams(tokens: list[bytes]) -> Iterator[Iterable[bytes]]:
        for width, pad in zip(ngram_widths, pads, strict=True):
            padded = left * pad + tokens + right * pad
            if width == 1:
                yield padded
            elif width <= len(padded):
                yield map(join, zip(*(padded[shift:] for shift in range(width)), strict=False))

    words, rows = items(data), []
    for start, end in pairwise(splits.tolist()):
        row = list(chain.from_iterable(ngrams(words[start:end])))
        if preserve_short_sequences and end > start and not row:
            if pad_width < 0:
                raise InvalidInput("Short sequences cannot be kept with a negative pad_width.")
            row = [join(left * pad_width + words[start:end] + right * pad_width)]
        rows.append(row)
    lengths = np.fromiter(map(len, rows), np.int64)
    return np.fromiter(chain.from_iterable(rows), STRING), row_splits(lengths)
