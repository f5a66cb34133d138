"""From what callers pass to arrays of a given dtype. Floats are rounded; integers never change.

Each function raises TypeError, ValueError or OverflowError for what does not fit.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from savedserve_client import dtypes
from savedserve_client.dtypes import BFLOAT16, DType
from savedserve_client.results import Array

REFUSALS = (TypeError, ValueError, OverflowError)


def own_dtype(value: Any) -> DType:
    """For a server that does not describe its models. As in TensorFlow, lists are of 32 bits."""
    array = np.asarray(value)
    if array.dtype.kind in "OSTU":
        return dtypes.STRING
    name = array.dtype.name
    if not hasattr(value, "dtype"):
        name = {"float64": "float32", "int64": "int32"}.get(name, name)
    return dtypes.named(name)


def to_bytes(text: Any) -> bytes:
    if isinstance(text, str):
        return text.encode()
    if isinstance(text, bytes | bytearray | memoryview):
        return bytes(text)
    if isinstance(text, list | tuple | np.ndarray):
        raise ValueError("its rows differ in length")
    raise TypeError(f"it holds a value of type {type(text).__name__}")


def to_strings(value: Any, convert: Callable[[Any], bytes] = to_bytes) -> Array:
    items = np.array(_without_buffers(value), object)
    return np.array([convert(item) for item in items.ravel()], object).reshape(items.shape)


def _without_buffers(value: Any) -> Any:
    """NumPy would take these for rows of numbers."""
    if isinstance(value, list | tuple):
        return [_without_buffers(item) for item in value]
    return bytes(value) if isinstance(value, bytearray | memoryview) else value


def to_numbers(value: Any, dtype: DType) -> Array:
    if type(value) is not np.ndarray and np.ma.is_masked(value):
        raise ValueError("some values are masked. Fill them first")
    array = np.asarray(value)
    if array.dtype.kind == "O":  # as pandas gives mixed columns
        for item in array.ravel():
            if item is None or isinstance(item, str | bytes):
                raise TypeError(f"it holds {'None' if item is None else 'text'}")
        array = np.asarray(value := array.tolist())
    if array.dtype.name == BFLOAT16.name:
        array = array.astype(np.float32)
    if array.dtype == dtype.numpy and dtype is not BFLOAT16:
        return array
    if not array.size:
        return np.empty(array.shape, dtype.numpy)
    kind, wants_integers = array.dtype.kind, dtype.numpy.kind in "biu"
    if wants_integers and kind in "fO" and not hasattr(value, "dtype"):
        return _to_integers(_exact_integers(value), dtype)
    if kind not in "biufc" or (kind == "c" and dtype.numpy.kind != "c"):
        raise TypeError(f"it holds {'text' if kind in 'STU' else f'{array.dtype} values'}")
    return _to_integers(array, dtype) if wants_integers else _to_floats(array, dtype)


def _exact_integers(value: Any) -> Array:
    """NumPy reads [2**53 + 1, 1.0] as floats, and so rounds the first."""
    items = np.array(value, object)
    for item in items.ravel():
        if not isinstance(item, Integral) and not float(item).is_integer():
            raise ValueError(f"{item} is no whole number")
    return np.array([int(item) for item in items.ravel()], object).reshape(items.shape)


def _to_integers(array: Array, dtype: DType) -> Array:
    if array.dtype.kind == "f":
        _refuse(array, ~np.isfinite(array) | (array != np.trunc(array)), "is no whole number")
    least, most = _bounds(dtype.numpy)
    for extreme in (int(array.min()), int(array.max())):
        if not least <= extreme <= most:
            raise OverflowError(f"{extreme} is outside its range")
    return array.astype(dtype.numpy)


def _bounds(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _to_floats(array: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        cast = array.astype(dtype.numpy)
        if dtype is BFLOAT16:
            cast = _rounded_to_bfloat16(cast)
        if (infinite := np.isinf(cast)).any():
            _refuse(array, infinite & np.isfinite(array), "is outside its range")
        if array.dtype.kind in "iu":
            changed = cast.real.astype(array.dtype) != array
            # One that was rounded up past its own dtype comes back as the processor pleases.
            changed |= cast.real >= np.float64(_bounds(array.dtype)[1] + 1)
            _refuse(array, changed, "would be rounded. If that is meant, pass floats")
    return cast


def _rounded_to_bfloat16(floats: Array) -> Array:
    """To the nearest, with ties to even. The low half of each float32 is then zero."""
    bits = np.where(np.isnan(floats), np.float32("nan"), floats).ravel().view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16
    return rounded.view(np.float32).reshape(floats.shape)


def _refuse(array: Array, faulty: Any, why: str) -> None:
    if faulty.any():
        raise ValueError(f"{array[faulty][0]} {why}")
