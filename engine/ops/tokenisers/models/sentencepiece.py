"""SentencePiece's own model format."""

import enum
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from engine.ops.tokenisers.models.flatbuffer import Damaged, ensure
from engine.ops.tokenisers.models.trie import Replacements, Trie
from engine.protos import Message, add_descriptors, message_class

BYTE_PIECES = [b"<0x%02X>" % byte for byte in range(256)]
_LONGEST_PIECE = 8000
_UNKNOWN_PENALTY = 10


class Algorithm(enum.IntEnum):
    UNIGRAM, BPE, WORD, CHAR = 1, 2, 3, 4


class Kind(enum.IntEnum):
    NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = 1, 2, 3, 4, 5, 6


MATCHED_KINDS = (Kind.NORMAL, Kind.USER_DEFINED, Kind.UNUSED)  # the others never stand in a text


class Lexicon:
    """Pieces by their text."""

    def __init__(self, ids: dict[bytes, int]) -> None:
        self.ids = ids
        sizes: dict[int, set[int]] = {}
        for piece in ids:
            sizes.setdefault(piece[0], set()).add(len(piece))
        self._sizes = {first: sorted(found) for first, found in sizes.items()}

    def prefixes(self, text: bytes, start: int) -> list[tuple[int, int]]:
        """The end and the id of each piece that begins at `start`, the shortest first."""
        ends = (start + size for size in self._sizes.get(text[start], ()))
        found = ((end, self.ids.get(text[start:end])) for end in ends if end <= len(text))
        return [(end, number) for end, number in found if number is not None]


class Normaliser:
    def __init__(self, stored: Message, space_is_suffix: bool = False) -> None:
        self.adds_space, self.trims, self.escapes = stored.adds_space, stored.trims, stored.escapes
        self.space_is_suffix = space_is_suffix
        blob = stored.rules
        size = int.from_bytes(blob[:4], "little")
        ensure(not blob or size + 4 <= len(blob), "its normaliser's rules are cut short")
        units = np.frombuffer(blob[4 : 4 + size // 4 * 4], np.uint32)
        self.rules = Replacements(Trie(units), blob[4 + size :])


@cache
def _model_class() -> Any:
    add_descriptors(Path(__file__).parent)
    return message_class("savedserve.sentencepiece.Model")


def stored_model(serialised: bytes) -> Message:
    try:
        return _model_class().FromString(serialised)
    except DecodeError as error:
        raise Damaged("it is no valid protocol buffer") from error


class SentencepieceModel:
    """Holds flat arrays, which processes share. Only the NumPy kernels make Python's tables."""

    def __init__(self, serialised: bytes) -> None:
        stored = stored_model(serialised)
        settings, pieces = stored.settings, [piece.text for piece in stored.pieces]
        ensure(1 <= settings.algorithm <= len(Algorithm), "its algorithm is unknown")
        self.algorithm, self.byte_fallback = Algorithm(settings.algorithm), settings.byte_fallback
        self.text = np.frombuffer(b"".join(pieces), np.uint8)
        self.ends = np.cumsum(list(map(len, pieces)), dtype=np.int64)
        self.scores = np.array([piece.score for piece in stored.pieces], np.float32)
        self.kinds = np.array([piece.kind for piece in stored.pieces], np.int32)
        self._check(pieces)
        ids = self._ids(pieces)
        self.has_distinct_pieces = len(ids) == len(pieces)
        self.unknown_id = int((self.kinds == Kind.UNKNOWN).argmax())
        self.unknown_surface = settings.unknown_surface.partition(b"\0")[0]
        marks = settings.start_piece or b"<s>", settings.end_piece or b"</s>"
        self.start_id, self.end_id = (ids.get(mark, self.unknown_id) for mark in marks)
        self.byte_ids = [ids[piece] for piece in BYTE_PIECES] if self.byte_fallback else []
        normal, limits = self.scores[self.kinds == Kind.NORMAL], np.finfo(np.float32)
        self.unknown_score = normal.min(initial=limits.max) - np.float32(_UNKNOWN_PENALTY)
        self.top_score = normal.max(initial=limits.tiny)
        self.normaliser = Normaliser(stored.normaliser, settings.space_is_suffix)
        self.denormaliser = Normaliser(stored.denormaliser) if stored.denormaliser.rules else None

    def _check(self, pieces: list[bytes]) -> None:
        ensure(np.isin(self.kinds, list(Kind)).all(), "a piece is of no known kind")
        ensure((self.kinds == Kind.UNKNOWN).sum() == 1, "it needs exactly one unknown piece")
        ensure(not np.isnan(self.scores).any(), "a piece's score is not a number")
        ensure(
            all(0 < len(piece) <= _LONGEST_PIECE for piece in pieces), "a piece is empty or huge"
        )
        is_matched = np.isin(self.kinds, MATCHED_KINDS).tolist()
        ensure(len(set(zip(pieces, is_matched, strict=True))) == len(pieces), "a piece is repeated")
        of_bytes = sorted(pieces[number] for number in (self.kinds == Kind.BYTE).nonzero()[0])
        ensure(of_bytes == BYTE_PIECES * self.byte_fallback, "its byte pieces are not the 256")

    def _ids(self, pieces: list[bytes]) -> dict[bytes, int]:
        """Where two pieces have one text, the reserved one wins."""
        order = np.argsort(~np.isin(self.kinds, MATCHED_KINDS), kind="stable").tolist()
        return {pieces[number]: number for number in order}

    def _lexicon(self, *kinds: Kind) -> Lexicon:
        chosen = np.isin(self.kinds, kinds).nonzero()[0].tolist()
        return Lexicon({self.pieces[number]: number for number in chosen})

    @cached_property
    def pieces(self) -> list[bytes]:
        text, ends = self.text.tobytes(), self.ends.tolist()
        return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    @cached_property
    def ids(self) -> dict[bytes, int]:
        return self._ids(self.pieces)

    @cached_property
    def matched(self) -> Lexicon:
        return self._lexicon(*MATCHED_KINDS)

    @cached_property
    def user_defined(self) -> Lexicon:
        return self._lexicon(Kind.USER_DEFINED)

    def id_of(self, piece: bytes) -> int:
        return self.ids.get(piece, self.unknown_id)
