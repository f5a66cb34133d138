"""Parses a body that is mostly a few very long lists of numbers, which are read apart."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from app.codecs.json_blocks import DTYPES, MAX_RANK, Block, regular_punctuation
from app.codecs.json_numbers import read_numbers
from app.codecs.json_objects import unique_members
from engine.dtypes import Array

LONG_BYTES = 128 << 10
_LISTS_PER_REST = 16  # what is outside the lists goes to a parser that is so many times slower
_BYTES_PER_STRING = 4096
_LIST_MEMBER = re.compile(rb"[ \t\r\n]*:[ \t\r\n]*(?=\[)")


@dataclass(frozen=True, slots=True)
class _Text:
    """A list within the body. It offers what a Block needs of simdjson's own lists."""

    body: bytes
    start: int
    end: int
    values: Array  # int64 if all fit

    def as_buffer(self, of_type: str) -> Array:
        if of_type == "d" or self.values.dtype == DTYPES[of_type]:
            return self.values.astype(DTYPES[of_type], copy=False)
        return read_numbers(self.body, self.start, self.end, of_type)[0]

    def as_list(self) -> Any:
        return orjson.loads(memoryview(self.body)[self.start : self.end])


def parse_long_lists(body: bytes) -> dict[str, Any] | None:
    """None if the body is for another parser, which will also say what is wrong with it."""
    if b"\\" in body:  # so quotes come in pairs, and no key can be the marker below
        return None
    spans = list(_long_lists(body))
    rest_size = len(body) - sum(end - start for start, end in spans)
    if not spans or rest_size * _LISTS_PER_REST > len(body):
        return None
    rest, position = list[bytes](), 0
    for number, (start, end) in enumerate(spans):
        rest += body[position:start], b'{"\\u0000":%d}' % number
        position = end
    try:
        blocks = [_block(body, *span) for span in spans]

        def restored(pairs: list[tuple[str, Any]]) -> Any:
            members = unique_members(pairs)
            return blocks[members["\0"]] if "\0" in members else members

        document = json.loads(
            b"".join([*rest, body[position:]]).decode("utf-8-sig"),
            object_pairs_hook=restored,
        )
    except (TypeError, ValueError, RuntimeError):
        return None
    return document if type(document) is dict else None


def _long_lists(body: bytes) -> Iterator[tuple[int, int]]:
    """The long values of keys that are lists with no string or object in them."""
    opening = body.find(b'"')
    for _ in range(len(body) // _BYTES_PER_STRING + 16):
        if opening < 0 or not (after := body.find(b'"', opening + 1) + 1):
            return
        opening = body.find(b'"', after)
        limit = len(body) if opening < 0 else opening
        if limit - after > LONG_BYTES and (member := _LIST_MEMBER.match(body, after)):
            brace = body.find(b"}", after, limit)
            if end := body.rfind(b"]", after, limit if brace < 0 else brace) + 1:
                yield member.end(), end


def _block(body: bytes, start: int, end: int) -> Block:
    try:
        values, punctuation = read_numbers(body, start, end, "i")
    except (TypeError, ValueError):
        values, punctuation = read_numbers(body, start, end, "d")
    shape = _first_shape(punctuation)
    # A missing number is no error to the reader, so the count must agree too.
    if regular_punctuation(shape) != punctuation or math.prod(shape) != values.size:
        raise ValueError("the list is ragged")
    return Block(_Text(body, start, end, values), shape)


def _first_shape(punctuation: bytes) -> tuple[int, ...]:
    """The shape that the first list of each level implies."""
    rank = MAX_RANK - len(punctuation[:MAX_RANK].ljust(MAX_RANK).lstrip(b"["))
    shape, item = [], 0
    for first in range(rank, 0, -1):  # each item is followed by a comma, or by the list's end
        shape.append(punctuation[first + item :: item + 1].index(b"]") + 1)
        item = (item + 1) * shape[-1] + 1
    return tuple(reversed(shape))
