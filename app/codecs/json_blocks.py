"""Parses large bodies without making a Python object of every number.

simdjson copies a nested list of numbers straight into a buffer, but flattens ragged lists without
a word. So each list is taken to have the shape of its first elements, and that is then proven: the
punctuation that such a document must have is compared with the body's own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import simdjson

from engine.dtypes import Array

NOT_PUNCTUATION = bytes(set(range(256)) - set(b'[]{},"'))
_MIN_BLOCK_VALUES = 65  # so that no list of sizes is one
_BYTES_PER_NODE = 256  # a document with more to walk than this is faster through orjson
_MAX_KEYS = 512  # looking a key up is linear
MAX_RANK = 64
DTYPES = {"i": np.int64, "u": np.uint64, "d": np.float64}  # by simdjson's codes


@dataclass(frozen=True, slots=True)
class Block:
    """Nested lists of a proven shape, whose first item is a number."""

    node: Any
    shape: tuple[int, ...]

    def numbers(self, kind: str) -> Array | None:
        """The values, flat, as the widest dtype of that kind. None if some value does not fit."""
        code = kind if kind in DTYPES else "d"
        try:
            values: Array = np.frombuffer(self.node.as_buffer(of_type=code), DTYPES[code])
        except (TypeError, ValueError):
            return None
        # `[]` and `[1]` have the same punctuation.
        return values if values.size == math.prod(self.shape) else None

    def as_list(self) -> list[Any]:
        return self.node.as_list()


class _Unsuitable(Exception):
    """The document is for an ordinary parser, which will also say what is wrong with it."""


def parse_with_blocks(body: bytes) -> dict[str, Any] | None:
    if b"\\" in body:  # an escape could hide punctuation
        return None
    try:
        walk = _Walk(len(body))
        document = walk.lift(simdjson.Parser().parse(body))
    except (_Unsuitable, ValueError, RuntimeError):
        return None
    if type(document) is not dict:
        return None
    if walk.has_blocks and walk.punctuation() != body.translate(None, NOT_PUNCTUATION):
        return None
    return document


def regular_punctuation(shape: Sequence[int]) -> bytes:
    punctuation = b""
    for size in reversed(shape):
        punctuation = b"[%b%b]" % ((punctuation + b",") * (size - 1), punctuation)
    return punctuation


def _punctuation_size(shape: Sequence[int]) -> int:
    return reduce(lambda inner, size: (inner + 1) * size + 1, reversed(shape), 0)


class _Walk:
    def __init__(self, size: int) -> None:
        self.has_blocks = False
        self._nodes_left, self._bytes_left = size // _BYTES_PER_NODE, size
        self._pieces: list[bytes | str] = []  # punctuation, and the text of strings

    def punctuation(self) -> bytes:
        return b"".join(
            b'"%b"' % piece.encode().translate(None, NOT_PUNCTUATION)
            if isinstance(piece, str)
            else piece
            for piece in self._pieces
        )

    def lift(self, node: Any) -> Any:
        if isinstance(node, simdjson.Object):
            return self._object(node)
        if isinstance(node, simdjson.Array):
            return self._block(node) or self._list(node)
        if isinstance(node, str):
            self._pieces.append(node)
        return node

    def _object(self, node: Any) -> dict[str, Any]:
        self._spend(len(node))
        if len(node) > _MAX_KEYS:
            raise _Unsuitable
        members: dict[str, Any] = {}
        self._pieces.append(b"{")
        for key in node:
            if key in members:
                raise _Unsuitable
            self._pieces += (b"," if members else b"", key)
            members[key] = self.lift(node[key])
        self._pieces.append(b"}")
        return members

    def _list(self, node: Any) -> list[Any]:
        self._spend(len(node))
        items: list[Any] = []
        self._pieces.append(b"[")
        for item in node:
            self._pieces.append(b"," if items else b"")
            items.append(self.lift(item))
        self._pieces.append(b"]")
        return items

    def _block(self, node: Any) -> Block | None:
        shape, first = [], node
        while isinstance(first, simdjson.Array) and len(first):
            shape.append(len(first))
            first = first[0]
            if len(shape) > MAX_RANK:
                raise _Unsuitable
        if type(first) not in (int, float) or math.prod(shape) < _MIN_BLOCK_VALUES:
            return None
        if _punctuation_size(shape) > self._bytes_left:
            raise _Unsuitable  # it is ragged, for the body is too short for that shape
        punctuation = regular_punctuation(shape)
        self._bytes_left -= len(punctuation)
        self._pieces.append(punctuation)
        self.has_blocks = True
        return Block(node, tuple(shape))

    def _spend(self, nodes: int) -> None:
        self._nodes_left -= nodes
        if self._nodes_left < 0:
            raise _Unsuitable
