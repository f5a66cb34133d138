"""Reads the numbers of a nested list, and its brackets and commas, without stalling other threads.

The compiled reader never holds the GIL. An install that lacks it uses simdjson, which does, and so
is given a slice at a time. Either way, the caller must check that the numbers fill the brackets.
"""

import ctypes
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import simdjson

from app.codecs.json_blocks import DTYPES, NOT_PUNCTUATION
from engine.dtypes import Array

SLICE_BYTES = 128 << 10


@cache
def compiled_reader() -> ctypes.CDLL | None:
    spec = find_spec(f"{__package__}.number_lists")
    return ctypes.CDLL(spec.origin) if spec else None


def read_numbers(body: bytes, start: int, end: int, code: str) -> tuple[Array, bytes]:
    """Raises TypeError or ValueError for anything but numbers that fit `DTYPES[code]`."""
    if not (reader := compiled_reader()):
        return _read_in_slices(body, start, end, code)
    text, counts = np.frombuffer(body, np.uint8)[start:end], np.empty(2, np.int64)
    # These take memory only as far as they are filled.
    values, marks = np.empty(text.size // 2, DTYPES[code]), np.empty_like(text)
    read, size = getattr(reader, f"read_{code}"), ctypes.c_int64(text.size)
    if not read(text.ctypes, size, values.ctypes, marks.ctypes, counts.ctypes):
        raise ValueError("the list holds something else")
    return values[: counts[0]], marks[: counts[1]].tobytes()


def _read_in_slices(body: bytes, start: int, end: int, code: str) -> tuple[Array, bytes]:
    """A slice ends at a comma, and gets the brackets that it lacks."""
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
        values.append(np.frombuffer(parser.parse(whole).as_buffer(of_type=code), DTYPES[code]))
        start += len(piece) + 1
    return np.concatenate(values), b",".join(marks)
