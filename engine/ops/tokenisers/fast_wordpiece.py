"""WordPiece in linear time, over a trie with failure links. It may also split text into words."""

from collections.abc import Iterable, Iterator
from typing import Any

from engine.dtypes import Array
from engine.errors import FailedPrecondition, InvalidInput, OutOfRange
from engine.limits import check_deadline
from engine.ops.registry import op
from engine.ops.tokenisers.characters import (
    CHARACTER,
    MALFORMED,
    WHITESPACE,
    bitmap,
    character_at,
    code_point,
    is_in,
)
from engine.ops.tokenisers.models.fast_bert import NO_LINK, WordpieceModel, wordpiece_model
from engine.ops.tokenisers.models.flatbuffer import damage
from engine.ops.tokenisers.models.trie import ROOT
from engine.ops.tokenisers.ragged import (
    checked,
    detokenising,
    gathered,
    joined,
    rows_from,
    texts_of,
    tokenising,
)

# What BERT makes a word of its own: punctuation, ASCII's symbols, and Chinese characters.
STANDS_ALONE = (
    r"[[:P:]\u0021-\u002f\u003a-\u0040\u005b-\u0060\u007b-\u007e\u3400-\u4dbf\u4e00-\u9fff"
    r"\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"
)
Piece = tuple[bytes, int, int, int]  # the text, the id, the start and the end


class _Word:
    """The pieces so far of the word that begins at `start`."""

    def __init__(self, model: WordpieceModel, text: bytes, start: int) -> None:
        self._model, self._text, self._start = model, text, start
        self._node, self._end = ROOT, start
        self._pieces: list[Piece] = []

    def take(self, path: bytes) -> bool:
        while (child := self._model.trie.walk(self._node, path)) is None:
            if not self._follow_link():
                return False
        self._node = child
        return True

    def _follow_link(self) -> bool:
        link, tokens = self._model.failure(self._node)
        if link != NO_LINK:
            self._add(tokens)
            self._node = link
        return link != NO_LINK

    def _add(self, tokens: Iterable[int]) -> None:
        model = self._model
        for token in tokens:
            start, number, is_first = self._end, token >> 8 & 0x3FFFFF, self._end == self._start
            # A word that begins with the suffix indicator has matched a suffix.
            self._end += (token & 0xFF) + 1 + len(model.suffix) * (is_first and token >> 30 > 0)
            if start > len(self._text):
                raise InvalidInput(damage("FastWordpieceTokenizer", "a token is too long"))
            text = model.unknown if number == model.unknown_id else self._text[start : self._end]
            self._pieces.append(
                (text if is_first else model.suffix + text, number, start, self._end)
            )

    def unknown(self, end: int) -> list[Piece]:
        return [(self._model.unknown, self._model.unknown_id, self._start, end)]

    def finished(self, end: int) -> list[Piece]:
        model = self._model
        if self._node == ROOT:
            return self._pieces
        if self._node == model.suffix_root and not self._pieces:
            tokens = model.tokens_of_suffix.tolist()
            if [token >> 8 & 0x3FFFFF for token in tokens] == [model.unknown_id]:
                return self.unknown(end)
            self._add(tokens)
        while self._node not in (model.suffix_root, model.after_punctuation):
            if not self._follow_link():
                return self.unknown(end)
        return self._pieces


def _of_word(text: bytes, model: WordpieceModel) -> list[Piece]:
    word, labels = _Word(model, text, 0), (text[at : at + 1] for at in range(len(text)))
    if len(text) <= model.max_bytes and all(map(word.take, checked(labels))):
        return word.finished(len(text))
    return word.unknown(len(text))


def _of_text(text: bytes, model: WordpieceModel) -> Iterator[Piece]:
    spaces, alone, at = bitmap(WHITESPACE), bitmap(STANDS_ALONE), 0
    point = MALFORMED
    while (start := at) < len(text):
        check_deadline()
        word = _Word(model, text, start)
        for found in checked(CHARACTER.finditer(text, start)):
            before, point, after = point, code_point(found[0]), found.end()
            if after - start > model.max_bytes or not word.take(found[0]):
                break
            at = after
        else:
            yield from word.finished(at)
            return
        if is_in(spaces, point):
            yield from word.finished(at)
            at = after
        elif at > start and (is_in(alone, point) or is_in(alone, before)):
            yield from word.finished(at)
        elif is_in(alone, point) or (at and is_in(alone, before)):
            yield from word.unknown(at := after)
        else:
            at = after
            while character := character_at(text, at):
                if is_in(spaces, ahead := code_point(character)) or is_in(alone, ahead):
                    break
                at += len(character)
                check_deadline()
            yield from word.unknown(at)
            at += len(character) if character and is_in(spaces, ahead) else 0


@op(
    "FastWordpieceTokenizeWithOffsets",
    like=tokenising("tokens", "tokens", "splits", "tokens", "tokens"),
    prepare=wordpiece_model.of_input(1),
)
def fast_wordpiece_tokenize(strings: Array, stored: Array) -> tuple[Any, ...]:
    model = wordpiece_model(stored)
    tokenise = _of_text if model.splits_words else _of_word
    rows = (tokenise(text, model) for text in texts_of(strings, 1))
    (tokens, ids, starts, ends), splits = gathered(rows, 4)
    return tokens, ids, splits, starts, ends


def listed_piece(vocabulary: list[bytes], number: int) -> bytes:
    if not 0 <= number < len(vocabulary):
        raise OutOfRange(f"The id {number} is not in [0, {len(vocabulary)}).")
    return vocabulary[number]


def check_detokenises(can_detokenise: bool) -> None:
    if not can_detokenise:
        raise FailedPrecondition("The tokeniser was exported without support_detokenization=True.")


@op("TFText>FastWordpieceDetokenize", like=detokenising(), prepare=wordpiece_model.of_input(2))
def fast_wordpiece_detokenize(ids: Array, splits: Array, stored: Array) -> Array:
    model = wordpiece_model(stored)

    def parts(row: list[int]) -> Iterator[bytes]:
        check_detokenises(model.can_detokenise)
        for place, number in enumerate(row):
            piece = listed_piece(model.vocabulary, number)
            if model.is_suffix[number]:
                yield b"" if place else model.suffix
            elif place:
                yield b" "
            yield piece

    return joined(map(parts, rows_from(ids, splits)))
