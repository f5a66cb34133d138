"""Ops that cut text into sentence fragments: each ends at a run of terminal punctuation."""

import enum
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import Lengths, State, expect, extent
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import shape, shape_of_rank
from engine.ir.graph import Node
from engine.limits import check_deadline
from engine.ops.operands import check_rank, check_same_shapes
from engine.ops.registry import op
from engine.ops.row_lengths import row_splits
from engine.ops.text.unicode import codec_named, decode
from engine.ops.tokenisers.characters import WHITESPACE, bitmap, character_at, code_point, is_in
from engine.ops.tokenisers.ragged import checked, gathered, rows_from, texts_of, tokenising


class Mark(enum.Flag):
    NONE = 0
    TERMINAL = enum.auto()
    ELLIPSIS = enum.auto()
    CLOSING = enum.auto()  # a bracket or a quotation mark
    OPEN_BRACKET = enum.auto()
    CLOSE_BRACKET = enum.auto()
    PUNCTUATION = enum.auto()
    SPACE = enum.auto()
    EMOTICON = enum.auto()
    ACRONYM = enum.auto()


_SETS = {
    Mark.TERMINAL: r"[[:SB=ATerm:][:SB=STerm:]\u037e\u055c\u055e\u17d4\u2026]",
    Mark.ELLIPSIS: r"[\u2026]",
    Mark.CLOSING: r"[[:lb=CL:][:lb=CP:][:lb=QU:]>\]`\ufd3f\uff02\uff07]",
    Mark.OPEN_BRACKET: r"[[:lb=OP:]<\ufd3e]",
    Mark.CLOSE_BRACKET: r"[[:lb=CL:][:lb=CP:]>\ufd3f]",
    Mark.PUNCTUATION: r"[[:P:][:Dash:][:Hyphen:]`<>~\u166d]",
    Mark.SPACE: WHITESPACE,
}
_DOTS, _QUOTES = b"...", b"''"
_ACRONYM = re.compile(rb"(?:[A-Z]\.){2,}")
# The faces that TensorFlow Text knows, by their eyes. It reads ":(:)" whole, but no "^_^;;".
_EMOTICON = re.compile(
    rb":(?:\(:\)|-\){1,5}|-\|\||'-?[()]|\^[)*]|o\)|X\)|-[#&(*,./<DJOPS\[\\cops|]"
    rb"|[#$&()*/3<>@DOPS\[\\\]cops{|}])"
    rb"|;(?:-[)P\]p]|-\*=\(|\^\)|_;|[()*P\]p])|=(?:'\(|\^_\^=|[)/DOP\\\]op|])"
    rb"|>(?::-[()]|:[()/OP\[\\]|;\)|=\(|[._]<|_>\^)|[}0]:-?\)|[3O]:-\)|[}O]=\)|0;\^\)"
    rb"|[*B]-?\)|[#8]-\)|8'\(|D:<?|DX|X(?:-[(Oo]|[(D])|\|;-\)|\|-O|<\\?3|\^<_<|\^_\^"
    rb"|-_-|-<@%|T_T|u_u|x_x|o_o;|o\.o|O\.O|~@~|\(=\^\.\.?\^=\)|\(\]:\{"
)
_MAY_END = re.compile(rb"[.!?\xc2-\xf4]|%s|%s|\Z" % (_ACRONYM.pattern, _EMOTICON.pattern))
_PAUSE = Mark.ELLIPSIS | Mark.EMOTICON
_IS_EMOTICON, _IS_ACRONYM = 0x80, 0x100  # among a token's properties
_HAS_TERMINAL, _HAS_SEVERAL, _HAS_BRACKET, _HAS_SENTENTIAL_BRACKET = 1, 2, 4, 8
Fragment = tuple[int, int, int, int]  # its start, end, properties and terminal punctuation


class _Ending(NamedTuple):
    terminal: int  # where the terminal punctuation starts; -1 without any
    closing: int  # where what closes after it starts
    end: int


@lru_cache(4096)
def _marks_of(point: int) -> Mark:
    return Mark(sum(mark.value for mark, chosen in _SETS.items() if is_in(bitmap(chosen), point)))


def _ending(read: Callable[[int], tuple[Mark, int]], at: int, size: int) -> _Ending:
    """`read` gives what stands at a place, and its length."""
    while at < size and not (found := read(at))[0] & (Mark.TERMINAL | Mark.ACRONYM | _PAUSE):
        at += found[1]
    if at >= size:
        return _Ending(-1, size, size)
    terminal, closing = at, (at := at + found[1])
    while at < size:
        marks, length = read(at)
        if at == closing and marks & (Mark.TERMINAL | _PAUSE):
            closing += length
        elif not (marks & _PAUSE or (marks & Mark.CLOSING and marks & Mark.CLOSE_BRACKET)):
            break
        at += length
    return _Ending(terminal, closing, at)


def _read_text(text: bytes, at: int) -> tuple[Mark, int]:
    check_deadline()
    character = character_at(text, at)
    marks, length = _marks_of(code_point(character)) if character else Mark.NONE, len(character)
    if text.startswith(_DOTS, at):
        return marks | Mark.ELLIPSIS, len(_DOTS)
    if found := _EMOTICON.match(text, at):
        return marks | Mark.EMOTICON, len(found[0])
    if found := _ACRONYM.match(text, at):
        return Mark.ACRONYM, len(found[0])
    if not marks and (found := _MAY_END.search(text, at + length)):
        return marks, found.start() - at  # plain words are passed over at once
    return marks, length


def _of_text(text: bytes) -> Iterator[Fragment]:
    """TensorFlow looks at every byte of an ending, those inside an emoticon too."""
    read, start = partial(_read_text, text), 0
    while start < len(text):
        if read(start)[0] & Mark.SPACE:
            start += 1
            continue
        terminal, closing, end = _ending(read, start, len(text))
        properties = 0
        if terminal >= 0:
            marks, length = read(terminal)
            at, properties = terminal + (length if marks & _PAUSE else 1), _HAS_TERMINAL
            while at < closing:
                marks, length = read(at)
                if marks & Mark.PUNCTUATION and not marks & _PAUSE:
                    properties |= _HAS_SEVERAL
                    break
                at += length if marks & _PAUSE else 1
            if any(read(at)[0] & Mark.CLOSE_BRACKET for at in range(closing, end)):
                properties |= _HAS_BRACKET
            pauses = (at for at in range(closing, terminal, -1) if read(at)[0] & _PAUSE)
            terminal = terminal if (last := next(pauses, closing)) == closing else last
        yield start, end, properties, terminal
        start = end


@op("SentenceFragmentsV2", like=tokenising("tokens", "tokens", "tokens", "tokens", "lengths"))
def fragments_of_texts(strings: Array) -> tuple[Any, ...]:
    columns, splits = gathered(map(_of_text, texts_of(strings, 1)), 4)
    return *columns, np.diff(splits)


def _token_marks(word: bytes, properties: int, codec: str) -> Mark:
    if not word:
        raise InvalidInput("A token must not be empty.")
    text = decode(word, codec)
    marks = _marks_of(ord(text)) if len(text) == 1 else Mark.NONE
    marks |= {_DOTS: Mark.TERMINAL | Mark.ELLIPSIS, _QUOTES: Mark.CLOSING}.get(word, Mark.NONE)
    marks |= Mark.EMOTICON if properties & _IS_EMOTICON else Mark.NONE
    return marks | (Mark.ACRONYM if properties & _IS_ACRONYM and word.endswith(b".") else Mark.NONE)


def _of_tokens(marks: list[Mark]) -> Iterator[Fragment]:
    start, is_sentential = 0, False  # whether the last open bracket began its fragment
    while start < len(marks):
        terminal, closing, end = _ending(lambda at: (marks[at], 1), start, len(marks))
        if opened := [at for at in range(start, end) if marks[at] & Mark.OPEN_BRACKET]:
            is_sentential = opened[-1] == start
        properties = 0
        if terminal >= 0:
            further = marks[terminal + 1 : closing]
            properties = _HAS_TERMINAL
            if any(each & Mark.PUNCTUATION and not each & _PAUSE for each in further):
                properties |= _HAS_SEVERAL
            if any(each & Mark.CLOSE_BRACKET for each in marks[closing:end]):
                properties |= _HAS_BRACKET | _HAS_SENTENTIAL_BRACKET * is_sentential
            pauses = (at for at in range(closing, terminal, -1) if marks[at - 1] & _PAUSE)
            terminal = terminal if (last := next(pauses, closing)) == closing else last
        yield start, end, properties, terminal
        start = end


def _fragments_shape(node: Node) -> list[Shape | None]:
    return [*[(dims.measured(Measure.COUNT),)] * 4, shape_of_rank(node.inputs[0], 1)]


def _fragments_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    lengths, count = expect(states[0], Lengths), only(shape(node.outputs[0]))
    require(set(map(extent, node.inputs[1:], states[1:])) == {lengths.total})
    return [*[laid_out(count, analysis)] * 4, Lengths(lengths.rows, count)]


@op("SentenceFragments", shape=_fragments_shape, rows=[_fragments_rows])
def fragments_of_tokens(
    lengths: Array, starts: Array, ends: Array, words: Array, flags: Array, *, input_encoding: str
) -> tuple[Any, ...]:
    check_rank(lengths, 1, "The row lengths")
    check_same_shapes(starts, ends, words, flags)
    splits, marks_of = row_splits(lengths), partial(_token_marks, codec=codec_named(input_encoding))
    rows = zip(rows_from(words, splits), rows_from(flags, splits), strict=True)
    columns, splits = gathered((_of_tokens([*checked(map(marks_of, *row))]) for row in rows), 4)
    return *columns, np.diff(splits)
