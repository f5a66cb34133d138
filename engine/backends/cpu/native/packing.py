"""Lays weights out as the kernels read them."""

import numpy as np

from engine.dtypes import Array
from native.binding import Library

_LINE_FLOATS = 16
_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])  # and infinity, as in winograd.c


def padded(array: Array, library: Library) -> Array:
    """With zeros that fill the last axis to whole vectors."""
    spare = -array.shape[-1] % library.lanes
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, spare)]) if spare else array


def _aligned(floats: int) -> Array:
    """No vector that is read from it straddles two cache lines."""
    space = np.empty(floats + _LINE_FLOATS, np.float32)
    start = -space.ctypes.data // space.itemsize % _LINE_FLOATS
    return space[start : start + floats]


def panels(matrix: Array, library: Library) -> Array:
    """Of a matrix whose columns are its last axis, and whose rows are all the others."""
    *rows, columns = matrix.shape
    whole = columns - columns % library.panel
    rest = padded(matrix[..., whole:], library)
    packed = _aligned(matrix[..., :whole].size + rest.size)
    source = np.moveaxis(matrix[..., :whole].reshape(*rows, -1, library.panel), -2, 0)
    packed[: source.size].reshape(source.shape)[...] = source
    packed[source.size :].reshape(rest.shape)[...] = rest
    return packed


def strips(weights: Array, library: Library, multiple: int) -> Array:
    """Of bytes or bfloat16s, as in narrow.h. Zeros fill each tap's channels to whole words of four
    bytes, the words to a `multiple`, and the columns to whole strips."""
    *_, channels, columns = weights.shape
    per_word, width = 4 // weights.itemsize, 2 * library.lanes
    spare = [(0, 0), (0, -channels % per_word), (0, -columns % width)]
    taps = np.pad(weights.reshape(-1, channels, columns), spare)
    words = taps.reshape(-1, per_word, taps.shape[-1] // width, width)
    count, depth = words.shape[2], len(words) + -len(words) % multiple
    packed = _aligned(count * depth * width)
    target = packed.view(weights.dtype).reshape(count, depth, width, per_word)
    target[:, len(words) :] = 0
    for part in range(per_word):  # all at once, NumPy's inner loop would be one word long
        target[:, : len(words), :, part] = words[:, part].swapaxes(0, 1)
    return packed


def winograd_filter(kernel: Array, library: Library) -> Array:
    """A 3x3 filter's values at each pair of points, with the interpolation's divisors."""
    gaps = _POINTS[:, None] - _POINTS + np.eye(len(_POINTS))
    line = np.vstack([np.vander(_POINTS, 3, increasing=True) / gaps.prod(1)[:, None], [0, 0, 1]])
    grid, planes = np.kron(line, line), np.empty((36, *kernel.shape[2:]), np.float32)
    for channel in range(kernel.shape[2]):  # in float64, which would be large all at once
        planes[:, channel] = grid @ kernel[:, :, channel].reshape(9, -1)
    return panels(planes, library)


def channel_weights(kernel: Array, library: Library) -> Array:
    """How much each input channel can matter. A floor lets a huge value show on any of them."""
    return padded(np.abs(kernel).max((0, 1, 3)).clip(1e-6), library)


def flipped_panels(matrix: Array, library: Library) -> Array:
    return panels(matrix.T, library)


def depthwise_filter(kernel: Array, library: Library) -> Array:
    return padded(kernel[..., 0], library)
