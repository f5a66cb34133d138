"""Convolutions in one to three spatial axes, and their transposes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, SIZES, State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import Decline, require
from engine.ir.dims import Shape
from engine.ir.facts import rank, shape, shape_of_rank, sizes
from engine.ir.graph import Node
from engine.ir.narrowing import Narrowing
from engine.limits import check_deadline
from engine.ops.arguments import of_rank, of_shape, zeros
from engine.ops.core.narrowed import narrowed_product
from engine.ops.core.padding import cropped, mirror_pad, padded
from engine.ops.core.resize import bilinear
from engine.ops.core.window_geometry import window_of, windowed_shape
from engine.ops.core.windows import Sliding, by_axis, in_layout, sliding_of
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.rows import per_image_rows

_CHUNK_VALUES = 1 << 20  # how much of the unrolled input exists at a time


def _count_groups(channels: int, filters: Array) -> int:
    *_, inputs, outputs = filters.shape
    if not filters.size or not channels or channels % inputs or outputs % (channels // inputs):
        raise InvalidInput(
            f"A filter of shape {filters.shape} does not fit an input of {channels} channels."
        )
    return channels // inputs


def _chunks(shape: Sequence[int], cost: int) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cover `shape` in contiguous pieces, where each cell takes `cost` values."""
    axis = 0
    while axis < len(shape) - 1 and math.prod(shape[axis + 1 :]) * cost > _CHUNK_VALUES:
        axis += 1
    step = max(_CHUNK_VALUES // (math.prod(shape[axis + 1 :]) * cost), 1)
    for leading in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            check_deadline()
            yield (*leading, slice(start, start + step))


def _convolve(images: Array, filters: Array, sliding: Sliding) -> Array:
    windows = sliding.windows(images.shape, of_rank(filters, images.ndim, "filter").shape[:-2])
    images, filters = widen(images), widen(filters)
    groups = _count_groups(images.shape[-1], filters)
    *_, inputs, outputs = filters.shape
    result = zeros((len(images), *windows.output, outputs), images.dtype)
    if not result.size:
        return result
    patches, taps = windows.view(np.ascontiguousarray(images)), math.prod(windows.window)
    weights = filters.reshape(taps * inputs, groups, -1).swapaxes(0, 1)
    for chunk in _chunks(result.shape[:-1], taps * images.shape[-1]):
        if inputs == 1 and outputs == groups > 1:  # a product for each channel is no job for BLAS
            place = list(range(1, filters.ndim - 1))
            kernel = filters[..., 0, :]
            np.einsum(
                patches[chunk], [..., *place, 0], kernel, [*place, 0], [..., 0], out=result[chunk]
            )
            continue
        rows = patches[chunk].reshape(-1, taps, groups, inputs).transpose(2, 0, 1, 3)
        target = result[chunk].reshape(-1, groups, outputs // groups).swapaxes(0, 1)
        np.matmul(rows.reshape(groups, -1, taps * inputs), weights, out=target)
    return result


def _spread(values: Array, filters: Array, shape: Sequence[int], sliding: Sliding) -> Array:
    """The transpose of `_convolve`: each value goes back to the window that it stands for."""
    windows = sliding.windows(shape, of_rank(filters, values.ndim, "filter").shape[:-2])
    values, filters = widen(values), widen(filters)
    *_, inputs, outputs = filters.shape
    of_shape(values, (shape[0], *windows.output, outputs), "The input, with channels last,")
    result = zeros(shape, values.dtype)
    if not result.size or not values.size:
        return result
    groups = _count_groups(shape[-1], filters)
    result = padded(result, windows.all_margins)
    rows = np.ascontiguousarray(values.reshape(-1, groups, outputs // groups).swapaxes(0, 1))
    for place, cells in windows.taps(result):
        weights = filters[place].reshape(inputs, groups, -1).transpose(1, 2, 0)
        cells += (rows @ weights).swapaxes(0, 1).reshape(cells.shape)
    return cropped(result, windows.all_margins)


def _as_grouped(filters: Array, channels: int) -> Array:
    """A depthwise filter is a grouped one with a group for each channel."""
    height, width, inputs, multiplier = of_rank(filters, 4, "filter").shape
    if inputs != channels:
        raise InvalidInput(f"The filter is for {inputs} channels, but the input has {channels}.")
    return filters.reshape(height, width, 1, inputs * multiplier)


def _given_sliding(function: Callable[..., Array]) -> Callable[..., Array]:
    """A kernel that hands `function` its attributes as one value, and restores the layout."""

    def kernel(
        *operands: Array,
        strides: Sequence[int],
        padding: str,
        data_format: str = "NDHWC",
        dilations: Sequence[int],
        explicit_paddings: Sequence[int] = (),
    ) -> Array:
        sliding = sliding_of(strides, padding, data_format, dilations, explicit_paddings)
        return in_layout(function(*operands, sliding), data_format)

    return kernel


@op("Convolution", schema="", shape=windowed_shape, rows=[per_image_rows])
def convolution(
    images: Array,
    filters: Array,
    *,
    sliding: Sliding,
    depthwise: bool,
    narrowing: Narrowing | None = None,
) -> Array:
    images = sliding.read(images)
    filters = _as_grouped(filters, images.shape[-1]) if depthwise else filters
    convolve, image = partial(_convolve, sliding=sliding), tuple(range(1, images.ndim))
    if narrowing:
        result = narrowed_product(convolve, images, filters, narrowing, image)
    else:
        result = convolve(images, filters)
    return in_layout(result, sliding.layout)


@op("Conv")
def convolution_of_batches(
    images: Array,
    filters: Array,
    *,
    batch_dims: int,
    groups: int,
    data_format: str,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int],
) -> Array:
    sliding = sliding_of(strides, padding, data_format, dilations, explicit_paddings)
    batch = images.shape[:batch_dims]
    flat = sliding.read(images.reshape(math.prod(batch), *images.shape[batch_dims:]))
    if (found := _count_groups(flat.shape[-1], filters)) != groups:
        raise InvalidInput(f"groups is {groups}, but the input and the filter make {found}.")
    result = in_layout(_convolve(flat, filters, sliding), data_format)
    return result.reshape(*batch, *result.shape[1:])


@op("FusedPadConv2D")
def pad_and_convolve(
    images: Array,
    paddings: Array,
    filters: Array,
    *,
    mode: str,
    strides: Sequence[int],
    padding: str,
) -> Array:
    sliding = sliding_of(strides, padding)
    return _convolve(mirror_pad(sliding.read(images), paddings, mode=mode), filters, sliding)


@op("FusedResizeAndPadConv2D")
def resize_pad_and_convolve(
    images: Array,
    size: Array,
    paddings: Array,
    filters: Array,
    *,
    resize_align_corners: bool,
    mode: str,
    strides: Sequence[int],
    padding: str,
) -> Array:
    resized = bilinear(images, size, resize_align_corners, False, widen(images).dtype)
    return pad_and_convolve(resized, paddings, filters, mode=mode, strides=strides, padding=padding)


def _result_shape(input_sizes: Array, sliding: Sliding) -> tuple[int, ...]:
    sizes = of_shape(input_sizes, (len(sliding.strides) + 2,), "input_sizes")
    return by_axis(sizes.tolist(), sliding.layout)


def _transposed_convolution_shape(node: Node) -> Shape:
    window, asked = window_of(node), sizes(node.inputs[0])
    batch, _, _ = window.split(shape_of_rank(node.inputs[2], window.rank))
    if len(asked) == window.rank - 2:
        return window.join(batch, asked, shape(node.inputs[1])[-2])
    if len(asked) != window.rank:
        raise Decline
    return (batch, *asked[1:])


def _transposed_convolution_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    rows, asked = rows_of(states, 2, (SHARED, SIZES)), sizes(node.inputs[0])
    require(
        rows.axis == 0 and states[1] is SHARED and analysis.is_shared(*shape(node.outputs[0])[1:])
    )
    require(len(asked) < rank(node.outputs[0]) or asked[0] == shape(node.inputs[2])[0])
    return rows


@op(
    "TransposedConvolution",
    schema="",
    shape=_transposed_convolution_shape,
    rows=[_transposed_convolution_rows],
)
def transposed_convolution(
    input_sizes: Array, filters: Array, values: Array, *, sliding: Sliding
) -> Array:
    values = sliding.read(values, "out_backprop")
    if values.ndim == 4 and input_sizes.shape == (2,):  # height and width alone
        shape = (len(values), *input_sizes.tolist(), of_rank(filters, 4, "filter").shape[2])
    else:
        shape = _result_shape(input_sizes, sliding)
    return in_layout(_spread(values, filters, shape, sliding), sliding.layout)


@op("Conv3DBackpropInput")
@_given_sliding
def transposed_convolution_like(
    model: Array, filters: Array, values: Array, sliding: Sliding
) -> Array:
    return _spread(
        sliding.read(values, "out_backprop"), filters, sliding.read(model).shape, sliding
    )


@op("DepthwiseConv2dNativeBackpropInput")
@_given_sliding
def transposed_depthwise_convolution(
    input_sizes: Array, filters: Array, values: Array, sliding: Sliding
) -> Array:
    shape = _result_shape(input_sizes, sliding)
    filters = _as_grouped(filters, shape[-1])
    return _spread(sliding.read(values, "out_backprop"), filters, shape, sliding)
