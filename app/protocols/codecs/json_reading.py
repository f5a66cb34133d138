"""Parses a request body.

The standard library's parser defines what is read, and words every error. The native one gives the
same for any ordinary document, and leaves long lists of numbers as text until their dtype is known.
"""

import json
import re
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

from engine.errors import InvalidInput
from engine.system import memory
from native import json_reader

_LEAST_NUMBERS = 65  # of a NumberList, so that no list of sizes is one
_SURROGATE = re.compile("[\ud800-\udfff]")
_STRING_OR_ODD_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"?|-NaN|Inf(?!inity)')
_USUAL_SPELLINGS = {"-NaN": "NaN", "Inf": "Infinity"}
_ANOTHER_VALUE = re.compile(r"[\s,\ufeff]*+[{\[]")
# About the bytes of Python objects that each mark leads to.
_COSTS = {b",": 48, b"[": 80, b"{": 224, b'"': 32}


class NumberList(NamedTuple):
    """Nested lists that are regular, and hold numbers alone."""

    body: bytes
    start: int
    shape: tuple[int, ...]


def parse_json(body: bytes, max_bytes: int, with_tensors: bool = False) -> dict[str, Any]:
    """`max_bytes` bounds what it is made into. Only `with_tensors` may that hold NumberLists."""
    may_be_dear = len(body) * _COSTS[b"{"] > min(max_bytes, memory.LARGE_BYTES)
    check = partial(_check_marks, max_bytes) if may_be_dear else None
    document = json_reader.parse(body, _LEAST_NUMBERS if with_tensors else 0, NumberList, check)
    return parse_plainly(body, max_bytes) if document is None else _as_object(document)


def _check_marks(max_bytes: int, *counts: int) -> None:
    cost = sum(count * each for count, each in zip(counts, _COSTS.values(), strict=True))
    if cost > max_bytes:
        raise InvalidInput(
            f"The body has too many values: parsed, they would take about {cost} bytes, and "
            f"max_json_bytes allows this body {max_bytes}. Send less at once, or use gRPC."
        )
    memory.check_room(cost)


def _unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers disagree on which of two counts."""
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidInput(f"An object in the body has the key {key[:40]!r} more than once.")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_members)


def parse_plainly(body: bytes, max_bytes: int) -> dict[str, Any]:
    """Takes all that the protocol does: NaN and Infinity, any integer, bytes after the object."""
    _check_marks(max_bytes, *map(body.count, _COSTS))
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
