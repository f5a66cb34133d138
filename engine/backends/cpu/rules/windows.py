"""Convolution and pooling. ONNX Runtime cancels the transposes between neighbouring ops."""

import operator
from itertools import cycle
from typing import Any

import numpy as np

from engine.backends.cpu.lowering import Lowering, lowers
from engine.backends.cpu.narrow_lowering import lower_narrowed
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.arrays import size_vector
from engine.backends.cpu.rules.reductions import refuse_nan
from engine.dtypes import Array
from engine.ir import dims
from engine.ir.decline import Decline, require
from engine.ir.facts import rank, shape, static_shape
from engine.ir.graph import Node, Tensor
from engine.ops.core.window_geometry import Window, window_of

FEW_CHANNELS = 4


def channels_first(g: Lowering, image: Value | Tensor, rank: int, last: bool = True) -> Value:
    return g.transpose(image, [0, rank - 1, *range(1, rank - 1)] if last else [])


def channels_back(g: Lowering, image: Value, rank: int, last: bool = True) -> Value:
    return g.transpose(image, [0, *range(2, rank), 1] if last else [])


def _spans(window: Window) -> list[int]:
    return [(n - 1) * d + 1 for n, d in zip(window.sizes, window.dilations, strict=True)]


def _geometry(image: Tensor, window: Window) -> dict[str, Any]:
    if rank(image) != window.rank:
        raise Decline
    attrs: dict[str, Any] = {"kernel_shape": window.sizes, "strides": window.strides}
    if max(window.dilations) > 1:
        attrs["dilations"] = window.dilations
    pads = window.pads_for(window.split(shape(image))[1])
    if pads is None:
        # Where windows leave gaps, ONNX Runtime pads by a negative amount, and so shifts them.
        if "dilations" in attrs or any(map(int.__lt__, window.sizes, window.strides)):
            raise Decline
        return attrs | {"auto_pad": "SAME_UPPER"}
    return attrs | {"pads": [pair[side] for side in (0, 1) for pair in pads]}


@lowers("Convolution")
def convolution(g: Lowering, node: Node, bias: Value | None = None) -> Value:
    if node.attrs.get("narrowing"):
        require(bias is None)
        return lower_narrowed(g, node)
    (image, kernel), window = node.inputs, window_of(node)
    *spatial, inputs, outputs = static_shape(kernel)
    geometry = _geometry(image, window)
    channels, weights = window.split(shape(image))[2], g.value(kernel)
    require(inputs)
    groups = channels // inputs if isinstance(channels, int) else 1
    if is_depthwise := node.attrs["depthwise"]:
        groups, merged = inputs, [*spatial, 1, inputs * outputs]
        fixed = weights.constant
        weights = g.reshape(weights, merged) if fixed is None else g.constant(fixed.reshape(merged))
    elif not groups or outputs % groups:
        raise Decline
    g.require_shapes(operator.eq, (channels,), (inputs * (1 if is_depthwise else groups),))
    if groups == 1 and channels == inputs and _has_packed_pixels(node, window, geometry):
        return channels_back(g, _along_packed_rows(g, image, kernel.value, bias, geometry), 4)
    result = g.op(
        "Conv",
        channels_first(g, image, window.rank, window.channels_last),
        g.transpose(weights, [window.rank - 1, window.rank - 2, *range(window.rank - 2)]),
        bias,
        group=groups,
        **geometry,
    )
    return channels_back(g, result, window.rank, window.channels_last)


def _has_packed_pixels(node: Node, window: Window, geometry: dict[str, Any]) -> bool:
    kernel = node.inputs[1]
    is_plain = window.rank == 4 and window.channels_last and max(window.dilations) == 1
    has_few = 1 < static_shape(kernel)[-2] <= FEW_CHANNELS
    return is_plain and has_few and kernel.is_constant and "pads" in geometry


def _along_packed_rows(
    g: Lowering, image: Tensor, kernel: Array, bias: Value | None, geometry: dict[str, Any]
) -> Value:
    """A row of RGB pixels is a gray row of thrice the length, which takes one pass, not three."""
    height, _, channels, outputs = kernel.shape
    rows = g.along("Unsqueeze", g.op("Reshape", image, g.ints([0, 0, -1])), [1])
    weights = g.constant(kernel.transpose(3, 0, 1, 2).reshape(outputs, 1, height, -1))
    stretched: dict[str, Any] = {
        name: [size * factor for size, factor in zip(sizes, cycle([1, channels]))]
        for name, sizes in geometry.items()
    }
    return g.op("Conv", rows, weights, bias, **stretched)


@lowers("TransposedConvolution")
def transposed_convolution(g: Lowering, node: Node, bias: Value | None = None) -> Value:
    (asked, kernel, image), window = node.inputs, window_of(node)
    count, (_, given, channels) = window.rank, window.split(shape(image))
    _, wanted, result_channels = window.split(shape(node.outputs[0]))
    if rank(image) != count or static_shape(kernel)[-2:] != (result_channels, channels):
        raise Decline
    vector = size_vector(g, asked)
    if shape(asked) == (count,):
        g.require_equal(g.slice(vector, 0, 0, 1), g.shape_of(image, 0, 1))
        vector = g.slice(vector, 0, 2 - window.channels_last, count - window.channels_last)

    def convolve(**attrs: Any) -> Value:
        return g.op(
            "ConvTranspose",
            channels_first(g, image, count, window.channels_last),
            g.transpose(kernel, [count - 1, count - 2, *range(count - 2)]),
            bias,
            strides=window.strides,
            dilations=window.dilations,
            **attrs,
        )

    if (crops := _fixed_crops(window, given, wanted)) is not None:
        before, after = zip(*crops, strict=True)
        pads = [*before, *(max(n, 0) for n in after)]
        result = convolve(pads=pads, output_padding=[max(-n, 0) for n in after])
        return channels_back(g, result, count, window.channels_last)
    require(bias is None)  # the padding that follows would lack it
    g.require_shapes(lambda large, small: window.output_sizes(large) == small, wanted, given)
    result = _crop_at_run_time(g, convolve(), window, vector)
    return channels_back(g, result, count, window.channels_last)


def _fixed_crops(
    window: Window, given: dims.Shape, wanted: dims.Shape
) -> list[tuple[int, int]] | None:
    """What to cut from each side of the full transposed convolution; negative adds zeros."""
    if window.output_sizes(wanted) != given and not all(
        window.pads is None and big == dims.product([small, stride])
        for small, big, stride in zip(given, wanted, window.strides, strict=True)
    ):
        return None
    crops = []
    for axis, (span, stride) in enumerate(zip(_spans(window), window.strides, strict=True)):
        gap = dims.subtract(dims.product([given[axis], stride]), wanted[axis])
        if not isinstance(gap, int):
            return None
        excess = gap + span - stride
        before = max(excess, 0) // 2 if window.pads is None else window.pads[axis][0]
        crops.append((before, excess - before))
    return crops


def _crop_at_run_time(g: Lowering, full: Value, window: Window, wanted: Value) -> Value:
    excess = g.op("Sub", g.shape_of(full, 2), wanted)
    if window.pads is None:
        before = g.op("Div", g.op("Max", excess, g.ints(0)), g.ints(2))
    else:
        before = g.ints([pair[0] for pair in window.pads])
    room = [0] * (window.rank + 2) + list(window.strides)
    padded = g.op("Pad", full, g.ints(room))
    return g.op("Slice", padded, before, g.op("Add", before, wanted), g.ints(range(2, window.rank)))


@lowers("Pool")
def pool(g: Lowering, node: Node) -> Value:
    (image,), window = node.inputs, window_of(node)
    geometry = _geometry(image, window)
    if any(
        pad >= size for pad, size in zip(geometry.get("pads", ()), window.sizes * 2, strict=False)
    ):
        raise Decline
    source = channels_first(g, image, window.rank, window.channels_last)
    if (kind := node.attrs["kind"]) == "Max" and image.dtype.kind == "f":
        # After a NaN, its kernel forgets the values before. A mean finds one in any layout.
        mean = g.op("GlobalAveragePool", source)
        g.refuse_if(g.test("IsNaN", g.op("Sub", mean, mean)))
    result = g.op("AveragePool" if kind == "Mean" else "MaxPool", source, **geometry)
    if kind == "Maximum":  # its input is often padded with -inf, which the kernel never gives
        refuse_nan(g, source)
        g.refuse_if(g.test("LessOrEqual", result, g.like(np.finfo(result.dtype).min, result)))
    return channels_back(g, result, window.rank, window.channels_last)
