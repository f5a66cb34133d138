"""TensorFlow Text's own, simpler form of SentencePiece's unigram model."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.limits import check_allocation, check_deadline
from engine.ops.arguments import scalar
from engine.ops.registry import op
from engine.ops.text.tensors import check_text_size
from engine.ops.tokenisers.fast_wordpiece import listed_piece
from engine.ops.tokenisers.models.fast_sentencepiece import (
    EncoderModel,
    decoder_model,
    encoder_model,
)
from engine.ops.tokenisers.ragged import (
    checked,
    detokenising,
    gathered,
    joined,
    rows_from,
    texts_of,
    tokenising,
)
from engine.ops.tokenisers.segmenting import SPACE

_SPACES = b" \t\r\n"


def _normalised(text: bytes, model: EncoderModel) -> bytes:
    text, made, at = b" " * (model.adds_space and text != b"") + text, bytearray(), 0
    while at < len(text):
        at, new = model.rules.longest(text, at) or (at + 1, text[at : at + 1])
        made += new
        check_text_size(len(made))
        check_deadline()
    text = bytes(made)
    if model.trims:
        text = re.sub(b"[%s]{2,}" % _SPACES, b" ", text).rstrip(_SPACES)
    return re.sub(b"[%s]" % _SPACES, SPACE, text) if model.escapes else text


def _best_ids(text: bytes, model: EncoderModel) -> list[int]:
    """From the last to the first. An unknown piece is one byte, and joins its like."""
    check_allocation([len(text), 4], np.int64)
    unknown, unknown_score = model.unknown_id, np.float32(model.unknown_score)
    best: list[Any] = [(np.float32(0), -1, -1)] + [None] * len(text)  # score, id and start, by end

    def offer(end: int, score: Any, number: int, start: int) -> None:
        if best[end] is None or best[end][0] < score:
            best[end] = score, number, start

    for at in checked(range(len(text))):
        if best[at] is not None:
            score, last, start = best[at]
            if unknown >= 0:
                offer(at + 1, score + unknown_score, unknown, start if last == unknown else at)
            for end, number in model.pieces.prefixes(text, at):
                offer(end, score + model.scores[number], number, at)
    ids, at = [], len(text)
    while at and best[at] is not None:
        _, number, at = best[at]
        ids.append(number if number == unknown else number + model.id_offset)
    return ids


@op(
    "TFText>FastSentencepieceTokenize",
    like=tokenising("tokens", "splits", position=1),
    prepare=encoder_model.of_input(0),
)
def fast_sentencepiece_tokenize(
    stored: Array, strings: Array, _nbest: Array, _alpha: Array, *options: Array
) -> tuple[list[int], Array]:
    model = encoder_model(stored)
    add_bos, add_eos, reverse = (scalar(option, "An option") for option in options)

    def ids(text: bytes) -> Iterator[tuple[int]]:
        found = _best_ids(_normalised(text, model), model)
        found = [model.end_id] * add_eos + found + [model.start_id] * add_bos
        return zip(found if reverse else found[::-1])

    (values,), splits = gathered(map(ids, texts_of(strings)), 1)
    return values, splits


@op("TFText>FastSentencepieceDetokenize", like=detokenising(1), prepare=decoder_model.of_input(0))
def fast_sentencepiece_detokenize(stored: Array, ids: Array, splits: Array) -> Array:
    model = decoder_model(stored)

    def parts(row: list[int]) -> list[bytes]:
        pieces = [listed_piece(model.pieces, number - model.id_offset) for number in row]
        if pieces and model.drops_space:
            pieces[0] = pieces[0].removeprefix(b" ")
        return pieces

    return joined(map(parts, rows_from(ids.ravel(), splits)))
