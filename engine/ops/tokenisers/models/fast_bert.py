"""The models of FastBertNormalizer and FastWordpieceTokenizer."""

import numpy as np

from engine.ops.tokenisers.models.flatbuffer import Fields, Reader, ensure
from engine.ops.tokenisers.models.trie import ROOT, Trie

NO_LINK = 0xFFFFFFFF
_IS_CHANGED = 1 << 30


class NormaliserModel:
    """The trie maps a character to a flag, and a start and a length in the pool."""

    def __init__(self, fields: Fields) -> None:
        units = fields.vector(1, np.uint32)
        ensure(len(units), "it has no trie")
        self.trie, self.rule_of_nul, self.pool = Trie(units), fields.scalar(2, "I"), fields.text(3)
        rules = np.append(self.trie.values, self.rule_of_nul)
        rules = rules[(rules & _IS_CHANGED > 0) & (rules & 63 > 0)]
        ends = (rules >> 6 & 0xFFFFFF) + (rules & 63)
        ensure((ends <= len(self.pool)).all(), "a rule leads outside its replacements")

    def replacement(self, character: bytes) -> bytes | None:
        rule = self.rule_of_nul
        if character != b"\0":
            node = self.trie.walk(ROOT, character)
            rule = 0 if node is None else self.trie.value(node) or 0
        start = rule >> 6 & 0xFFFFFF
        return self.pool[start : start + (rule & 63)] if rule & _IS_CHANGED else None


class WordpieceModel:
    """A trie of the vocabulary. Where a node has no way on, it gives up tokens and has a link.

    A token is packed as a flag for a suffix, 22 bits of id, and 8 bits of its length less one.
    """

    def __init__(self, fields: Fields) -> None:
        units = fields.vector(0, np.uint32)
        ensure(len(units), "it has no trie")
        self.trie = Trie(units)
        self.failures = fields.vector(1, np.uint64).view(np.uint32).reshape(-1, 2)
        self.popped = fields.vector(2, np.uint32)
        self.suffix_root, self.max_bytes = fields.scalar(3, "I"), fields.scalar(4, "i")
        self.suffix, self.unknown = fields.text(5), fields.text(6)
        self.unknown_id = fields.scalar(7, "i")
        self.tokens_of_suffix = fields.vector(8, np.uint32)  # of the indicator as a word
        self.after_punctuation = fields.scalar(9, "I")
        self.splits_words, self.can_detokenise = fields.scalar(10, "?"), fields.scalar(11, "?")
        self.vocabulary, self.is_suffix = fields.texts(12), fields.vector(13, np.uint8)
        ensure(len(self.vocabulary) == len(self.is_suffix), "its vocabulary's lists differ")
        ensure(len(self.tokens_of_suffix) <= len(self.suffix) + 1, "its suffix has too many tokens")
        ensure(self.max_bytes >= 0, "its longest word has a negative length")
        self._check_failures()

    def _check_failures(self) -> None:
        count = len(self.trie.units)
        ensure(len(self.failures) == count, "its links do not match its trie")
        links, pops = self.failures.T
        is_linked = links != NO_LINK
        ensure(is_linked[self.trie.ends].all(), "a token has no link")
        targets = links[is_linked]
        ensure((targets < count).all() and self.trie.is_node[targets].all(), "a link leads nowhere")
        jumps = np.append(np.where(is_linked, links, count), count)
        for _ in range(count.bit_length()):
            jumps = jumps[jumps]
        ensure((jumps == count).all(), "its links have a loop")
        is_linked[self.trie.ends] = False
        ends = (pops[is_linked] >> 8) + (pops[is_linked] & 0xFF)
        ensure((ends < len(self.popped)).all(), "a link's tokens lie outside it")

    def failure(self, node: int) -> tuple[int, list[int]]:
        link, pops = self.failures[node].tolist()
        if (token := self.trie.value(node)) is not None:
            return link, [token]
        return link, self.popped[pops >> 8 : (pops >> 8) + (pops & 0xFF) + 1].tolist()


normaliser_model = Reader("FastBertNormalizer", NormaliserModel)
wordpiece_model = Reader("FastWordpieceTokenizer", WordpieceModel)
