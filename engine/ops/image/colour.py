"""Colour spaces, colour adjustments and drawing."""

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ops.operands import check_min_rank, widen
from engine.ops.registry import op
from engine.ops.rules.kinds import LAST_AXIS
from engine.ops.rules.rows import inner_axes
from engine.ops.rules.shapes import same_shape
from engine.ops.sparse.tensor import check_ranks

_YELLOW, _BLUE, _RED, _LIME = (1, 1, 0), (0, 0, 1), (1, 0, 0), (0, 1, 0)
_PURPLE, _OLIVE, _MAROON, _NAVY = (0.5, 0, 0.5), (0.5, 0.5, 0), (0.5, 0, 0), (0, 0, 0.5)
_AQUA, _FUCHSIA = (0, 1, 1), (1, 0, 1)
_BOX_COLOURS = _YELLOW, _BLUE, _RED, _LIME, _PURPLE, _OLIVE, _MAROON, _NAVY, _AQUA, _FUCHSIA


def _planes(images: Array, least_rank: int) -> Array:
    check_min_rank(images, least_rank, "images")
    if images.shape[-1] != 3:
        raise InvalidInput(f"The images must have 3 channels, but have shape {images.shape}.")
    return np.moveaxis(widen(images), -1, 0)


def _hue_value_chroma(images: Array, least_rank: int) -> tuple[Array, Array, Array]:
    """The hue is in sixths of a turn."""
    red, green, blue = _planes(images, least_rank)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    without_red = np.where(green == value, (blue - red) / chroma + 2, (red - green) / chroma + 4)
    hue = np.where(red == value, (green - blue) / chroma, without_red)
    return np.where(chroma > 0, np.where(hue < 0, hue + 6, hue), 0), value, chroma


def _to_rgb(hue: Array, value: Array, chroma: Array) -> Array:
    shares = abs(hue - 3) - 1, 2 - abs(hue - 2), 2 - abs(hue - 4)
    return np.stack([value - chroma * (1 - share.clip(0, 1)) for share in shares], axis=-1)


@op("RGBToHSV", like=LAST_AXIS)
def rgb_to_hsv(images: Array) -> Array:
    hue, value, chroma = _hue_value_chroma(images, 1)
    return np.stack([hue / 6, np.where(value > 0, chroma / value, 0), value], axis=-1)


@op("HSVToRGB", like=LAST_AXIS)
def hsv_to_rgb(images: Array) -> Array:
    hue, saturation, value = _planes(images, 1)
    return _to_rgb(hue * 6, value, saturation * value)


@op("AdjustHue", shape=same_shape, rows=[inner_axes(3)])
def adjust_hue(images: Array, delta: Array) -> Array:
    check_ranks(0, delta=delta)
    hue, value, chroma = _hue_value_chroma(images, 3)
    return _to_rgb((hue + delta * 6) % 6, value, chroma)


@op("AdjustSaturation", shape=same_shape, rows=[inner_axes(3)])
def adjust_saturation(images: Array, scale: Array) -> Array:
    check_ranks(0, scale=scale)
    hue, value, chroma = _hue_value_chroma(images, 3)
    return _to_rgb(hue, value, np.where(value > 0, (chroma * scale).clip(0, value), 0))


@op("AdjustContrastv2", shape=same_shape, rows=[inner_axes(3)])
def adjust_contrast(images: Array, factor: Array) -> Array:
    check_min_rank(images, 3, "images")
    check_ranks(0, contrast_factor=factor)
    if not images.size:
        return images
    totals = images.sum(axis=(-3, -2), keepdims=True, dtype=np.float64)
    means = (totals / (images.shape[-3] * images.shape[-2])).astype(np.float32)
    return (images - means) * factor + means


@op("AdjustContrast")
def adjust_contrast_within(images: Array, factor: Array, least: Array, most: Array) -> Array:
    check_ranks(0, min_value=least, max_value=most)
    return np.maximum(np.minimum(adjust_contrast(images, factor), most), least)


def _palette(colours: Array | None, depth: int) -> Array:
    if colours is not None:
        if colours.ndim != 2 or colours.shape[1] < depth:
            raise InvalidInput(f"colors must have shape [n, {depth} or more], not {colours.shape}.")
        if colours.size:
            return colours[:, :depth]
    return np.array([(*rgb, 1)[:depth] if depth > 1 else (1,) for rgb in _BOX_COLOURS])


@op("DrawBoundingBoxes", "DrawBoundingBoxesV2", shape=same_shape)
def draw_bounding_boxes(images: Array, boxes: Array, colours: Array | None = None) -> Array:
    check_ranks(4, images=images)
    batch, height, width, depth = images.shape
    if depth not in (1, 3, 4) or boxes.ndim != 3 or boxes.shape[::2] != (batch, 4):
        raise InvalidInput(
            "Images and boxes need shapes [batch, height, width, 1, 3 or 4] and [batch, n, 4], "
            f"not {images.shape} and {boxes.shape}."
        )
    palette, canvas = _palette(colours, depth), images.copy()
    corners = (boxes * np.array([height - 1, width - 1] * 2, np.float32)).astype(np.int64)
    for image, number in np.ndindex(boxes.shape[:2]):
        top, left, bottom, right = corners[image, number].tolist()
        if 0 <= bottom >= top and 0 <= right >= left:
            colour = palette[number % len(palette)]
            rows = [row for row in (top, bottom) if 0 <= row < height]
            columns = [column for column in (left, right) if 0 <= column < width]
            canvas[image][rows, max(left, 0) : right + 1] = colour
            canvas[image][max(top, 0) : bottom + 1, columns] = colour
    return canvas
