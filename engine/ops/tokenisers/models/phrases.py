"""The model of PhraseTokenizer."""

from engine.ops.tokenisers.models.flatbuffer import Fields, Reader, ensure
from engine.ops.tokenisers.models.trie import Trie


class PhraseModel:
    def __init__(self, fields: Fields) -> None:
        self.stop_chance = fields.scalar(0, "i") / 100  # of taking a phrase that is not the longest
        self.unknown, self.unknown_id = fields.text(1), fields.scalar(2, "i")
        self.can_detokenise, self.vocabulary = fields.scalar(3, "?"), fields.texts(4)
        self.trie, self.spaces = Trie.in_table(fields.table(5)), fields.text(6)
        self.splits_endings = fields.scalar(7, "?")
        ensure(len(self.trie.values), "it has no phrases")


phrase_model = Reader("PhraseTokenizer", PhraseModel)
