"""Ops that summarise or copy out the windows of an image or a volume."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from engine.dtypes import Array, DType, is_float
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import shape_of_rank, static_shape
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.arguments import filled, of_rank, of_shape, vector, zeros
from engine.ops.core.padding import cropped, padded
from engine.ops.core.window_geometry import Window, windowed_shape
from engine.ops.core.windows import (
    Sliding,
    Windows,
    by_axis,
    channels_last,
    in_layout,
    sliding_of,
    spatial_steps,
)
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.rows import per_image_rows


def _lowest(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype).min if is_float(dtype) else np.iinfo(dtype).min


def _pooling(images: Array, ksize: Sequence[int], sliding: Sliding) -> tuple[Array, Windows]:
    """The images with their channels last, and the windows over them."""
    images = sliding.read(images)
    window = spatial_steps(ksize, images.ndim - 2, sliding.layout, "ksize")
    return images, sliding.windows(images.shape, window)


def _pooled_shape(images: Array, windows: Windows) -> tuple[int, ...]:
    return (len(images), *windows.output, images.shape[-1])


@op("Pool", schema="", shape=windowed_shape, rows=[per_image_rows])
def pool(images: Array, *, kind: str, window: tuple[int, ...], sliding: Sliding) -> Array:
    """The "Max", "Maximum" or "Mean" of each window, of which the padding is no part.

    Max is TensorFlow's, which is at least the lowest finite number. Maximum is XLA's, which is not.
    """
    images = sliding.read(images)
    windows = sliding.windows(images.shape, window)
    if kind == "Mean":
        return in_layout(_mean(images, windows), sliding.layout)
    least = -np.inf if kind == "Maximum" else None
    return in_layout(_largest(images, windows, least), sliding.layout)


def _largest(images: Array, windows: Windows, least: float | None = None) -> Array:
    if any(max(m) >= size for m, size in zip(windows.margins, windows.window, strict=True)):
        raise InvalidInput(f"Paddings {windows.margins} must be less than {windows.window}.")
    lowest, images = least or _lowest(images.dtype), widen(images)
    result = filled(_pooled_shape(images, windows), lowest, images.dtype)
    for _, cells in windows.taps(padded(images, windows.all_margins, lowest)):
        np.fmax(result, cells, out=result)  # NaN is never the largest
    return result


def _mean(images: Array, windows: Windows) -> Array:
    images = widen(images)
    result = zeros(_pooled_shape(images, windows), images.dtype)
    for _, cells in windows.taps(padded(images, windows.all_margins)):
        result += cells
    result /= _cell_counts(images, windows)
    return result


@op("MaxOverChannels", schema="MaxPool")
def max_over_channels(
    images: Array, *, ksize: Sequence[int], strides: Sequence[int], data_format: str
) -> Array:
    images = channels_last(of_rank(images, 4, "input"), data_format)
    *others, depth = by_axis(ksize, data_format)
    count, left_over = divmod(images.shape[-1], depth)
    if set(others) != {1} or by_axis(strides, data_format)[-1] != depth or left_over:
        raise InvalidInput(
            f"Pooling over {images.shape[-1]} channels must cut them, and no other axis, into "
            f"equal parts, but ksize is {list(ksize)} and strides is {list(strides)}."
        )
    return in_layout(images.reshape(*images.shape[:-1], count, depth).max(-1), data_format)


@op("MaxPoolV2")
def max_pool_by_tensors(
    images: Array, ksize: Array, strides: Array, *, padding: str, data_format: str
) -> Array:
    sizes = of_shape(ksize, (4,), "ksize").tolist()
    steps = of_shape(strides, (4,), "strides").tolist()
    if by_axis(sizes, data_format)[-1] > 1:
        return max_over_channels(images, ksize=sizes, strides=steps, data_format=data_format)
    pooling = _pooling(images, sizes, sliding_of(steps, padding, data_format))
    return in_layout(_largest(*pooling), data_format)


@op("MaxPoolWithArgmax")
def max_pool_with_argmax(
    images: Array,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool,
) -> tuple[Array, Array]:
    images, windows = _pooling(images, ksize, sliding_of(strides, padding))
    numbered = images.shape if include_batch_in_index else (1, *images.shape[1:])
    numbered = numbered if images.size else images.shape
    positions = np.arange(math.prod(numbered)).reshape(numbered)
    shape, lowest = _pooled_shape(images, windows), _lowest(images.dtype)
    best, where = filled(shape, lowest, images.dtype), filled(shape, -1, positions.dtype)
    for (_, cells), (_, places) in zip(
        windows.taps(padded(images, windows.all_margins, lowest)),
        windows.taps(padded(positions, windows.all_margins, -1)),
        strict=True,
    ):
        better = ((cells > best) | (where < 0)) & (places >= 0)
        np.copyto(best, cells, where=better)
        np.copyto(where, places, where=better)
    return best, where


def _cell_counts(images: Array, windows: Windows) -> Array:
    """The padding is not part of a mean."""
    if not images.size:
        return np.ones((), images.dtype)
    counts = []
    for axis, size in enumerate(images.shape[1:-1]):
        starts = np.arange(windows.output[axis]) * windows.strides[axis] - windows.margins[axis][0]
        counts.append((starts + windows.window[axis]).clip(max=size) - starts.clip(min=0))
    return reduce(np.multiply.outer, counts)[..., None].astype(images.dtype)


def _pooled(values: Array, images: Array, windows: Windows, sliding: Sliding) -> Array:
    return of_shape(widen(sliding.read(values)), _pooled_shape(images, windows), "The pooled input")


@op("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_gradient(
    shape: Array,
    gradients: Array,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str,
) -> Array:
    sliding = sliding_of(strides, padding, data_format)
    blank = zeros(vector(shape, "orig_input_shape"), widen(gradients).dtype)
    images, windows = _pooling(blank, ksize, sliding)
    shares = _pooled(gradients, images, windows, sliding) / _cell_counts(images, windows)
    result = padded(images, windows.all_margins)
    for _, cells in windows.taps(result):
        cells += shares
    return in_layout(cropped(result, windows.all_margins), data_format)


@op("MaxPoolGrad", "MaxPool3DGrad")
def max_pool_gradient(
    images: Array,
    maxima: Array,
    gradients: Array,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str,
    explicit_paddings: Sequence[int] = (),
) -> Array:
    """In an image, a window's first maximum takes all. In a volume, each near one does."""
    sliding = sliding_of(strides, padding, data_format, (), explicit_paddings)
    images, windows = _pooling(widen(images), ksize, sliding)
    maxima, gradients = (_pooled(x, images, windows, sliding) for x in (maxima, gradients))
    source = padded(images, windows.all_margins, _lowest(images.dtype))
    if images.ndim == 4:
        maxima = reduce(np.fmax, (cells for _, cells in windows.taps(source)))
    result, unclaimed = np.zeros_like(source), np.ones(maxima.shape, bool)
    for (_, cells), (_, targets) in zip(windows.taps(source), windows.taps(result), strict=True):
        if images.ndim == 4:
            chosen = unclaimed & (cells == maxima)
            unclaimed &= ~chosen
        else:
            chosen = np.abs(cells - maxima) < 1e-5
        np.add(targets, gradients, out=targets, where=chosen)
    return in_layout(cropped(result, windows.all_margins), data_format)


@op("MaxPoolGradV2")
def max_pool_gradient_by_tensors(
    images: Array,
    maxima: Array,
    gradients: Array,
    ksize: Array,
    strides: Array,
    *,
    padding: str,
    data_format: str,
) -> Array:
    return max_pool_gradient(
        images,
        maxima,
        gradients,
        ksize=of_shape(ksize, (4,), "ksize").tolist(),
        strides=of_shape(strides, (4,), "strides").tolist(),
        padding=padding,
        data_format=data_format,
    )


def patch_window(node: Node, extent: tuple[int, ...]) -> Window:
    attrs = node.attrs
    require(len(extent) == 2 and len(attrs["strides"]) == len(attrs["rates"]) == 4)
    pads = None if attrs["padding"] == "SAME" else ((0, 0), (0, 0))
    return Window(True, extent, attrs["strides"][1:3], attrs["rates"][1:3], pads)


def _dilation_shape(node: Node) -> Shape:
    batch, *spatial, channels = shape_of_rank(node.inputs[0], 4)
    window = patch_window(node, static_shape(node.inputs[1])[:2])
    return (batch, *window.output_sizes(tuple(spatial)), channels)


@op("Dilation2D", shape=_dilation_shape, rows=[per_image_rows])
def dilation(
    images: Array, filters: Array, *, strides: Sequence[int], rates: Sequence[int], padding: str
) -> Array:
    _, *sizes, channels = of_rank(images, 4, "input").shape
    window = of_shape(filters, (*filters.shape[:2], channels), "filter").shape[:2]
    sliding = sliding_of(strides, padding, dilations=rates)
    windows = sliding.windows(sliding.read(images).shape, window)
    result = filled(_pooled_shape(images, windows), _lowest(images.dtype), images.dtype)
    inside = padded(np.ones((1, *sizes, 1), bool), windows.all_margins)
    for (place, cells), (_, real) in zip(
        windows.taps(padded(images, windows.all_margins)), windows.taps(inside), strict=True
    ):
        np.fmax(result, cells + filters[place], out=result, where=real)
    return result


def _image_patches_shape(node: Node) -> Shape:
    batch, height, width, channels = shape_of_rank(node.inputs[0], 4)
    window = patch_window(node, node.attrs["ksizes"][1:3])
    return (batch, *window.output_sizes((height, width)), dims.product([*window.sizes, channels]))


@op("ExtractImagePatches", shape=_image_patches_shape, rows=[per_image_rows])
@op("ExtractVolumePatches")
def extract_patches(
    images: Array,
    *,
    ksizes: Sequence[int],
    strides: Sequence[int],
    padding: str,
    rates: Sequence[int] = (),
) -> Array:
    images, windows = _pooling(images, ksizes, sliding_of(strides, padding, dilations=rates))
    shape = (len(images), *windows.output, math.prod(windows.window) * images.shape[-1])
    check_allocation(shape, images.dtype)
    return windows.view(images).copy().reshape(shape)
