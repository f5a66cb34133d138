"""Tries in the double-array form of the darts-clone library."""

from collections.abc import Iterator

import numpy as np

from engine.dtypes import Array
from engine.ops.tokenisers.models.flatbuffer import Fields, ensure

ROOT = 0
_IS_VALUE, _HAS_VALUE, _LABEL = 1 << 31, 1 << 8, 0xFF
_LONGEST_KEY = 2048


def _offset(unit: int) -> int:
    return unit >> 10 << ((unit & 0x200) >> 6)


class Trie:
    """A unit is a node or a value. A node's children are at its base, XOR their labels."""

    def __init__(self, units: Array) -> None:
        self.units = units if len(units) else np.zeros(_LABEL + 1, np.uint32)
        self.is_node = self.units < _IS_VALUE
        ensure(self.is_node[ROOT], "its trie has no root")
        (nodes,) = self.is_node.nonzero()
        held = self.units[nodes]
        bases = nodes ^ _offset(held)  # type: ignore[arg-type]
        ensure((bases | _LABEL).max() < len(self.units), "its trie leads outside itself")
        self._check_depth(nodes ^ held & _LABEL, bases)
        has_value = held & _HAS_VALUE > 0
        self.ends = nodes[has_value]  # the nodes at which keys end
        self.values = self.units[bases[has_value]] & _IS_VALUE - 1

    def _check_depth(self, sources: Array, targets: Array) -> None:
        """A loop would let each search read the whole text."""
        kept = sources != targets  # as in one unit that is not in use
        ensure(not (self.units[self.is_node][~kept] & _LABEL).any(), "its trie has a loop")
        for _ in range(_LONGEST_KEY):
            sources, targets = sources[kept], targets[kept]
            is_reached = np.zeros(len(self.units), bool)
            is_reached[targets] = True
            if (kept := is_reached[sources]).all():
                break
        ensure(not len(sources), "its trie has a loop")

    @classmethod
    def in_table(cls, table: Fields | None) -> "Trie":
        return cls(table.vector(0, np.uint32) if table else np.empty(0, np.uint32))

    def walk(self, node: int, path: bytes) -> int | None:
        unit = self.units.item
        for label in path:
            node ^= _offset(unit(node)) ^ label
            if unit(node) & (_IS_VALUE | _LABEL) != label:
                return None
        return node

    def value(self, node: int) -> int | None:
        unit = self.units.item(node)
        return self.units.item(node ^ _offset(unit)) & _IS_VALUE - 1 if unit & _HAS_VALUE else None

    def prefixes(self, text: bytes, start: int) -> Iterator[tuple[int, int]]:
        """The end and the value of each key that begins at `start`, the shortest first."""
        node = ROOT
        for end in range(start + 1, min(len(text), start + _LONGEST_KEY) + 1):
            if (child := self.walk(node, text[end - 1 : end])) is None:
                return
            if (value := self.value(node := child)) is not None:
                yield end, value


class Replacements:
    """SentencePiece's compiled rules: a trie whose values point to strings that end with NUL."""

    def __init__(self, trie: Trie, pool: bytes) -> None:
        self.trie, self.pool = trie, pool + b"\0"
        ensure((trie.values < len(self.pool)).all(), "a rule leads outside its replacements")
        ensure(max(map(len, pool.split(b"\0"))) <= _LONGEST_KEY, "a replacement has no end")

    def longest(self, text: bytes, start: int) -> tuple[int, bytes] | None:
        """Where the match ends, and what replaces it."""
        if not (found := list(self.trie.prefixes(text, start))):
            return None
        end, place = found[-1]
        return end, self.pool[place : self.pool.index(0, place)]
