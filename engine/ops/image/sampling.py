"""Ops that sample images at computed positions: crops, glimpses and projective transforms."""

from collections.abc import Callable

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Pointers, State, extent, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import shape, shape_of_rank, sizes
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.limits import check_allocation
from engine.ops.operands import round_half_away
from engine.ops.registry import op
from engine.ops.rules.rows import per_image_pair_rows
from engine.ops.rules.shapes import resize_shape
from engine.ops.sparse.tensor import check_ranks

_NO_FILL = np.zeros((), np.float32)


def _result_shape(count: int, size: Array, images: Array, least: int) -> tuple[int, ...]:
    check_ranks(4, images=images)
    if size.shape != (2,) or size.min() < least:
        raise InvalidInput(f"The size must be two numbers of {least} or more, not {size.tolist()}.")
    shape = check_allocation((count, *size, images.shape[3]), np.float32)
    check_allocation(shape[:3], np.intp)  # the position of each pixel
    return shape


def _pixels(images: Array, which: Array, rows: Array, columns: Array) -> Array:
    """Positions outside the image give arbitrary pixels."""
    _, height, width, depth = images.shape
    offsets = (which * height + rows.astype(np.intp)) * width + columns.astype(np.intp)
    return images.reshape(-1, depth).take(offsets, axis=0, mode="clip")


def _crop_positions(start: Array, end: Array, extent: int, count: int) -> Array:
    if count == 1:
        return ((start + end) * 0.5 * (extent - 1))[:, None]
    step = (end - start) * (extent - 1) / (count - 1)
    return (start * (extent - 1))[:, None] + np.arange(count, dtype=np.float32) * step[:, None]


def _blend(start: Array, end: Array, share: Array) -> Array:
    """Works in place on both of its temporaries."""
    end -= start
    end *= share[..., None]
    end += start
    return end


def _crop_and_resize_shape(node: Node) -> Shape:
    images, boxes, _, size = node.inputs
    return (shape_of_rank(boxes, 2)[0], *sizes(size), shape_of_rank(images, 4)[3])


def _crop_and_resize_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    images, boxes, owners, size = states
    require(owners == Pointers(boxes, extent(node.inputs[0], images)) and size is SHARED)
    return boxes


@op("CropAndResize", shape=_crop_and_resize_shape, rows=[_crop_and_resize_rows])
def crop_and_resize(
    images: Array,
    boxes: Array,
    owners: Array,
    size: Array,
    *,
    method: str,
    extrapolation_value: float,
) -> Array:
    shape = _result_shape(owners.size, size, images, 1)
    batch, height, width, _ = images.shape
    if not height or not width:
        raise InvalidInput(f"The images must not be empty, but have shape {images.shape}.")
    if (boxes.size or owners.size) and (owners.ndim != 1 or boxes.shape != (owners.size, 4)):
        raise InvalidInput(
            f"Boxes and box_ind need shapes [n, 4] and [n], not {boxes.shape} and {owners.shape}."
        )
    if ((owners < 0) | (owners >= batch)).any():
        raise InvalidInput(f"box_ind must lie in [0, {batch}), but is {owners}.")
    if not np.isfinite(boxes).all():
        raise InvalidInput("The boxes have NaN or infinite coordinates.")
    if 0 in shape:
        return np.zeros(shape)
    images = np.ascontiguousarray(images)
    y = _crop_positions(boxes[:, 0], boxes[:, 2], height, shape[1])[:, :, None]
    x = _crop_positions(boxes[:, 1], boxes[:, 3], width, shape[2])[:, None, :]

    def read(rows: Array, columns: Array) -> Array:
        pixels = _pixels(images, owners[:, None, None].astype(np.intp), rows, columns)
        return pixels.astype(np.float32, copy=False)

    if method == "nearest":
        crops = read(round_half_away(y), round_half_away(x))
    else:
        top, left = np.floor(y), np.floor(x)
        upper, lower = (
            _blend(read(rows, left), read(rows, np.ceil(x)), x - left) for rows in (top, np.ceil(y))
        )
        crops = _blend(upper, lower, y - top)
    crops[(y < 0) | (y > height - 1) | (x < 0) | (x > width - 1)] = extrapolation_value
    return crops


def _reflect(position: Array, extent: int) -> Array:
    folded = np.fmod(position, 2 * extent)
    before = np.where(folded < -extent, folded + 2 * extent, -folded - 1)
    after = np.where(folded >= extent, 2 * extent - folded - 1, folded)
    return np.where(position < 0, before, after).clip(0, extent - 1)


def _wrap(position: Array, extent: int) -> Array:
    # TensorFlow counts whole turns by the last index, though it moves by the extent.
    turns = np.trunc(position / max(extent - 1, 1)) - (position < 0)
    is_outside = (position < 0) | (position > extent - 1)
    return np.where(is_outside, position - extent * turns, position).clip(0, extent - 1)


_FILL_MODES: dict[str, Callable[[Array, int], Array]] = {
    "CONSTANT": lambda position, extent: position,
    "NEAREST": lambda position, extent: position.clip(0, extent - 1),
    "REFLECT": _reflect,
    "WRAP": _wrap,
}


def _projective_transform_shape(node: Node) -> Shape:
    batch, _, _, channels = shape_of_rank(node.inputs[0], 4)
    height, width = sizes(node.inputs[2], 2)
    return batch, height, width, channels


def _projective_transform_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows, shared_transform = rows_of([states[0], *states[2:]]), shape(node.inputs[1])[0] == 1
    require(rows.axis == 0 and states[1] == (SHARED if shared_transform else rows))
    return rows


@op(
    "ImageProjectiveTransformV2",
    "ImageProjectiveTransformV3",
    shape=_projective_transform_shape,
    rows=[_projective_transform_rows],
)
def projective_transform(
    images: Array,
    transforms: Array,
    size: Array,
    fill_value: Array = _NO_FILL,
    *,
    interpolation: str,
    fill_mode: str,
) -> Array:
    check_ranks(4, images=images)
    check_ranks(0, fill_value=fill_value)
    batch, height, width, _ = images.shape
    shape = _result_shape(batch, size, images, 1)
    if transforms.shape not in ((1, 8), (batch, 8)):
        raise InvalidInput(f"transforms must have shape [1 or {batch}, 8], not {transforms.shape}.")
    if interpolation not in ("NEAREST", "BILINEAR") or fill_mode not in _FILL_MODES:
        raise InvalidInput(f"Decline interpolation {interpolation!r} or fill mode {fill_mode!r}.")
    fill, images = fill_value.astype(images.dtype), np.ascontiguousarray(images)
    if not images.size:
        return np.full(shape, fill)
    out_y, out_x = (axis.astype(np.float32) for axis in np.ogrid[: shape[1], : shape[2]])
    a0, a1, a2, b0, b1, b2, c0, c1 = transforms.T[:, :, None, None]
    scale = c0 * out_x + c1 * out_y + 1
    x = _FILL_MODES[fill_mode]((a0 * out_x + a1 * out_y + a2) / scale, width)
    y = _FILL_MODES[fill_mode]((b0 * out_x + b1 * out_y + b2) / scale, height)

    def read(rows: Array, columns: Array) -> Array:
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        pixels = _pixels(images, np.arange(batch)[:, None, None], rows, columns)
        return np.where(inside[..., None], pixels, fill)

    def weigh(first: Array, second: Array, position: Array) -> Array:
        position = position[..., None]
        below = np.floor(position)
        first, second = (part.astype(np.float32, copy=False) for part in (first, second))
        return (below + 1 - position) * first + (position - below) * second

    if interpolation == "NEAREST":
        result = read(round_half_away(y), round_half_away(x))
    else:
        top, left = np.floor(y), np.floor(x)
        upper, lower = (weigh(read(rows, left), read(rows, left + 1), x) for rows in (top, top + 1))
        result = weigh(upper, lower, y).astype(images.dtype, copy=False)
    return np.where(scale[..., None] == 0, fill, result)


def _noise(kind: str, image: Array, shape: tuple[int, ...]) -> Array:
    generator = np.random.default_rng()
    if kind == "zero":
        return np.zeros(shape)
    if kind == "uniform":
        return image.min() + generator.random(shape) * np.ptp(image)
    pixels = image.reshape(-1, image.shape[-1])
    drawn = pixels.mean(axis=0) + generator.standard_normal(shape) * pixels.std(axis=0)
    return drawn.clip(pixels.min(axis=0), pixels.max(axis=0))


def _register_glimpse(name: str, is_first_version: bool) -> None:
    @op(name, effect=Effect.RANDOM, shape=resize_shape, rows=[per_image_pair_rows])
    def extract_glimpse(
        images: Array,
        size: Array,
        offsets: Array,
        *,
        centered: bool,
        normalized: bool,
        uniform_noise: bool,
        noise: str,
    ) -> Array:
        glimpses = np.empty(_result_shape(offsets.size // 2, size, images, 0), np.float32)
        if offsets.shape != (len(images), 2):
            raise InvalidInput(f"offsets must have shape [{len(images)}, 2], not {offsets.shape}.")
        noise = noise or ("uniform" if uniform_noise else "gaussian")
        if noise not in (["uniform"] if uniform_noise else ["uniform", "gaussian", "zero"]):
            raise InvalidInput(f"Noise {noise!r} is not valid with uniform_noise={uniform_noise}.")
        extent = np.array(images.shape[1:3], np.float32)
        corners = offsets * extent if normalized else offsets
        if centered:
            corners = (corners / 2 if is_first_version or normalized else corners) + extent / 2
        if is_first_version or (centered and normalized):
            corners = corners - size.astype(np.float32) / 2
        starts = corners.clip(-size, extent).astype(np.int64)
        for image, glimpse, start in zip(images, glimpses, starts, strict=True):
            first, last = np.clip([start, start + size], 0, image.shape[:2])
            seen = image[*map(slice, first, last)]
            if seen.shape != glimpse.shape:
                glimpse[...] = _noise(noise, image, glimpse.shape)
            glimpse[*map(slice, first - start, last - start)] = seen
        return glimpses


_register_glimpse("ExtractGlimpse", is_first_version=True)
_register_glimpse("ExtractGlimpseV2", is_first_version=False)
