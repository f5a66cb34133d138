"""A batch whose requests have not been joined yet, so that they are copied only once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.dtypes import Array


class Parts:
    """Stands for the concatenation of `arrays`."""

    def __init__(self, arrays: Sequence[Array | Parts]) -> None:
        self.arrays: list[Array] = []
        for each in arrays:
            self.arrays += each.arrays if isinstance(each, Parts) else [each]
        self.dtype = self.arrays[0].dtype
        self.shape = (sum(map(len, self.arrays)), *self.arrays[0].shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.concatenate(self.arrays, dtype=dtype)

    def __getitem__(self, rows: slice) -> Parts:
        start, stop, _ = rows.indices(len(self))
        chosen = []
        for array in self.arrays:
            if start < len(array) and stop > 0:
                chosen.append(array[max(start, 0) : stop])
            start, stop = start - len(array), stop - len(array)
        return Parts(chosen)

    def padded(self, rows: int) -> Parts:
        """With copies of the first row, which are as valid as it is."""
        filling = np.broadcast_to(self.arrays[0][:1], (rows - len(self), *self.shape[1:]))
        return Parts([self, filling])


Input = Array | Parts


def copy_into(target: Array, source: Input) -> None:
    if isinstance(source, Parts):
        np.concatenate(source.arrays, out=target)
    else:
        target[...] = source


def joined(source: Any) -> Any:
    return np.asarray(source) if isinstance(source, Parts) else source
