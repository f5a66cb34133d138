"""Image resizing. Positions are computed in float32, because their rounding picks the pixels."""

from collections.abc import Callable
from functools import partial

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.limits import check_allocation, check_deadline
from engine.ops.arguments import of_rank, of_shape, zeros
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.rows import per_image_rows
from engine.ops.rules.shapes import resize_shape

# For each output cell of one axis, the input cells and their weights: two of [output, taps].
Taps = tuple[Array, Array]
_CUBIC_STEPS = 1024  # ResizeBicubic rounds positions to this fraction of a pixel


def _axes(images: Array, size: Array) -> list[tuple[int, int]]:
    """The old and the new size of the height, then of the width."""
    batch, *old, channels = of_rank(images, 4, "images").shape
    new = of_shape(size, (2,), "size").tolist()
    if min(*old, *new, channels) <= 0:
        raise InvalidInput(
            f"Cannot resize images of shape {images.shape} to {new}: sizes must be positive."
        )
    check_allocation((max(batch, 1), *new, channels), np.float32)
    return list(zip(old, new, strict=True))


def _scale(old: int, new: int, align_corners: bool) -> np.float32:
    ends = int(align_corners and min(old, new) > 1)
    return np.float32(old - ends) / np.float32(new - ends)


def _positions(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Where each output cell lies in the input, measured from the image's edge if half-pixel."""
    if align_corners and half_pixel_centers:
        raise InvalidInput("align_corners and half_pixel_centers exclude each other.")
    cells = np.arange(new, dtype=np.float32) + 0.5 * half_pixel_centers
    return cells * _scale(old, new, align_corners)


@op("ResizeNearestNeighbor", shape=resize_shape, rows=[per_image_rows])
def resize_nearest(
    images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    picks = [_nearest(*axis, align_corners, half_pixel_centers) for axis in _axes(images, size)]
    return images[:, picks[0][:, None], picks[1]]


def _nearest(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    positions = _positions(old, new, align_corners, half_pixel_centers).astype(np.float64)
    return (positions + 0.5 * align_corners).astype(np.intp).clip(max=old - 1)


@op("ResizeNearestNeighborGrad")
def nearest_gradient(
    gradients: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    result = widen(gradients)
    for axis, (new, old) in enumerate(_axes(gradients, size), 1):
        picks = _nearest(old, new, align_corners, half_pixel_centers)
        result = summed_into(result, picks, old, axis)
    return result


@op("ResizeBilinear", shape=resize_shape, rows=[per_image_rows])
def resize_bilinear(
    images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    return bilinear(images, size, align_corners, half_pixel_centers, np.dtype(np.float32))


def bilinear(
    images: Array, size: Array, align_corners: bool, half_pixel_centers: bool, dtype: DType
) -> Array:
    neighbours = [
        _between(*axis, align_corners, half_pixel_centers) for axis in _axes(images, size)
    ]
    if images.shape[1:3] == tuple(size):
        return images
    (rows, down), (columns, across) = neighbours
    needed, rows = np.unique(rows, return_inverse=True)
    if len(needed) < images.shape[1]:
        images = images.take(needed, 1)
    # Repeating the fractions for each channel keeps NumPy's inner loop long.
    wide = _blend(images, columns, across[:, None].repeat(images.shape[3], 1).astype(dtype), axis=2)
    return _blend(wide, rows, down[:, None, None].astype(dtype), axis=1)


def _between(
    old: int, new: int, align_corners: bool, half_pixel_centers: bool
) -> tuple[Array, Array]:
    """The input cells on either side of each output cell, and the second one's share."""
    positions = _positions(old, new, align_corners, half_pixel_centers)
    positions -= 0.5 * half_pixel_centers
    pair = np.stack([np.floor(positions), np.ceil(positions)])
    return pair.astype(np.intp).clip(0, old - 1), positions - pair[0]


@op("ResizeBilinearGrad")
def bilinear_gradient(
    gradients: Array, images: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    size = np.array(of_rank(images, 4, "original_image").shape[1:3])
    for axis, (new, old) in enumerate(_axes(gradients, size), 1):
        pair, shares = _between(old, new, align_corners, half_pixel_centers)
        second = gradients * shares.reshape(-1, *[1] * (3 - axis))
        parts = np.concatenate([gradients - second, second], axis)
        gradients = summed_into(parts, pair.ravel(), old, axis)
    return gradients


def _blend(images: Array, pairs: Array, fractions: Array, axis: int) -> Array:
    first, result = (
        images.take(cells, axis).astype(fractions.dtype, copy=False) for cells in pairs
    )
    result -= first
    result *= fractions
    result += first
    return result


def _resample(images: Array, rows: Taps, columns: Taps) -> Array:
    passes = [(1, rows), (2, columns)]
    # The axis that shrinks most goes first, which keeps the half-resized image small.
    passes.sort(key=lambda item: len(item[1][0]) / images.shape[item[0]])
    for axis, (cells, weights) in passes:
        cells = cells.astype(np.intp).clip(0, images.shape[axis] - 1)
        result = np.zeros((*images.shape[:axis], len(cells), *images.shape[axis + 1 :]), np.float32)
        for tap, weight in zip(cells.T, weights.T.astype(np.float32), strict=True):
            check_deadline()
            factor = (
                weight[:, None, None] if axis == 1 else weight[:, None].repeat(images.shape[3], 1)
            )
            part = images.take(tap, axis).astype(np.float32, copy=False)
            # Spans are padded to one length, and a NaN just outside of one must stay out.
            np.add(result, part * factor, out=result, where=weight.all() or factor != 0)
        images = result
    return images


def _normalised(weights: Array) -> Array:
    total = weights.sum(1, keepdims=True)
    return np.where(np.abs(total) >= 1000 * np.finfo(np.float32).tiny, weights / total, 0)


def _cubic(x: Array, sharpness: float = -0.5) -> Array:
    near = ((sharpness + 2) * x - (sharpness + 3)) * x * x + 1
    far = sharpness * (((x - 5) * x + 8) * x - 4)
    return np.where(x < 1, near, np.where(x < 2, far, 0))


@op("ResizeBicubic", shape=resize_shape, rows=[per_image_rows])
def resize_bicubic(
    images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    def taps(old: int, new: int) -> Taps:
        positions = _positions(old, new, align_corners, half_pixel_centers)[:, None]
        positions -= 0.5 * half_pixel_centers
        start, offsets = np.floor(positions), np.arange(-1, 3)
        distances = np.abs(np.rint((positions - start) * _CUBIC_STEPS) / _CUBIC_STEPS - offsets)
        cells = start + offsets
        if half_pixel_centers:  # cells outside are left out, where the older form repeats the edge
            return cells, _normalised(_cubic(distances) * ((cells >= 0) & (cells < old)))
        return cells, _cubic(distances, -0.75)

    return _resample(images, *(taps(*sizes) for sizes in _axes(images, size)))


@op("ResizeArea", shape=resize_shape, rows=[per_image_rows])
def resize_area(images: Array, size: Array, *, align_corners: bool) -> Array:
    def taps(old: int, new: int) -> Taps:
        scale = _scale(old, new, align_corners)
        edges = np.arange(new + 1, dtype=np.float32)[:, None] * scale
        cells = np.floor(edges[:-1]) + np.arange(int(scale) + 2)
        covered = np.minimum(cells + 1, edges[1:]) - np.maximum(cells, edges[:-1])
        return cells, covered.clip(min=0) / scale

    return _resample(images, *(taps(*sizes) for sizes in _axes(images, size)))


def _lanczos(radius: int, x: Array) -> Array:
    return np.where(x > radius, 0, np.where(x <= 1e-3, 1, np.sinc(x) * np.sinc(x / radius)))


def _mitchell(x: Array) -> Array:
    near = (7 / 6 * x - 2) * x * x + 8 / 9
    far = ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, near, np.where(x < 2, far, 0))


# Each filter's radius, and its weight at a distance.
_FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.where(x < 1.5, np.exp(-2 * x * x), 0)),
    "box": (1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, _cubic),
    "mitchellcubic": (2, _mitchell),
}


@op("ScaleAndTranslate", shape=resize_shape, rows=[per_image_rows])
def scale_and_translate(
    images: Array,
    size: Array,
    scale: Array,
    translation: Array,
    *,
    kernel_type: str,
    antialias: bool,
) -> Array:
    if kernel_type.lower() not in _FILTERS:
        raise InvalidInput(f"kernel_type is {kernel_type!r}, not one of {', '.join(_FILTERS)}.")
    radius, weigh = _FILTERS[kernel_type.lower()]
    of_shape(translation, (2,), "translation")
    if not (of_shape(scale, (2,), "scale") > 0).all():
        raise InvalidInput(f"scale must be positive, but is {scale.tolist()}.")

    def taps(sizes: tuple[int, int], zoom: np.float32, shift: np.float32) -> Taps:
        (old, new), step = sizes, 1 / zoom
        width = max(step, np.float32(1)) if antialias else np.float32(1)
        _, count = check_allocation((new, min(2 * np.ceil(radius * width) + 1, old)), np.float64)
        centres = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step - step * shift
        first = np.ceil(centres - radius * width - 0.5).clip(0, old - 1)
        last = np.floor(centres + radius * width - 0.5).clip(0, old - 1)
        cells = first + np.arange(count, dtype=np.float32)
        inside = (cells <= last) & (centres >= 0) & (centres <= old)
        return cells, _normalised(weigh(np.abs((cells + 0.5 - centres) * (1 / width))) * inside)

    return _resample(images, *map(taps, _axes(images, size), scale, translation))


def summed_into(values: Array, targets: Array, size: int, axis: int) -> Array:
    """The transpose of `take(targets, axis)` on an axis of `size` cells."""
    result = zeros((*values.shape[:axis], size, *values.shape[axis + 1 :]), values.dtype)
    np.add.at(np.moveaxis(result, axis, 0), targets, np.moveaxis(values, axis, 0))
    return result
