"""Arrays to JSON."""

import base64
from itertools import chain
from typing import Any

import numpy as np
import orjson

from engine import dtypes
from engine.dtypes import BFLOAT16, STRING, Array
from engine.errors import InvalidInput

_NUMPY = orjson.OPT_SERIALIZE_NUMPY
to_json = orjson.dumps


def tensor_json(array: Array, as_b64: bool = False) -> Any:
    """What `to_json` writes as the tensor's nested lists."""
    dtype = array.dtype
    if dtype == STRING:
        items = list(map(_b64 if as_b64 else text_or_b64, array.ravel().tolist()))
        return items if array.ndim == 1 else np.array(items, object).reshape(array.shape).tolist()
    if dtype.kind not in "fiub":
        if dtypes.is_opaque(dtype):
            raise InvalidInput(f"An output is a {dtypes.name(dtype)}, which has no JSON form.")
        is_real = dtype == BFLOAT16
        array = array.astype(np.float32) if is_real else np.stack([array.real, array.imag], -1)
    text = orjson.dumps(np.ascontiguousarray(array), option=_NUMPY)
    if not array.ndim:
        text = text[1:-1]  # it was made a vector
    if b"n" in text:
        text = _with_non_finite_tokens(text, array)
    return orjson.Fragment(text)


def rows_json(array: Array, as_b64: bool = False) -> list[Any]:
    if array.dtype == STRING:
        return tensor_json(array, as_b64)
    if array.ndim == 1 and array.size and array.dtype.kind != "c":
        return list(map(orjson.Fragment, to_json(tensor_json(array))[1:-1].split(b",")))
    return [tensor_json(row) for row in array]


def _with_non_finite_tokens(text: bytes, array: Array) -> bytes:
    """orjson writes all three as null."""
    odd = array[~np.isfinite(array)]
    tokens = np.where(np.isnan(odd), b"NaN", np.where(odd > 0, b"Infinity", b"-Infinity"))
    pieces = zip(text.split(b"null"), [*tokens.tolist(), b""], strict=True)
    return b"".join(chain.from_iterable(pieces))


def text_or_b64(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _b64(data)


def _b64(data: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(data).decode()}
