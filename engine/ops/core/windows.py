"""Where the windows of a convolution or a pooling lie, in any number of spatial axes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_deadline
from engine.ops.arguments import of_rank
from engine.ops.core.padding import padded


def _reach(window: int, dilation: int) -> int:
    return (window - 1) * dilation + 1


def same_padding(size: int, window: int, stride: int, dilation: int = 1) -> tuple[int, int]:
    """The cells that SAME adds before and after an axis. An odd one goes last."""
    last_start = (-(-size // stride) - 1) * stride
    total = max(last_start + _reach(window, dilation) - size, 0)
    return total // 2, total - total // 2


def output_size(
    size: int, window: int, stride: int, dilation: int, pad_before: int, pad_after: int
) -> int:
    """Negative where TensorFlow refuses the input as too small; it rounds towards zero."""
    room = size + pad_before + pad_after - _reach(window, dilation) + stride
    return room // stride if room >= 0 else -(-room // stride)


def has_channels_last(data_format: str) -> bool:
    if data_format == "NCHW_VECT_C":
        raise InvalidInput("The layout NCHW_VECT_C is not supported.")
    return not data_format.startswith("NC") and data_format != "CHANNELS_FIRST"


def channels_last(tensor: Array, data_format: str) -> Array:
    return tensor if has_channels_last(data_format) else np.moveaxis(tensor, 1, -1)


def in_layout(tensor: Array, data_format: str) -> Array:
    """The inverse of `channels_last`."""
    return tensor if has_channels_last(data_format) else np.moveaxis(tensor, -1, 1)


def by_axis(values: Sequence[Any], data_format: str) -> tuple[Any, ...]:
    """An attribute that has one entry for each axis, with the channels' entry last."""
    is_last = has_channels_last(data_format)
    return tuple(values) if is_last else (values[0], *values[2:], values[1])


def _spatial(values: Sequence[Any], neutral: Any, rank: int, data_format: str, name: str) -> tuple:
    if len(values) != rank + 2:
        raise InvalidInput(f"{name} must have {rank + 2} entries, but is {list(values)}.")
    batch, *spatial, channels = by_axis(values, data_format)
    if batch != neutral or channels != neutral:
        raise InvalidInput(f"{name} must be {neutral} for batch and channels: {list(values)}.")
    return tuple(spatial)


def spatial_steps(values: Sequence[int], rank: int, data_format: str, name: str) -> tuple[int, ...]:
    """The `rank` spatial entries of a list of strides, dilations or window sizes."""
    if min(values, default=1) < 1:
        raise InvalidInput(f"{name} must be positive, but is {list(values)}.")
    return _spatial(values, 1, rank, data_format, name)


@dataclass(frozen=True)
class Windows:
    """Each field has one entry for each spatial axis. Tensors have their channels last."""

    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    margins: tuple[tuple[int, int], ...]
    output: tuple[int, ...]

    @property
    def all_margins(self) -> tuple[tuple[int, int], ...]:
        return ((0, 0), *self.margins, (0, 0))

    def view(self, tensor: Array, fill: Any = None) -> Array:
        """Every window without a copy of each: [batch, *output, *window, channels]."""
        source = padded(tensor, self.all_margins, fill)
        batch, *spatial, channel = source.strides
        between = map(int.__mul__, spatial, self.strides)
        within = map(int.__mul__, spatial, self.dilations)
        shape = (len(source), *self.output, *self.window, source.shape[-1])
        return as_strided(source, shape, (batch, *between, *within, channel), writeable=False)

    def taps(self, source: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each place in the window, with the cells of a padded tensor that pass through it."""
        for place in np.ndindex(*self.window):
            check_deadline()
            axes = zip(place, self.dilations, self.strides, self.output, strict=True)
            cuts = [slice(at * rate, at * rate + n * step, step) for at, rate, step, n in axes]
            yield place, source[(slice(None), *cuts)]


class Sliding(NamedTuple):
    """How a window moves. Each tuple has one item for each spatial axis."""

    channels_last: bool
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...] | None  # None: SAME, which depends on the input's size

    @property
    def layout(self) -> str:
        return "NHWC" if self.channels_last else "NCHW"

    def read(self, tensor: Array, name: str = "input") -> Array:
        return channels_last(of_rank(tensor, len(self.strides) + 2, name), self.layout)

    def windows(self, shape: Sequence[int], window: Sequence[int]) -> Windows:
        """`shape` is a whole input's, with its channels last."""
        sizes, steps, rates = shape[1:-1], self.strides, self.dilations
        margins = self.pads or tuple(map(same_padding, sizes, window, steps, rates))
        output = tuple(map(output_size, sizes, window, steps, rates, *zip(*margins, strict=True)))
        if min(output) < 0:
            raise InvalidInput(
                f"A window of {list(window)} with dilations {list(rates)} does not fit "
                f"in an input of size {list(sizes)}."
            )
        return Windows(tuple(window), steps, rates, margins, output)


def sliding_of(
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
    explicit_paddings: Sequence[int] = (),
) -> Sliding:
    """From attributes as TensorFlow's ops have them."""
    rank = len(strides) - 2
    if rank < 1:
        raise InvalidInput(f"strides must have an entry for each axis, but is {list(strides)}.")
    steps = spatial_steps(strides, rank, data_format, "strides")
    rates = spatial_steps(dilations or [1] * len(strides), rank, data_format, "dilations")
    pads = None if padding == "SAME" else ((0, 0),) * rank
    if padding == "EXPLICIT":
        given = list(explicit_paddings)
        if len(given) % 2 or min(given, default=0) < 0:
            raise InvalidInput(f"explicit_paddings must be pairs, not negative, but is {given}.")
        pairs = list(zip(given[::2], given[1::2], strict=True))
        pads = _spatial(pairs, (0, 0), rank, data_format, "explicit_paddings")
    return Sliding(has_channels_last(data_format), steps, rates, pads)
