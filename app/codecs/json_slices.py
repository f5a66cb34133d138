"""Parses a body that is mostly a few very long lists of numbers, a slice at a time.

simdjson holds the GIL until it is done. Between slices the event loop and the workers get their
turn, and the parser's working memory is that of one slice, not several times the body.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import simdjson

from app.codecs.json_blocks import MAX_RANK, NOT_PUNCTUATION, Block, regular_punctuation
from engine.dtypes import Array

SLICE_BYTES = 128 << 10
_LISTS_PER_REST = 16  # what is outside the lists goes to a parser that is so many times slower
_BYTES_PER_STRING = 4096
_LIST_MEMBER = re.compile(rb"[ \t\r\n]*:[ \t\r\n]*(?=\[)")
_DTYPES = {"i": np.int64, "u": np.uint64, "d": np.float64}


@dataclass(frozen=True, slots=True)
class _Text:
    """A list within the body. It offers what a Block needs of simdjson's own lists."""

    body: bytes
    start: int
    end: int
    values: Array  # int64 if all fit

    def as_buffer(self, of_type: str) -> Array:
        if of_type == "d" or self.values.dtype == _DTYPES[of_type]:
            return self.values.astype(_DTYPES[of_type], copy=False)
        return _read(self.body, self.start, self.end, of_type)[0]

    def as_list(self) -> Any:
        return orjson.loads(memoryview(self.body)[self.start : self.end])


def parse_in_slices(body: bytes) -> dict[str, Any] | None:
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
        document = json.loads(
            b"".join([*rest, body[position:]]).decode("utf-8-sig"),
            object_hook=lambda members: blocks[members["\0"]] if "\0" in members else members,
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
        if limit - after > SLICE_BYTES and (member := _LIST_MEMBER.match(body, after)):
            brace = body.find(b"}", after, limit)
            if end := body.rfind(b"]", after, limit if brace < 0 else brace) + 1:
                yield member.end(), end


def _block(body: bytes, start: int, end: int) -> Block:
    try:
        values, punctuation = _read(body, start, end, "i")
    except (TypeError, ValueError):
        values, punctuation = _read(body, start, end, "d")
    shape = _first_shape(punctuation)
    # Beside a cut, a missing number is no error to the parser, so the count must agree too.
    if regular_punctuation(shape) != punctuation or math.prod(shape) != values.size:
        raise ValueError("the list is ragged")
    return Block(_Text(body, start, end, values), shape)


def _read(body: bytes, start: int, end: int, code: str) -> tuple[Array, bytes]:
    """The numbers and the punctuation. A slice ends at a comma, and gets the brackets it lacks."""
    parser: Any = simdjson.Parser()
    values, marks, depth = [], [], 0
    while start < end:
        comma = body.find(b",", start + SLICE_BYTES, end)
        piece, opened = body[start : end if comma < 0 else comma], depth
        marks.append(piece.translate(None, NOT_PUNCTUATION))
        depth += marks[-1].count(b"[") - marks[-1].count(b"]")
        if depth < 1 and comma >= 0:
            raise ValueError("the list ends early")
        whole = b"".join([b"[" * opened, piece, b"]" * depth])
        values.append(np.frombuffer(parser.parse(whole).as_buffer(of_type=code), _DTYPES[code]))
        start += len(piece) + 1
    return np.concatenate(values), b",".join(marks)


def _first_shape(punctuation: bytes) -> tuple[int, ...]:
    """The shape that the first list of each level implies."""
    rank = MAX_RANK - len(punctuation[:MAX_RANK].ljust(MAX_RANK).lstrip(b"["))
    shape, item = [], 0
    for first in range(rank, 0, -1):  # each item is followed by a comma, or by the list's end
        shape.append(punctuation[first + item :: item + 1].index(b"]") + 1)
        item = (item + 1) * shape[-1] + 1
    return tuple(reversed(shape))
