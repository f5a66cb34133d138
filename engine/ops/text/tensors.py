"""What the kernels for strings share."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from engine import limits
from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ops.operands import check_rank


def as_bytes(attribute: str) -> bytes:
    return attribute.encode("utf-8", "surrogateescape")


def string_scalar(tensor: Array, name: str) -> bytes:
    check_rank(tensor, 0, name)
    return tensor.item()


def items(tensor: Array) -> list[Any]:
    return tensor.ravel().tolist()


def shaped(values: Iterable[Any], shape: tuple[int, ...], dtype: DTypeLike = STRING) -> Array:
    return np.fromiter(values, dtype).reshape(shape)


def each(function: Callable[[Any], Any], tensor: Array, dtype: DTypeLike = STRING) -> Array:
    return shaped(map(function, items(tensor)), tensor.shape, dtype)


def total_length(tensor: Array) -> int:
    return sum(map(len, items(tensor)))


def check_text_size(size: int) -> None:
    """Elements share their bytes, so copying a small tensor can take any amount of memory."""
    if size > limits.max_tensor_bytes:
        raise InvalidInput(
            f"The strings need {size} bytes, but max_tensor_bytes is {limits.max_tensor_bytes}."
        )


def quoted(text: bytes) -> str:
    """The start of a user's string, for an error message."""
    return repr(text[:80].decode(errors="replace")) + ("..." if len(text) > 80 else "")


def split_lengths(splits: Array, count: int) -> Array:
    """The row lengths that `splits` gives to `count` values."""
    check_rank(splits, 1, "The row splits")
    lengths = np.diff(splits.astype(np.int64))
    if not splits.size or splits[0] != 0 or splits[-1] != count or (lengths < 0).any():
        raise InvalidInput(f"Row splits must rise from 0 to the {count} values, but are {splits}.")
    return lengths
