"""Convolutions and pools, on images with their channels last."""

import math
from collections.abc import Iterable

import numpy as np

from engine.backends.cpu.lowering import FLOAT32
from engine.dtypes import Array
from engine.ir.decline import Decline, in_step, require
from engine.ir.facts import constant, known, rank, shape
from engine.ir.graph import Node
from engine.ops.core.window_geometry import window_of
from native.binding import Library, Settings

_SAME = (-1, -1)
_MAX_EXTENT = 1 << 14  # of a size, step or padding, so that no offset overflows
_AXIS_FIELDS = ("size", "stride", "dilation", "before", "after")
_WINOGRAD_MIN_CHANNELS = 32  # with fewer, the transforms cost what the products save
_WINOGRAD_MIN_PIXELS = 100  # with fewer, so does fetching a filter of four times the size
_WINOGRAD_MAX_WEIGHTS = 9 * 256 * 256  # larger filters would add too much memory
_WINOGRAD_LARGEST_WEIGHT = 1e20
_FEW_VALUES = 64


def takes_all_windows(nodes: Iterable[Node], library: Library) -> bool:
    """Mixed with ONNX Runtime's convolutions, ours would cost a change of layout at each turn."""
    try:
        for node in nodes:
            require(node.op != "TransposedConvolution")
            if node.op in ("Convolution", "Pool"):
                window_settings(node, library)
    except Decline:
        return False
    return True


def window_settings(node: Node, library: Library) -> Settings:
    """All but the activation."""
    window, image = window_of(node), node.inputs[0]
    require(window.channels_last and window.rank == rank(image) == 4 and image.dtype == FLOAT32)
    channels, outputs = known(shape(image)[-1]), known(shape(node.outputs[0])[-1])
    if node.op == "Convolution":
        require(constant(node.inputs[1]).shape[2] == channels and outputs)
    if node.attrs.get("depthwise"):
        # It skips the padding, where TensorFlow may multiply a weight by zero.
        require(
            channels == outputs and window.sizes[0] <= library.code("Limit", "MaxDepthwiseHeight")
        )
        require(np.isfinite(constant(node.inputs[1])).all())
    pads = window.pads or (_SAME, _SAME)
    axes = in_step(window.sizes, window.strides, window.dilations, *zip(*pads, strict=True))
    y, x = (dict(zip(_AXIS_FIELDS, axis, strict=True)) for axis in axes)
    require(max(*y.values(), *x.values()) <= _MAX_EXTENT)
    return {"channels": channels, "outputs": outputs, "y": y, "x": x}


def pointwise_settings(channels: int) -> Settings:
    axis = {"size": 1, "stride": 1, "dilation": 1, "before": 0, "after": 0}
    return {"channels": channels, "outputs": channels, "y": axis, "x": axis}


def is_pointwise(node: Node) -> bool:
    window = window_of(node)
    return window.sizes == window.strides == (1, 1) and window.pads in (None, ((0, 0), (0, 0)))


def suits_winograd(node: Node) -> bool:
    window, kernel, sizes = window_of(node), constant(node.inputs[1]), shape(node.outputs[0])[1:3]
    pixels = math.prod(size if isinstance(size, int) else _WINOGRAD_MIN_PIXELS for size in sizes)
    return (
        (window.sizes, window.strides, window.dilations) == ((3, 3), (1, 1), (1, 1))
        and min(kernel.shape[2:]) >= _WINOGRAD_MIN_CHANNELS
        and kernel.size <= _WINOGRAD_MAX_WEIGHTS
        and pixels >= _WINOGRAD_MIN_PIXELS
        and not any(isinstance(size, int) and size < 4 for size in sizes)
        # A filter that was not trained, such as one that counts a mask, may rely on exact sums.
        and len(np.unique(kernel.flat[:: 1 + kernel.size // 4096])) > _FEW_VALUES
        and np.abs(kernel).max() < _WINOGRAD_LARGEST_WEIGHT
        and _reads_whole_window(kernel)
    )


def _reads_whole_window(kernel: Array) -> bool:
    """A masked or pruned filter has outputs that must not feel the rounding of what they skip."""
    used = kernel != 0
    live = 9 * used.any((0, 1, 3)).sum() * used.any((0, 1, 2)).sum()
    return bool(used.sum() >= 0.99 * live)
