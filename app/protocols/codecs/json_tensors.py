"""Parsed JSON to arrays. Nothing converts but an integer to a float."""

import array
import base64
import math
import re
from itertools import chain
from typing import Any, NoReturn

import numpy as np

from app.protocols.codecs.json_reading import NumberList, parse_plainly, shown
from engine import dtypes
from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput, Unimplemented
from native import json_reader

MAX_RANK = 64
_NUMBER = re.compile(rb"[^][,\s]+")
_FLOAT32 = np.dtype(np.float32)
_LIST, _BOOLS, _INTEGERS, _NUMBERS = {list}, {bool}, {int}, {int, float}


def is_b64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def to_bytes(value: Any) -> bytes:
    """A string or a b64 object."""
    try:
        if type(value) is str:
            return value.encode()
        if is_b64(value):
            text = value["b64"]
            if "\n" in text or " " in text:  # MIME encoders wrap their lines
                text = "".join(text.split())
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError as error:
        raise InvalidInput(f"it holds invalid base64 or Unicode ({error})") from None
    raise InvalidInput(f'it holds {shown(value)} where a string or {{"b64": ...}} belongs')


def to_tensor(alias: str, value: Any, dtype: DType, max_depth: int = MAX_RANK) -> Array:
    try:
        return _tensor(value, dtype, max_depth)
    except InvalidInput as error:
        raise InvalidInput(
            f"Input {alias!r} must be a {dtypes.name(dtype)} tensor, but {error}."
        ) from None


def _tensor(value: Any, dtype: DType, max_depth: int) -> Array:
    if dtype.kind == "c":
        pairs = _tensor(value, np.finfo(dtype).dtype, max_depth)
        if pairs.shape[-1:] != (2,):
            raise InvalidInput("its values are not [real, imaginary] pairs")
        return pairs.view(dtype)[..., 0]
    shape, items = _flatten(value, max_depth)
    if items and type(items[0]) is NumberList:
        return _read(items, dtype).reshape(shape)
    return _array(items, dtype).reshape(shape)


def _flatten(value: Any, max_depth: int) -> tuple[list[int], list[Any]]:
    """Level by level, so that the loops over items all run in C."""
    shape: list[int] = []
    items = [value]
    while items and type(first := items[0]) is list and len(shape) <= max_depth:
        shape.append(len(first))
        if len(items) == 1:
            items = first
        elif set(map(type, items)) == _LIST and len(set(map(len, items))) == 1:
            items = list(chain.from_iterable(items))
        else:
            raise _ragged(
                first, next(i for i in items if type(i) is not list or len(i) != len(first))
            )
    if items and type(first := items[0]) is NumberList:
        shape += first.shape
        for item in items:
            if type(item) is not NumberList or item.shape != first.shape:
                raise _ragged(first, item)
    if len(shape) > max_depth:
        raise InvalidInput(f"it is nested deeper than max_json_depth, which is {max_depth}")
    return shape, items


def _ragged(first: Any, other: Any) -> InvalidInput:
    def sized(value: Any) -> str:
        if type(value) is NumberList:
            return f"a list of {' by '.join(map(str, value.shape))}"
        return f"a list of {len(value)}" if type(value) is list else shown(value)

    return InvalidInput(f"it is ragged: {sized(first)} is followed by {sized(other)}")


def _read(lists: list[NumberList], dtype: DType) -> Array:
    """Straight from the text into the dtype, but for the short floats, which C lacks."""
    is_direct = dtype.kind in "iu" or dtype == _FLOAT32
    values = np.empty((len(lists), math.prod(lists[0].shape)), dtype if is_direct else np.float64)
    if not (is_direct or dtypes.is_float(dtype)):
        _refuse(lists[0].body, lists[0].start, dtype)
    for (body, start, _), row in zip(lists, values, strict=True):
        if (stop := json_reader.read_numbers(body, start, row, values.dtype.kind)) is not None:
            _refuse(body, stop, dtype)
    return narrowed(values, dtype)


def _refuse(body: bytes, start: int, dtype: DType) -> NoReturn:
    """The first number from there on does not fit, and `_array` has the words for that."""
    token = next(_NUMBER.finditer(body, start))[0]
    _array(parse_plainly(b'{"":[%b]}' % token, 1 << 20)[""], dtype)
    raise AssertionError(token)


def _array(items: list[Any], dtype: DType) -> Array:
    if dtypes.is_float(dtype):
        _check_items(items, _NUMBERS, "a number")
        try:
            if dtype == _FLOAT32:  # the same rounding, in a third of the time
                return np.frombuffer(array.array("f", items), dtype)
            return narrowed(np.array(items, np.float64), dtype)
        except OverflowError:  # an integer beyond every float
            return narrowed(np.array([to_float(item) for item in items]), dtype)
    if dtype == STRING:
        return np.array(list(map(to_bytes, items)), STRING)
    if dtype.kind == "b":
        _check_items(items, _BOOLS, "true or false")
    elif dtype.kind in "iu":
        _check_items(items, _INTEGERS, "an integer")
    else:
        raise Unimplemented(f"A {dtypes.name(dtype)} tensor has no JSON form.")
    try:
        return np.array(items, dtype)
    except OverflowError:
        raise _out_of_range(dtype) from None


def to_float(number: float) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _check_items(items: list[Any], allowed: set[Any], expected: str) -> None:
    if not allowed.issuperset(map(type, items)):
        odd = next(item for item in items if type(item) not in allowed)
        raise InvalidInput(f"it holds {shown(odd)} where {expected} belongs")


def narrowed(values: Array, dtype: DType) -> Array:
    """Floats round, and overflow to infinity. Integers must fit."""
    if values.dtype == dtype:
        return values
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        if values.size and (values.min() < bounds.min or values.max() > bounds.max):
            raise _out_of_range(dtype)
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def _out_of_range(dtype: DType) -> InvalidInput:
    bounds = np.iinfo(dtype)
    return InvalidInput(f"it holds a value outside {bounds.min} to {bounds.max}")
