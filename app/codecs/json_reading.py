"""Parses a request body, with the fastest parser that can read it."""

import json
import re
from typing import Any

import orjson

from app.codecs.json_blocks import parse_with_blocks
from app.codecs.json_long_lists import LONG_BYTES, parse_long_lists
from app.codecs.json_numbers import compiled_reader
from engine.errors import InvalidInput

_BLOCKS_FROM_BYTES = 8 << 10  # below this, making a Python object of every number is faster
_SLICES_FROM_BYTES = 4 << 20  # below this, one piece is faster, and holds the GIL for about 10 ms
_SURROGATE = re.compile("[\ud800-\udfff]")
_DECODER = json.JSONDecoder()


def parse_tensor_body(body: bytes) -> dict[str, Any]:
    """Long lists of numbers may come back as Blocks, and integers beyond 64 bits as floats."""
    is_long = len(body) >= (LONG_BYTES if compiled_reader() else _SLICES_FROM_BYTES)
    if is_long and (document := parse_long_lists(body)) is not None:
        return document
    if len(body) >= _BLOCKS_FROM_BYTES and (document := parse_with_blocks(body)) is not None:
        return document
    try:
        return _as_object(orjson.loads(body))
    except orjson.JSONDecodeError:
        return parse_body(body)


def parse_body(body: bytes) -> dict[str, Any]:
    """Takes all that the protocol does: NaN and Infinity, any integer, bytes after the object."""
    try:
        return _as_object(_DECODER.raw_decode(body.decode("utf-8-sig").lstrip())[0])
    except RecursionError:
        raise InvalidInput("The body is nested far deeper than max_json_depth.") from None
    except ValueError as error:
        raise InvalidInput(f"The body is not JSON: {error}.") from None


def _as_object(document: Any) -> dict[str, Any]:
    if type(document) is not dict:
        raise InvalidInput(f"The body must be a JSON object, not {shown(document)}.")
    return document


def member(owner: dict[str, Any], key: str, kind: type, default: Any = None) -> Any:
    """`owner[key]`, which must be of `kind`, and present unless there is a default."""
    value: Any = owner.get(key, default)
    if type(value) is not kind:
        came = shown(value) if key in owner else "missing"
        raise InvalidInput(f'"{key}" must be {_KINDS[kind]}, but it is {came}.')
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        raise InvalidInput(f'"{key}" must be valid Unicode, but it is {shown(value)}.')
    return value


def shown(value: Any) -> str:
    """A JSON value, briefly, for an error message."""
    if value is None or isinstance(value, str | int | float):
        text = json.dumps(value[:40] if isinstance(value, str) else value)
        return text if len(text) < 40 else f"{text[:40]}..."
    return "an object" if isinstance(value, dict) else "a list"


_KINDS = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "an integer",
    bool: "true or false",
}
