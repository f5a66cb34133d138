"""Convolutions in one to three spatial axes, and their transposes."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_deadline
from engine.ops.array_arguments import of_least_rank, of_rank, of_shape, widened, zeros
from engine.ops.padding import cropped, padded
from engine.ops.registry import op
from engine.ops.windows import Windows, by_axis, channels_last, in_layout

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


def _convolve(images: Array, filters: Array, windows: Windows) -> Array:
    images, filters = widened(images), widened(filters)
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


def _spread(values: Array, filters: Array, shape: Sequence[int], windows: Windows) -> Array:
    """The transpose of `_convolve`: each value goes back to the window that it stands for."""
    values, filters = widened(values), widened(filters)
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


@op("Conv2D", "Conv3D")
def convolution(
    images: Array,
    filters: Array,
    *,
    strides: Sequence[int],
    padding: str,
    data_format: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
) -> Array:
    images = channels_last(of_rank(images, len(strides), "input"), data_format)
    window = of_rank(filters, len(strides), "filter").shape[:-2]
    windows = Windows.over(
        images.shape[1:-1], window, strides, padding, data_format, dilations, explicit_paddings
    )
    return in_layout(_convolve(images, filters, windows), data_format)


@op("Conv")
def convolution_of_batches(
    images: Array,
    filters: Array,
    *,
    strides: Sequence[int],
    padding: str,
    data_format: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int],
    batch_dims: int,
    groups: int,
) -> Array:
    of_rank(images, batch_dims + of_least_rank(filters, 3, "filter").ndim - 1, "input")
    batch = images.shape[:batch_dims]
    flat = channels_last(images.reshape(math.prod(batch), *images.shape[batch_dims:]), data_format)
    if (found := _count_groups(flat.shape[-1], filters)) != groups:
        raise InvalidInput(f"groups is {groups}, but the input and the filter make {found}.")
    window = filters.shape[:-2]
    windows = Windows.over(
        flat.shape[1:-1], window, strides, padding, data_format, dilations, explicit_paddings
    )
    result = in_layout(_convolve(flat, filters, windows), data_format)
    return result.reshape(*batch, *result.shape[1:])


@op("DepthwiseConv2dNative")
def depthwise_convolution(
    images: Array,
    filters: Array,
    *,
    strides: Sequence[int],
    padding: str,
    data_format: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int],
) -> Array:
    _, *sizes, channels = by_axis(of_rank(images, 4, "input").shape, data_format)
    filters = _as_grouped(filters, channels)
    windows = Windows.over(
        sizes, filters.shape[:2], strides, padding, data_format, dilations, explicit_paddings
    )
    return in_layout(_convolve(channels_last(images, data_format), filters, windows), data_format)


@op("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def transposed_convolution(
    input_sizes: Array,
    filters: Array,
    values: Array,
    *,
    strides: Sequence[int],
    padding: str,
    data_format: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
) -> Array:
    rank = len(strides)
    values = channels_last(of_rank(values, rank, "out_backprop"), data_format)
    *window, inputs, _ = of_rank(filters, rank, "filter").shape
    if rank == 4 and input_sizes.shape == (2,):  # height and width alone
        shape = (len(values), *input_sizes.tolist(), inputs)
    else:
        shape = by_axis(of_shape(input_sizes, (rank,), "input_sizes").tolist(), data_format)
    windows = Windows.over(
        shape[1:-1], window, strides, padding, data_format, dilations, explicit_paddings
    )
    return in_layout(_spread(values, filters, shape, windows), data_format)
