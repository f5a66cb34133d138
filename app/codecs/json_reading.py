"""Parses a request body, with the fastest parser that can read it."""

import json
import re
from typing import Any

import orjson

from app.codecs.json_blocks import parse_with_blocks
from app.codecs.json_long_lists import LONG_BYTES, parse_long_lists
from app.codecs.json_numbers import compiled_reader
from app.codecs.json_objects import unique_members
from engine.errors import InvalidInput
from engine.system import memory

_BLOCKS_FROM_BYTES = 8 << 10  # below this, making a Python object of every number is faster
_SLICES_FROM_BYTES = 4 << 20  # below this, one piece is faster, and holds the GIL for about 10 ms
_SURROGATE = re.compile("[\ud800-\udfff]")
_DECODER = json.JSONDecoder(object_pairs_hook=unique_members)
_STRING_OR_ODD_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"?|-NaN|Inf(?!inity)')
_USUAL_SPELLINGS = {"-NaN": "NaN", "Inf": "Infinity"}
_ANOTHER_VALUE = re.compile(r"[\s,\ufeff]*+[{\[]")
# About what a parser makes for each mark, in bytes: simdjson, then one that makes Python objects.
_COSTS = {b",": (16, 48), b"[": (24, 80), b"{": (24, 224), b'"': (8, 32)}
_DEAREST_BYTE = 224


def parse_tensor_body(body: bytes, max_bytes: int) -> dict[str, Any]:
    """Long lists of numbers may come back as Blocks, and integers beyond 64 bits as floats."""
    is_long = len(body) >= (LONG_BYTES if compiled_reader() else _SLICES_FROM_BYTES)
    if is_long and (document := parse_long_lists(body)) is not None:
        return document
    if len(body) >= _BLOCKS_FROM_BYTES:
        in_blocks, as_objects = _costs(body, max_bytes)
        _check_cost(in_blocks, max_bytes)
        if (document := parse_with_blocks(body)) is not None:
            return document
        _check_cost(as_objects, max_bytes)
    try:
        document = _as_object(orjson.loads(body))
    except orjson.JSONDecodeError:
        return parse_body(body, max_bytes)
    return document if _has_every_key(document, body) else parse_body(body, max_bytes)


def _costs(body: bytes, max_bytes: int) -> tuple[int, int]:
    if len(body) * _DEAREST_BYTE <= max_bytes:
        return 0, 0
    counted = [(body.count(mark), costs) for mark, costs in _COSTS.items()]
    return sum(n * costs[0] for n, costs in counted), sum(n * costs[1] for n, costs in counted)


def _check_cost(cost: int, max_bytes: int) -> None:
    if cost > max_bytes:
        raise InvalidInput(
            f"The body has too many values: parsed, they would take about {cost} bytes, and "
            f"max_json_bytes allows this body {max_bytes}. Send less at once, or use gRPC."
        )
    memory.check_room(cost)


def _has_every_key(document: dict[str, Any], body: bytes) -> bool:
    """orjson keeps the last of a repeated key without a word. But each key has a colon."""
    colons, keys = body.count(b":"), len(document)
    if colons == keys:
        return True
    for value in document.values():
        if type(value) is dict:
            keys += len(value)
        elif type(value) is list and value and type(value[0]) is dict:
            keys += sum([len(item) for item in value if type(item) is dict])
    if colons == keys:
        return True
    try:
        return b"\\u003" not in body and orjson.dumps(document).count(b":") == colons
    except orjson.JSONEncodeError:  # it is nested deeply
        return False


def parse_body(body: bytes, max_bytes: int) -> dict[str, Any]:
    """Takes all that the protocol does: NaN and Infinity, any integer, bytes after the object."""
    _check_cost(_costs(body, max_bytes)[1], max_bytes)
    try:
        text = body.decode("utf-8-sig").lstrip()
        try:
            document, end = _DECODER.raw_decode(text)
        except json.JSONDecodeError as error:
            if not text.startswith(("Inf", "-Inf", "-NaN"), error.pos):
                raise
            text = _STRING_OR_ODD_NUMBER.sub(lambda m: _USUAL_SPELLINGS.get(m[0], m[0]), text)
            document, end = _DECODER.raw_decode(text)
    except RecursionError:
        raise InvalidInput("The body is nested far deeper than max_json_depth.") from None
    except ValueError as error:
        raise InvalidInput(f"The body is not JSON: {error}.") from None
    if _ANOTHER_VALUE.match(text, end):
        raise InvalidInput(
            "The body holds more than one JSON value, as in JSON Lines. Send one object, with all "
            "the rows in its list."
        )
    return _as_object(document)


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
