"""Convolutions and pooling."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from engine.backends.cuda import dnn
from engine.backends.cuda.rules.arrays import padded
from engine.backends.cuda.rules.products import factor_dtype, multiply, sum_dtype
from engine.backends.cuda.rules.reductions import total
from engine.backends.cuda.trace import Operand, Trace, rule
from engine.backends.cuda.values import (
    FLOAT64,
    Buffer,
    Value,
    cast,
    folded,
    formula,
    scalar,
    widened,
)
from engine.dtypes import Array
from engine.ir.decline import Attempt, require
from engine.ir.graph import Node
from engine.ops.core.window_geometry import window_of
from engine.ops.core.windows import Windows, by_axis, in_layout
from engine.ops.operands import finite_extremes

_UNROLLED_BYTES = 64 << 20  # how much of a batch's patches exists at a time


def _has_known_window(node: Node) -> bool:
    with Attempt() as attempt:
        window_of(node)
    return not attempt.reason


def _read(node: Node, x: Value) -> Value:
    return x.view(node.attrs["sliding"].read)


def _written(node: Node, x: Value) -> Value:
    return cast(x, node.dtypes[0]).view(
        lambda array: in_layout(array, node.attrs["sliding"].layout)
    )


def _patches(t: Trace, x: Value, windows: Windows, filler: Value | None = None) -> Value:
    """[batch, *output, channels, *window]"""

    def slide(array: Array) -> Array:
        batch, *spatial, channel = array.strides
        between = map(int.__mul__, spatial, windows.strides)
        within = map(int.__mul__, spatial, windows.dilations)
        shape = (len(array), *windows.output, array.shape[-1], *windows.window)
        return as_strided(array, shape, (batch, *between, channel, *within))

    return padded(t, x, windows.all_margins, filler).view(slide)


def _outputs_first(filters: Array) -> Array:
    return np.moveaxis(filters, -1, 0)


def _by_cudnn(t: Trace, x: Value, filters: Array, windows: Windows) -> Value | None:
    pointwise = math.prod(windows.window) == math.prod(windows.strides) == 1
    crops = min(map(min, windows.margins)) < 0
    if x.ndim != 4 or x.dtype == FLOAT64 or pointwise or crops:
        return None
    dtype = factor_dtype(t, x.dtype)
    exact = t.precision == "float32" and dtype.itemsize == 4
    problem = dnn.Problem(x.shape, _outputs_first(filters).shape, windows, dtype, exact)
    if plan := dnn.plan_for(problem, t.stream):
        result = t.empty((x.shape[0], *windows.output, filters.shape[-1]), dtype)
        values = [t.dense(x, dtype), t.uploaded(filters, dtype, _outputs_first), result]
        t.launches.append(dnn.Convolution(plan, values, Buffer(max(plan.workspace_size, 1))))
        return result
    return None


def _by_products(t: Trace, x: Value, filters: Array, windows: Windows) -> Value:
    """Unroll the patches of a few images at a time, and multiply: one product for each group."""
    *_, inputs, outputs = filters.shape
    batch, groups, rank = x.shape[0], x.shape[-1] // inputs, x.ndim - 2
    cells, depth = math.prod(windows.output), math.prod(windows.window) * inputs
    dtype = factor_dtype(t, x.dtype)
    weights = t.reshape(t.dense(filters, dtype), (depth, groups, outputs // groups))
    if windows.output == x.shape[1:-1] and depth == inputs and not any(map(any, windows.margins)):
        patches, step = t.dense(x, dtype).expanded(x.ndim, rank), batch
    else:
        patches = _patches(t, x, windows)
        step = _UNROLLED_BYTES // (cells * depth * groups * dtype.itemsize)
        aligned = 4 // math.gcd(4, cells * outputs // groups)  # images, for 16 bytes of results
        step = max(step - step % aligned, aligned)
    grouped = t.reshape(patches, (batch, *windows.output, groups, inputs, *windows.window))
    grouped = grouped.axes_moved((rank + 1, rank + 2), (0, -1))
    result = t.empty((groups, batch * cells, outputs // groups), sum_dtype(x.dtype))
    for start in range(0, batch, step):
        part = t.dense(grouped[:, start : start + step], dtype)
        target = result[:, start * cells : (start + step) * cells]
        rows = t.reshape(part, (groups, target.shape[1], depth))
        multiply(t, rows, weights.transposed((1, 0, 2)), target)
    return t.reshape(result.transposed((1, 0, 2)), (batch, *windows.output, outputs))


def _by_channel(t: Trace, x: Value, filters: Array, windows: Windows) -> Value:
    """Each output channel reads one input channel, which is no job for a matrix product."""
    rank, channels = x.ndim - 2, x.shape[-1]
    multiplier = math.prod(filters.shape[-2:]) // channels
    weights = t.reshape(filters, (*windows.window, channels, multiplier))
    patches = widened(_patches(t, x, windows)).expanded(rank + 2)
    products = formula("{0} * {1}", patches, weights.axes_moved((-2, -1), (0, 1)))
    sums = t.store(t.empty(products.shape[:-rank], x.dtype), total(products), inner=rank)
    return t.reshape(sums, (*sums.shape[:-2], math.prod(sums.shape[-2:])))


def _convolve(t: Trace, x: Value, filters: Array, windows: Windows) -> Value:
    *_, inputs, outputs = filters.shape
    groups, left_over = divmod(x.shape[-1], inputs)
    require(groups and not left_over and outputs % groups == 0)
    if inputs == 1 and groups > 1:
        return _by_channel(t, x, filters, windows)
    return _by_cudnn(t, x, filters, windows) or _by_products(t, x, filters, windows)


@rule("Convolution", steering=[1], kinds="f", accepts=_has_known_window)
def convolution(t: Trace, node: Node, images: Value, filters: Array) -> Value:
    x = _read(node, images)
    require(filters.ndim == x.ndim)
    windows = node.attrs["sliding"].windows(x.shape, filters.shape[:-2])
    if not node.attrs["depthwise"]:
        return _written(node, _convolve(t, x, filters, windows))
    require(filters.shape[2] == x.shape[-1])
    return _written(node, _by_channel(t, x, filters, windows))


@rule("TransposedConvolution", steering=[0, 1], kinds="f", accepts=_has_known_window)
def transposed_convolution(
    t: Trace, node: Node, sizes: Array, filters: Array, values: Value
) -> Value:
    """A plain convolution, by the mirrored filter, of the values spread out by the strides."""
    x, rank = _read(node, values), values.ndim - 2
    require(filters.ndim == x.ndim and sizes.shape == (x.ndim,))
    shape = by_axis(sizes.tolist(), node.attrs["sliding"].layout)
    forward = node.attrs["sliding"].windows(shape, filters.shape[:-2])
    require(x.shape == (shape[0], *forward.output, filters.shape[-1]))
    *_, inputs, outputs = filters.shape
    groups = shape[-1] // inputs
    require(groups * inputs == shape[-1] and groups and outputs % groups == 0)
    cells = t.reshape(x, (shape[0], *(n for size in forward.output for n in (size, 1)), outputs))
    gaps = [margin for step in forward.strides for margin in ((0, 0), (0, step - 1))]
    lengths = [size * step for size, step in zip(forward.output, forward.strides, strict=True)]
    spread = t.reshape(padded(t, cells, [(0, 0), *gaps, (0, 0)]), (shape[0], *lengths, outputs))
    margins = []
    for axis, (before, _) in enumerate(forward.margins):
        reach = (forward.window[axis] - 1) * forward.dilations[axis]
        margins.append((reach - before, shape[axis + 1] + before - lengths[axis]))
    windows = replace(forward, strides=(1,) * rank, margins=tuple(margins), output=shape[1:-1])
    mirrored = np.flip(filters, tuple(range(rank))).reshape(*forward.window, inputs, groups, -1)
    mirrored = mirrored.swapaxes(-1, -3).reshape(*forward.window, outputs // groups, shape[-1])
    return _written(node, _convolve(t, spread, mirrored, windows))


_LARGER = "{1} > {0} || {0} != {0} ? {1} : {0}"  # NaN loses


def _suits_its_dtype(node: Node) -> bool:
    return node.attrs["kind"] == "Max" or node.dtypes[0].kind == "f"


@rule("Pool", kinds="iuf", accepts=_suits_its_dtype)
def pool(t: Trace, node: Node, images: Operand) -> Value:
    x, rank = _read(node, t.value(images)), images.ndim - 2
    windows = node.attrs["sliding"].windows(x.shape, node.attrs["window"])
    require(all(max(m) < size for m, size in zip(windows.margins, windows.window, strict=True)))
    if (kind := node.attrs["kind"]) != "Mean":
        lowest = finite_extremes(x.dtype)[0] if kind == "Max" else -np.inf
        cells = widened(_patches(t, x, windows, scalar(lowest, x.dtype)))
        pooled = folded(_LARGER, cells, lowest)
    else:
        cells = widened(_patches(t, x, windows))
        count = scalar(math.prod(windows.window), cells.dtype)
        if any(map(any, windows.margins)):  # the padding is not part of the mean
            ones = t.dense(np.ones((1, *x.shape[1:-1], 1), cells.dtype))
            count = total(_patches(t, ones, windows).broadcast(cells.shape))
        pooled = formula("{0} / {1}", total(cells), count)
    return _written(node, t.store(t.empty(pooled.shape[:-rank], x.dtype), pooled, inner=rank))
