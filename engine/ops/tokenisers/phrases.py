"""The ops of PhraseTokenizer, whose tokens are runs of whole words."""

import random
from collections.abc import Iterator
from typing import Any

from engine.dtypes import Array
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.ops.registry import op
from engine.ops.tokenisers.fast_wordpiece import check_detokenises, listed_piece
from engine.ops.tokenisers.models.phrases import PhraseModel, phrase_model
from engine.ops.tokenisers.ragged import (
    detokenising,
    gathered,
    joined,
    rows_from,
    texts_of,
    tokenising,
)
from engine.ops.tokenisers.splitting import split_at_spaces

_ENDINGS = (b".", b",", b"!", b"?", b"'d", b"'ll", b"'m", b"'re", b"'s", b"'t", b"'ve")


def _apart(word: bytes) -> bytes:
    ending = next(filter(word.endswith, _ENDINGS), None)
    return word.removesuffix(ending) + b" " + ending if ending else word


def _phrases(text: bytes, model: PhraseModel) -> Iterator[tuple[bytes, int]]:
    words = (word for word, _, _ in split_at_spaces(text, model.spaces))
    text, start = b" ".join(map(_apart, words) if model.splits_endings else words), 0
    while start < len(text):
        chosen = None
        for end, number in model.trie.prefixes(text, start):
            if text[end : end + 1] in (b"", b" "):
                chosen = end, number
                if random.random() < model.stop_chance:
                    break
        yield (text[start : chosen[0]], chosen[1]) if chosen else (model.unknown, model.unknown_id)
        start = (chosen[0] if chosen else text.find(b" ", start)) + 1 or len(text)


def _prepare(node: Node) -> None:
    phrase_model.of_input(1)(node)
    if not node.inputs[1].is_constant or 0 < phrase_model(node.inputs[1].value).stop_chance < 1:
        node.effect |= Effect.RANDOM


@op("PhraseTokenize", like=tokenising("tokens", "tokens", "splits"), prepare=_prepare)
def phrase_tokenize(strings: Array, stored: Array) -> tuple[Any, ...]:
    model = phrase_model(stored)
    columns, splits = gathered((_phrases(text, model) for text in texts_of(strings, 1)), 2)
    return *columns, splits


@op("TFText>PhraseDetokenize", like=detokenising(), prepare=phrase_model.of_input(2))
def phrase_detokenize(ids: Array, splits: Array, stored: Array) -> Array:
    model = phrase_model(stored)

    def parts(row: list[int]) -> Iterator[bytes]:
        check_detokenises(model.can_detokenise)
        has_begun = False
        for number in row:
            phrase = listed_piece(model.vocabulary, number)
            yield b" " * (has_begun and not (model.splits_endings and phrase in _ENDINGS))
            yield phrase
            has_begun |= bool(phrase) or not model.splits_endings

    return joined(map(parts, rows_from(ids, splits)))
