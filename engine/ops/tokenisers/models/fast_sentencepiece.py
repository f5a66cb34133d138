"""The models of FastSentencepieceTokenizer."""

import numpy as np

from engine.ops.tokenisers.models.flatbuffer import Fields, Reader, ensure
from engine.ops.tokenisers.models.trie import Replacements, Trie


class EncoderModel:
    def __init__(self, fields: Fields) -> None:
        ensure(fields.scalar(0, "b") == 0, "its version is unknown")
        self.start_id, self.end_id = fields.scalar(1, "i"), fields.scalar(2, "i")
        self.unknown_id, self.unknown_score = fields.scalar(3, "i", -1), fields.scalar(4, "f")
        self.id_offset = fields.scalar(5, "i")
        self.pieces, self.scores = Trie.in_table(fields.table(6)), fields.vector(7, np.float32)
        ensure(len(self.pieces.values), "it has no pieces")
        ensure((self.pieces.values < len(self.scores)).all(), "a piece has no score")
        ensure(self.id_offset + len(self.scores) <= 1 << 31, "its ids are too large")
        self.trims, self.adds_space, self.escapes = (fields.scalar(n, "?") for n in (8, 9, 10))
        self.rules = Replacements(Trie.in_table(fields.table(11)), fields.text(12))


class DecoderModel:
    def __init__(self, fields: Fields) -> None:
        ensure(fields.scalar(0, "b") == 0, "its version is unknown")
        self.id_offset, self.drops_space = fields.scalar(1, "i"), fields.scalar(5, "?")
        self.pieces = [piece.partition(b"\0")[0] for piece in fields.texts(2)]
        ensure(self.pieces, "it has no pieces")


encoder_model = Reader("FastSentencepieceTokenizer", EncoderModel)
decoder_model = Reader("FastSentencepieceTokenizer", DecoderModel)
