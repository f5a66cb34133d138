"""Tensors in the memory that a worker shares with the server."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shapes = tuple[tuple[int, ...], ...]
Types = tuple[str, ...]
_Arrays = list[NDArray[Any]]

MAX_MESSAGE_BYTES = 1 << 16
# A model empties the processor's caches, so each line of Python around it is slow. What follows
# from shapes alone is therefore remembered, for this many of them.
REMEMBERED = 64
_ALIGNMENT = 64
_STRING = np.dtype(object).str


class TooLarge(Exception):
    """The tensors do not fit the shared memory."""


class Shared:
    """Tensors lie one after another. Strings are their lengths, and then all their bytes."""

    def __init__(self, memory: mmap) -> None:
        self.memory, self._views = memory, lru_cache(REMEMBERED)(partial(_read, memory))

    def write(self, types: Types, shapes: Shapes, arrays: Sequence[NDArray[Any]]) -> int:
        """Returns the bytes used."""
        if _STRING in types:
            arrays = [part for array in arrays for part in _numeric_parts(array)]
            types, shapes = tuple(a.dtype.str for a in arrays), tuple(a.shape for a in arrays)
        views, size = self._views(types, shapes)
        for view, array in zip(views, arrays, strict=True):
            view[...] = array
        return size

    def read(self, types: Types, shapes: Shapes) -> tuple[_Arrays, int]:
        """Numbers are views of the memory."""
        return _read(self.memory, types, shapes) if _STRING in types else self._views(types, shapes)


def _numeric_parts(array: NDArray[Any]) -> _Arrays:
    if not array.dtype.hasobject:
        return [array]
    texts = array.ravel().tolist()
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return [lengths, np.frombuffer(b"".join(texts), np.uint8)]


def _read(memory: mmap, types: Types, shapes: Shapes) -> tuple[_Arrays, int]:
    arrays, end = [], 0

    def take(dtype: str, shape: Sequence[int]) -> NDArray[Any]:
        nonlocal end
        start = end + -end % _ALIGNMENT
        end = start + math.prod(shape) * np.dtype(dtype).itemsize
        if min(shape, default=0) < 0 or end > len(memory):
            raise TooLarge
        return np.ndarray(shape, dtype, memory, start)

    for dtype, shape in zip(types, shapes, strict=True):
        if dtype == _STRING:
            bounds = list(accumulate(take("i8", shape).ravel().tolist(), initial=0))
            if bounds != sorted(bounds):
                raise TooLarge
            joined = take("u1", bounds[-1:]).tobytes()
            texts = [joined[start:stop] for start, stop in pairwise(bounds)]
            arrays.append(np.array(texts, object).reshape(shape))
        else:
            arrays.append(take(dtype, shape))
    return arrays, end
