"""Tensors in the memory that a worker shares with the server."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
MAX_MESSAGE_BYTES = 1 << 16
_ALIGNMENT = 64


class TooLarge(Exception):
    """The tensors do not fit the shared memory."""


def write(memory: mmap, arrays: Sequence[NDArray[Any]]) -> int:
    """Returns the bytes used. Strings are their lengths, and then all their bytes."""
    end = 0
    for array in arrays:
        parts = [array]
        if array.dtype.hasobject:
            texts = array.ravel().tolist()
            lengths = np.fromiter(map(len, texts), np.int64, len(texts))
            parts = [lengths, np.frombuffer(b"".join(texts), np.uint8)]
        for part in parts:
            if end + part.nbytes > len(memory):
                raise TooLarge
            np.ndarray(part.shape, part.dtype, memory, end)[...] = part
            end = _aligned(end + part.nbytes)
    return end


def read(
    memory: mmap, dtypes: Sequence[np.dtype[Any]], shapes: Sequence[Shape]
) -> tuple[list[NDArray[Any]], int]:
    """Numbers are views of the memory. Raises ValueError or TypeError unless all lies within it."""
    arrays, end = [], 0
    for dtype, shape in zip(dtypes, shapes, strict=True):
        if min(shape, default=0) < 0:
            raise ValueError("a size is negative")
        array: NDArray[Any]
        if dtype.hasobject:
            lengths = np.ndarray(math.prod(shape), np.int64, memory, end).tolist()
            bounds = list(accumulate(lengths, initial=_aligned(end + 8 * len(lengths))))
            if min(lengths, default=0) < 0 or bounds[-1] > len(memory):
                raise ValueError("a string is out of bounds")
            array = np.array([memory[a:b] for a, b in pairwise(bounds)], object).reshape(shape)
            end = _aligned(bounds[-1])
        else:
            array = np.ndarray(shape, dtype, memory, end)
            end = _aligned(end + array.nbytes)
        arrays.append(array)
    return arrays, end


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT
