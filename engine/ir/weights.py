"""Keeps one copy of each large constant of a model, however often it is computed."""

from collections.abc import Hashable
from weakref import WeakValueDictionary

import numpy as np

from engine.dtypes import Array

LEAST_BYTES = 32 << 10
_SAMPLES = 256


class WeightStore:
    """Used from the thread that loads the model, and then only by back ends that compile late."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()
        self.resident: dict[int, Array] = {}  # what back ends read where it lies, by `id`
        self.copied_bytes = 0  # what they have made their own copies of

    def shared(self, array: Array) -> Array:
        """An equal array that is in use already, or else this one."""
        if array.nbytes < LEAST_BYTES or array.dtype.hasobject:
            return array
        sample = array.flat[:: 1 + array.size // _SAMPLES].tobytes()
        known = self._known.setdefault((array.dtype, array.shape, array.strides, sample), array)
        bits = f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}"
        is_same = known is array or np.array_equal(known.view(bits), array.view(bits))
        return known if is_same else array

    def kept(self, array: Array) -> Array:
        array = self.shared(array)
        return self.resident.setdefault(id(array), array)
