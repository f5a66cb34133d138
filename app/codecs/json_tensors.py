"""Parsed JSON to arrays. Nothing converts but an integer to a float."""

import array
import base64
import math
from itertools import chain
from typing import Any

import numpy as np

from app.codecs.json_blocks import Block
from app.codecs.json_reading import shown
from engine import dtypes
from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput, Unimplemented

max_depth = 64
_MAX_SEARCHED = 1 << 19  # values that are made Python objects, to name the one at fault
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


def to_tensor(alias: str, value: Any, dtype: DType) -> Array:
    try:
        return _tensor(value, dtype)
    except InvalidInput as error:
        raise InvalidInput(
            f"Input {alias!r} must be a {dtypes.name(dtype)} tensor, but {error}."
        ) from None


def _tensor(value: Any, dtype: DType) -> Array:
    if dtype.kind == "c":
        return _complex(value, dtype)
    if type(value) is Block:
        _check_depth(len(value.shape))
        if dtype.kind not in "bO" and (numbers := value.numbers(dtype.kind)) is not None:
            return narrowed(numbers, dtype).reshape(value.shape)
        if math.prod(value.shape) > _MAX_SEARCHED:
            raise InvalidInput("it holds numbers, of which some or all do not fit that")
        value = value.as_list()
    if type(value) is list and value and type(value[0]) is Block:
        rows = [_tensor(row, dtype) for row in value]
        if len({row.shape for row in rows}) > 1:
            raise InvalidInput("its rows differ in shape")
        _check_depth(rows[0].ndim + 1)
        return np.stack(rows)
    shape, items = _flatten(value)
    return _array(items, dtype).reshape(shape)


def _complex(value: Any, dtype: DType) -> Array:
    pairs = _tensor(value, np.finfo(dtype).dtype)
    if pairs.shape[-1:] != (2,):
        raise InvalidInput("its values are not [real, imaginary] pairs")
    return pairs.view(dtype)[..., 0]


def _flatten(value: Any) -> tuple[list[int], list[Any]]:
    """Level by level, so that the loops over items all run in C."""
    shape: list[int] = []
    items = [value]
    while items and type(first := items[0]) is list:
        shape.append(len(first))
        if len(shape) > max_depth:
            _check_depth(len(shape))
        if len(items) == 1:
            items = first
        elif set(map(type, items)) == _LIST and len(set(map(len, items))) == 1:
            items = list(chain.from_iterable(items))
        else:
            odd = next(i for i in items if type(i) is not list or len(i) != len(first))
            came = f"a list of {len(odd)}" if type(odd) is list else shown(odd)
            raise InvalidInput(f"it is ragged: a list of {len(first)} is followed by {came}")
    return shape, items


def _check_depth(depth: int) -> None:
    if depth > max_depth:
        raise InvalidInput(f"it is nested deeper than max_json_depth, which is {max_depth}")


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
