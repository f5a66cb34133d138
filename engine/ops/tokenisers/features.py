"""Features of tokens: n-grams, and the bits of their characters."""

import math
from itertools import islice
from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import Splits, State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import rank, shape, shape_of_least_rank, shape_of_rank
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.operands import check_min_rank
from engine.ops.registry import op
from engine.ops.row_lengths import row_splits
from engine.ops.rules.offsets import outermost_groups
from engine.ops.rules.rows import unary_rows
from engine.ops.text.tensors import as_bytes, check_text_size, shaped, split_lengths, total_length
from engine.ops.tokenisers.characters import CHARACTER, MALFORMED, code_point
from engine.ops.tokenisers.ragged import checked, rows_from, texts_of


def _ngrams_shape(node: Node) -> list[Shape | None]:
    tokens, *nested = node.inputs
    if nested:
        return [(dims.measured(Measure.COUNT),), *(splits.shape for splits in nested)]
    *outer, length = shape_of_least_rank(tokens, 1)
    width = node.attrs["width"]
    if isinstance(length, int):
        return [(*outer, max(length - width + 1, 0))]
    return [(*outer, dims.derived("n-grams", length, width))]


def _ngrams_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    tokens, *nested = states
    if not nested:
        require(rows_of(states).axis < rank(node.inputs[0]) - 1)
        return tokens
    outermost_groups(nested, node.inputs[0], tokens)
    count = only(shape(node.outputs[0]))
    return [laid_out(count, analysis), *nested[:-1], Splits(nested[-1].groups, count)]


@op("TFText>NgramsStringJoin", shape=_ngrams_shape, rows=[_ngrams_rows])
def ngrams_join(
    tokens: Array, nested: list[Array], *, width: int, axis: int, string_separator: str
) -> list[Any]:
    if axis != -1 or width < 1:
        raise InvalidInput(f"N-grams need axis -1 and a positive width, not {axis} and {width}.")
    check_min_rank(tokens, 1, "The tokens")
    separator, outer = as_bytes(string_separator), tokens.shape[:-1]
    if not (nested or tokens.size):
        return [shaped([], (*outer, max(tokens.shape[-1] - width + 1, 0)))]
    splits = nested[-1] if nested else np.arange(math.prod(outer) + 1) * tokens.shape[-1]
    counts = (split_lengths(splits, tokens.size) - width + 1).clip(0)
    if counts.any():
        check_text_size(width * (total_length(tokens) + tokens.size * len(separator)))
    grams = (
        separator.join(row[first : first + width])
        for row in rows_from(tokens.ravel(), splits)
        for first in range(len(row) - width + 1)
    )
    if nested:
        return [shaped(checked(grams), (-1,)), *nested[:-1], row_splits(counts)]
    return [shaped(checked(grams), (*outer, counts[0]))]


def _bits_shape(node: Node) -> Shape:
    width = node.attrs["word_length"] * node.attrs["bits_per_char"]
    return (*shape_of_rank(node.inputs[0], 1), width)


@op("TFText>Utf8Binarize", shape=_bits_shape, rows=[unary_rows])
def binarize(
    tokens: Array, *, word_length: int, bits_per_char: int, replacement_char: int
) -> Array:
    check_allocation([tokens.size, word_length, max(bits_per_char, 1)], np.float32)
    points = np.zeros((tokens.size, word_length), np.int32)
    for row, token in enumerate(texts_of(tokens, 1)):
        found = [code_point(each[0]) for each in islice(CHARACTER.finditer(token), word_length)]
        points[row, : len(found)] = found
    points[points == MALFORMED] = replacement_char
    shifts = np.arange(bits_per_char, dtype=np.int32).clip(max=31)
    return (points[..., None] >> shifts & 1).reshape(tokens.size, word_length * bits_per_char)
