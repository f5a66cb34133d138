"""Tokenisers that are told, for each character, whether it starts a token."""

from collections.abc import Iterable, Iterator
from typing import Any

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, Splits, State, extent
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import only, require
from engine.ir.facts import shape
from engine.ir.graph import Node
from engine.ops.arguments import scalar
from engine.ops.registry import op
from engine.ops.rules.offsets import outermost_groups
from engine.ops.text.tensors import quoted
from engine.ops.tokenisers.characters import LOOSE_CHARACTER, WHITESPACE, bitmap, code_point, is_in
from engine.ops.tokenisers.ragged import checked, gathered, rows_from, texts_of, tokenising
from engine.ops.tokenisers.splitting import Token

_SHAPES = tokenising("tokens", "splits", "tokens", "tokens").shape


def _tokens(text: bytes, starts_token: list[bool], splits_at_spaces: bool) -> Iterator[Token]:
    token, start, end, follows_space = bytearray(), 0, 0, False
    for place, found in enumerate(checked(LOOSE_CHARACTER.finditer(text))):
        if place == len(starts_token):
            raise InvalidInput(f"{quoted(text)} has more characters than its {place} labels.")
        # A malformed character may have swallowed the bytes after it.
        is_space = is_in(bitmap(WHITESPACE), code_point(found[0]))
        if not is_space:
            if token and (starts_token[place] or (follows_space and splits_at_spaces)):
                yield bytes(token), start, end
                token.clear()
            start, end = start if token else found.start(), found.end()
            token += found[0]
        follows_space = is_space
    if token:
        yield bytes(token), start, end


def _split(strings: Array, labels: Iterable[list[bool]], at_spaces: bool) -> tuple[Any, ...]:
    rows = zip(texts_of(strings, 1), labels, strict=True)
    (tokens, starts, ends), splits = gathered((_tokens(*row, at_spaces) for row in rows), 3)
    return tokens, splits, starts, ends


def _rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    (texts, labels, _), count = node.inputs, only(shape(node.outputs[0]))
    groups, tokens = extent(texts, states[0]), laid_out(count, analysis)
    if node.op == "TokenizerFromLogits":
        require(states[2] is SHARED and extent(labels, states[1]) == groups)
    else:
        require(outermost_groups(states[2:], labels, states[1]) == groups)
    return [tokens, Splits(groups, count), tokens, tokens]


@op("SplitMergeTokenizeWithOffsets", shape=_SHAPES, rows=[_rows])
def split_merge(
    strings: Array, labels: Array, splits: Array, *, force_split_at_break_character: bool
) -> tuple[Any, ...]:
    if splits.size != strings.size + 1:
        raise InvalidInput(f"{strings.size} texts have {splits.size - 1} rows of labels.")
    return _split(strings, rows_from(labels == 0, splits), force_split_at_break_character)


@op("TokenizerFromLogits", shape=_SHAPES, rows=[_rows])
def split_by_logits(strings: Array, logits: Array, at_spaces: Array) -> tuple[Any, ...]:
    if logits.ndim != 3 or logits.shape[::2] != (strings.size, 2):
        raise InvalidInput(f"Logits need shape [{strings.size}, ?, 2], but have {logits.shape}.")
    labels = (row.tolist() for row in logits[..., 0] > logits[..., 1])
    return _split(strings, labels, scalar(at_spaces, "force_split_at_break_character"))
