"""SentencePiece's normaliser and its four algorithms.

The library's recent releases differ in offsets, in decoding and in the scores of user-defined
pieces from 0.1.96, which is the one in TensorFlow Text.
"""

import heapq
import random
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.limits import check_allocation, check_deadline
from engine.ops.tokenisers.characters import LOOSE_CHARACTER, MALFORMED, character_at, code_point
from engine.ops.tokenisers.models.sentencepiece import (
    Algorithm,
    Kind,
    Lexicon,
    Normaliser,
    SentencepieceModel,
)
from engine.ops.tokenisers.ragged import checked

SPACE = "\u2581".encode()
REPLACEMENT = "\ufffd".encode()
Segments = list[tuple[int, int]]  # each piece's end in the normalised text, and its id


def _replacements(text: bytes, spec: Normaliser, kept: Lexicon) -> Iterator[tuple[int, bytes]]:
    """Each start in the text, and what takes the place of the bytes there."""
    end = 0
    while (start := end) < len(text):
        if found := kept.prefixes(text, start):
            new = text[start : (end := found[-1][0])]
        elif rule := spec.rules.longest(text, start):
            end, new = rule
        else:
            new = character_at(text, start)
            end, new = (
                (end + 1, REPLACEMENT) if code_point(new) == MALFORMED else (end + len(new), new)
            )
        yield start, new


def normalised(text: bytes, spec: Normaliser, kept: Lexicon) -> tuple[bytes, list[int]]:
    """With the origin of each byte, and of the end. No rule applies to the pieces in `kept`."""
    space, made, origins = SPACE if spec.escapes else b" ", bytearray(), list[int]()
    has_begun, follows_space, end = False, spec.trims, len(text)

    def add(new: bytes, origin: int) -> None:
        made.extend(new)
        origins.extend([origin] * len(new))

    for count, (start, new) in enumerate(checked(_replacements(text, spec, kept))):
        if not has_begun and spec.trims and new == b" ":
            continue
        if not has_begun and spec.adds_space and not spec.space_is_suffix:
            add(space, start)
        has_begun = True
        if new := new.lstrip(b" ") if follows_space else new:
            add(new.replace(b" ", space), start)
            follows_space = spec.trims and new.endswith(b" ")
        if not count % 256:
            check_allocation([len(made), 4], np.int64)
    while spec.trims and made.endswith(space):
        end = origins[-len(space)]
        del made[-len(space) :], origins[-len(space) :]
    if has_begun and spec.adds_space and spec.space_is_suffix:
        add(space, end)
    return bytes(made), [*origins, end]


def candidates(text: bytes, model: SentencepieceModel) -> Iterator[tuple[int, int, int]]:
    """The start, end and id of each piece that a unigram model could use."""
    for character in checked(LOOSE_CHARACTER.finditer(text)):
        start, is_covered = character.start(), False
        for end, number in model.matched.prefixes(text, start):
            if model.kinds.item(number) != Kind.UNUSED:
                is_covered |= end == character.end()
                yield start, end, number
        if not is_covered:
            yield start, character.end(), model.unknown_id


def score_of(number: int, length: int, model: SentencepieceModel) -> float:
    if model.kinds.item(number) == Kind.USER_DEFINED:
        return float(length * model.top_score) - 0.1
    return float(model.unknown_score if number == model.unknown_id else model.scores[number])


def _unigram(text: bytes, model: SentencepieceModel) -> Segments:
    best: list[Any] = [(0.0, 0, 0)] + [None] * len(text)  # score, start and id, by end
    for start, end, number in candidates(text, model):
        score = best[start][0] + score_of(number, end - start, model)
        rounded = float(np.float32(score))
        # The library keeps float32, but compares a known piece's sum before it is rounded.
        if best[end] is None or (rounded if number == model.unknown_id else score) > best[end][0]:
            best[end] = rounded, start, number
    segments, end = [], len(text)
    while end:
        segments.append((end, best[end][2]))
        end = best[end][1]
    return segments[::-1]


def _symbols(text: bytes, model: SentencepieceModel) -> Iterator[tuple[int, bool]]:
    """The end of each character or user-defined piece, and whether it is the latter."""
    end = 0
    while end < len(text):
        found, character = model.user_defined.prefixes(text, end), LOOSE_CHARACTER.match(text, end)
        assert character
        yield (end := found[-1][0] if found else character.end()), bool(found)


def byte_pairs(text: bytes, model: SentencepieceModel, dropout: float = 0) -> Segments:
    """Merges the pair with the best score first, and of equals the leftmost."""
    ends, starts, frozen, start = dict[int, int](), dict[int, int](), set[int](), 0
    for end, is_frozen in checked(_symbols(text, model)):
        ends[start], starts[end] = end, start
        frozen.update([start] * is_frozen)
        start = end
    agenda: list[tuple[float, int, int, int]] = []
    halves: dict[bytes, int] = {}  # of unused pieces, which are taken apart again

    def offer(middle: int) -> None:
        if middle in starts and middle in ends and frozen.isdisjoint((starts[middle], middle)):
            start, end = starts[middle], ends[middle]
            if (number := model.matched.ids.get(text[start:end])) is not None:
                heapq.heappush(agenda, (-model.scores.item(number), start, middle, end))
                if model.kinds.item(number) == Kind.UNUSED:
                    halves[text[start:end]] = middle - start

    for middle in checked(ends):
        offer(middle)
    while agenda:
        check_deadline()
        _, start, middle, end = heapq.heappop(agenda)
        if ends.get(start) == middle and ends.get(middle) == end and random.random() >= dropout:
            del ends[middle], starts[middle]
            ends[start], starts[end] = end, start
            offer(start)
            offer(end)
    segments, pending = [], list(ends.items())[::-1]
    while pending:
        start, end = pending.pop()
        number = model.id_of(piece := text[start:end])
        if model.kinds.item(number) == Kind.UNUSED and piece in halves:
            pending += [(start + halves[piece], end), (start, start + halves[piece])]
        else:
            segments.append((end, number))
    return segments


def best_segments(text: bytes, model: SentencepieceModel) -> Segments:
    if model.algorithm is Algorithm.UNIGRAM:
        return _unigram(text, model)
    if model.algorithm is Algorithm.BPE:
        return byte_pairs(text, model)
    if model.algorithm is Algorithm.CHAR:
        ends = [end for end, _ in checked(_symbols(text, model))]
    else:
        ends = [found.start() for found in re.finditer(SPACE + rb"|\Z", text) if found.start()]
    spans = checked(zip([0, *ends], ends, strict=False))
    return [(end, model.id_of(text[start:end])) for start, end in spans]
