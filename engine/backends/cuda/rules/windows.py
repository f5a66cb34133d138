"""Convolutions and pooling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import mul

import numpy as np

from engine.backends.cuda import dnn_graphs
from engine.backends.cuda.dnn_graphs import image_layout
from engine.backends.cuda.fusion import CONVOLUTION, TRANSPOSED
from engine.backends.cuda.layouts import Sizes, order_after
from engine.backends.cuda.rules.arrays import padded
from engine.backends.cuda.rules.products import (
    Epilogue,
    affine,
    cudnn_plan,
    epilogue_of,
    multiply,
    run_cudnn,
)
from engine.backends.cuda.rules.reductions import total
from engine.backends.cuda.tape import derived, pinned
from engine.backends.cuda.trace import Operand, Trace, rule, sizes_from
from engine.backends.cuda.values import (
    FLOAT64,
    Position,
    Value,
    cast,
    folded,
    formula,
    scalar,
    widened,
)
from engine.dtypes import Array, DType
from engine.ir.decline import Attempt, require
from engine.ir.graph import Node
from engine.ops.arguments import vector
from engine.ops.core.window_geometry import window_of
from engine.ops.core.windows import Sliding, Windows, by_axis, in_layout
from engine.ops.operands import finite_extremes

_UNROLLED_BYTES = 64 << 20  # how much of a batch's patches exists at a time


def _has_known_window(node: Node) -> bool:
    with Attempt() as attempt:
        window_of(node)
    return not attempt.reason


def _read(node: Node, x: Value) -> Value:
    return x.transposed(order_after(node.attrs["sliding"].read, x.ndim))


def _written(node: Node, x: Value) -> Value:
    order = order_after(in_layout, x.ndim, node.attrs["sliding"].layout)
    return cast(x, node.dtypes[0]).transposed(order)


def _windows(node: Node, shape: Sizes, window: Sizes) -> Windows:
    """Not through the tape's integers, whose guards would tell tall images from wide ones."""
    sliding = node.attrs["sliding"]
    found = derived(Sliding.windows, sliding, (1, *shape[1:-1], 1), window)
    margins, output = (sizes_from(getattr, found, name) for name in ("margins", "output"))
    return Windows(tuple(window), sliding.strides, sliding.dilations, margins, output)


def _patches(t: Trace, x: Value, windows: Windows, filler: Value | None = None) -> Value:
    """[batch, *output, channels, *window]"""

    def slide(old: Position) -> tuple[int, Sizes]:
        batch, *spatial, channel = old.strides
        between, within = map(mul, spatial, windows.strides), map(mul, spatial, windows.dilations)
        return old.offset, (batch, *between, channel, *within)

    shape = (x.shape[0], *windows.output, x.shape[-1], *windows.window)
    return padded(t, x, windows.all_margins, filler).moved(shape, slide)


@dataclass(frozen=True)
class _OutputsFirst:
    """Arranges a filter for cuDNN."""

    added_channels: int

    def __call__(self, filters: Array) -> Array:
        margins = [(0, 0)] * (filters.ndim - 1) + [(0, self.added_channels)]
        return np.pad(np.moveaxis(filters, -1, 0), margins)


def _is_pointwise(windows: Windows) -> bool:
    is_single = math.prod(windows.window) == math.prod(windows.strides) == 1
    return is_single and not any(map(any, windows.margins))


def _ways(epilogue: Epilogue, storage: DType) -> Iterator[tuple[Epilogue, Epilogue]]:
    """What to ask cuDNN for, and what that leaves: as much as may be, then less."""
    nothing, activation = Epilogue(storage), epilogue.activation
    if activation == "Affine" or activation in dnn_graphs.ACTIVATIONS:
        yield epilogue, nothing
    if activation != "Affine":
        yield replace(epilogue, activation="Affine"), replace(nothing, activation=activation)
    yield nothing, epilogue


def _by_cudnn(
    t: Trace, x: Value, filters: Array, windows: Windows, epilogue: Epilogue
) -> Value | None:
    if x.ndim not in (4, 5) or x.dtype == FLOAT64:
        return None
    storage, (*_, inputs, outputs) = t.factor_storage(x.dtype), filters.shape
    exact = t.precision == "float32" and storage.itemsize == 4
    # Tensor cores read 16 bytes of channels at a time, which a photograph does not have.
    added = 0 if exact or inputs != x.shape[-1] else -inputs % (16 // storage.itemsize)
    shape, none = (x.shape[0], *windows.output, outputs), ((0, 0),) * (x.ndim - 2)
    # Some engines take no uneven margins, and none takes a negative one: then we pad.
    paddings = [none] if all(a >= 0 and b >= 0 for a, b in windows.margins) else []
    paddings += [windows.margins] if any(a != b or a < 0 for a, b in windows.margins) else []

    def layout(sizes: tuple[int, ...], storage: DType) -> dnn_graphs.Layout:
        return image_layout(t.empty(sizes, x.dtype, storage))

    if not epilogue.bias and (epilogue.addend or epilogue.activation != "Affine"):
        zeros = t.dense(np.zeros(outputs, x.dtype), epilogue.storage)
        epilogue = replace(epilogue, bias=zeros)  # its precompiled fusions all have one
    for asked, rest in _ways(epilogue, storage):
        for margins in paddings:
            border = ((0, 0), *margins, (0, added))
            sizes = tuple(size + sum(pair) for size, pair in zip(x.shape, border, strict=True))
            problem = dnn_graphs.Convolution(
                layout(sizes, storage),
                layout((outputs, *windows.window, inputs + added), storage),
                layout(shape, asked.storage) if asked.addend else None,
                layout((*(1,) * (x.ndim - 1), outputs), asked.storage) if asked.bias else None,
                layout(shape, asked.storage),
                windows if margins is none else replace(windows, margins=none),
                asked.activation,
                exact,
            )
            if plan := cudnn_plan(t, problem):
                images = t.dense(
                    padded(t, x, border) if sizes != x.shape or margins != none else x, storage
                )
                weights = t.uploaded(filters, storage, _OutputsFirst(added))
                addend = asked.addend and t.dense(asked.addend, asked.storage)
                result = t.empty(shape, x.dtype, asked.storage)
                run_cudnn(t, plan, images, weights, addend, asked.bias, result)
                return rest.applied(result)
    return None


def _parts(batch: int, lines: int, fitting: int) -> list[tuple[int, int, int, int]]:
    """The first image and line of each, and how many of them it has. `fitting` counts lines."""
    images = max(fitting // lines, 1)
    return [
        (image, min(images, batch - image), line, min(fitting, lines - line))
        for image in range(0, batch, images)
        for line in range(0, lines, fitting)
    ]


def _by_products(t: Trace, x: Value, filters: Array, windows: Windows, epilogue: Epilogue) -> Value:
    """Unroll the patches a few images or lines at a time, and multiply, once for each group."""
    *_, inputs, outputs = filters.shape
    batch, groups, rank = x.shape[0], x.shape[-1] // inputs, x.ndim - 2
    lines, cells = windows.output[0], math.prod(windows.output[1:])
    storage, depth = t.factor_storage(x.dtype), math.prod(windows.window) * inputs
    weights = t.reshape(t.dense(filters, storage), (depth, groups, outputs // groups))
    grouped = t.reshape(
        _patches(t, x, windows), (batch, *windows.output, groups, inputs, *windows.window)
    ).axes_moved((rank + 1, rank + 2), (0, -1))
    result = t.empty((groups, batch * lines * cells, outputs // groups), x.dtype, epilogue.storage)
    line_bytes = cells * depth * groups * storage.itemsize
    parts = [(0, batch, 0, lines)]
    if batch * lines * line_bytes > _UNROLLED_BYTES:
        parts = _parts(pinned(batch), pinned(lines), max(_UNROLLED_BYTES // pinned(line_bytes), 1))
    for image, images, line, count in parts:
        part = t.dense(grouped.part(1, image, images).part(2, line, count), storage)
        rows = t.reshape(part, (groups, images * count * cells, depth))
        target = result.part(1, (image * lines + line) * cells, rows.shape[1])
        multiply(t, rows, weights.transposed((1, 0, 2)), target)
    joined = t.reshape(result.transposed((1, 0, 2)), (batch, *windows.output, outputs))
    return epilogue.applied(joined)


def _by_channel(t: Trace, x: Value, filters: Array, windows: Windows, epilogue: Epilogue) -> Value:
    """Each output channel reads one input channel, which is no job for a matrix product."""
    rank, channels = x.ndim - 2, x.shape[-1]
    multiplier = math.prod(filters.shape[-2:]) // channels
    weights = t.reshape(filters, (*windows.window, channels, multiplier))
    patches = widened(_patches(t, x, windows)).expanded(rank + 2)
    products = formula("{0} * {1}", patches, weights.axes_moved((-2, -1), (0, 1)))

    def by_channel(term: Value | None) -> Value | None:
        split = term and t.reshape(term, (*term.shape[:-1], channels, multiplier))
        return split and split.expanded(split.ndim, rank)

    after = replace(epilogue, bias=by_channel(epilogue.bias), addend=by_channel(epilogue.addend))
    sums = t.empty(products.shape[:-rank], x.dtype, epilogue.storage)
    t.store(sums, after.applied(total(products)), inner=rank)
    return t.reshape(sums, (*sums.shape[:-2], math.prod(sums.shape[-2:])))


def _convolve(t: Trace, x: Value, filters: Array, windows: Windows, epilogue: Epilogue) -> Value:
    *_, inputs, outputs = filters.shape
    groups, left_over = divmod(x.shape[-1], inputs)
    require(groups and not left_over and outputs % groups == 0)
    if inputs == 1 and groups > 1:
        return _by_channel(t, x, filters, windows, epilogue)
    is_matrix = groups == 1 and _is_pointwise(windows)
    suits_cublas = is_matrix and epilogue.activation == "Affine"  # which plans much sooner
    if not suits_cublas and (result := _by_cudnn(t, x, filters, windows, epilogue)):
        return result
    if not is_matrix:
        return _by_products(t, x, filters, windows, epilogue)
    matrix = t.reshape(t.dense(filters, t.factor_storage(x.dtype)), (inputs, outputs))
    return affine(t, x, matrix, epilogue)


def _epilogue(t: Trace, node: Node, rest: tuple[Operand, ...], shape: tuple[int, ...]) -> Epilogue:
    """For a result of that shape, with its channels last."""
    epilogue, core = epilogue_of(t, node, rest), node.attrs.get("core", node)
    if not epilogue.addend:
        return epilogue
    laid_out = [shape[i] for i in order_after(in_layout, len(shape), core.attrs["sliding"].layout)]
    return replace(epilogue, addend=_read(core, t.reshape(epilogue.addend, laid_out)))


@rule(CONVOLUTION.name, steering=[1])
@rule("Convolution", steering=[1], kinds="f", accepts=_has_known_window)
def convolution(t: Trace, node: Node, images: Operand, filters: Array, *rest: Operand) -> Value:
    core = node.attrs.get("core", node)
    x, is_depthwise = _read(core, t.value(images)), core.attrs["depthwise"]
    require(filters.ndim == x.ndim and not (is_depthwise and filters.shape[2] != x.shape[-1]))
    windows = _windows(core, x.shape, filters.shape[:-2])
    outputs = math.prod(filters.shape[-2:]) if is_depthwise else filters.shape[-1]
    epilogue = _epilogue(t, node, rest, (x.shape[0], *windows.output, outputs))
    method = _by_channel if is_depthwise else _convolve
    return _written(core, method(t, x, filters, windows, epilogue))


@rule(TRANSPOSED.name, steering=[0, 1], takes_symbols=True)
@rule(
    "TransposedConvolution",
    steering=[0, 1],
    kinds="f",
    accepts=_has_known_window,
    takes_symbols=True,
)
def transposed_convolution(
    t: Trace, node: Node, sizes: Array, filters: Array, values: Operand, *rest: Operand
) -> Value:
    """A plain convolution, by the mirrored filter, of the values spread out by the strides."""
    core = node.attrs.get("core", node)
    x, rank = _read(core, t.value(values)), values.ndim - 2
    filters, listed = pinned(filters), sizes_from(vector, sizes, "input_sizes")
    require(filters.ndim == x.ndim == len(listed))
    *outer, channels = by_axis(listed, core.attrs["sliding"].layout)
    shape = (*outer, pinned(channels))
    forward = _windows(core, shape, filters.shape[:-2])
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
    epilogue = _epilogue(t, node, rest, shape)
    return _written(core, _convolve(t, spread, mirrored, windows, epilogue))


_LARGER = "{1} > {0} || {0} != {0} ? {1} : {0}"  # NaN loses


def _suits_its_dtype(node: Node) -> bool:
    return node.attrs["kind"] == "Max" or node.dtypes[0].kind == "f"


@rule("Pool", kinds="iuf", accepts=_suits_its_dtype)
def pool(t: Trace, node: Node, images: Operand) -> Value:
    x, rank = _read(node, t.value(images)), images.ndim - 2
    windows = _windows(node, x.shape, node.attrs["window"])
    require(all(a < n and b < n for (a, b), n in zip(windows.margins, windows.window, strict=True)))
    if (kind := node.attrs["kind"]) != "Mean":
        lowest = finite_extremes(x.dtype)[0] if kind == "Max" else -np.inf
        cells = widened(_patches(t, x, windows, scalar(lowest, x.dtype)))
        pooled = folded(_LARGER, cells, lowest)
    else:
        cells = widened(_patches(t, x, windows))
        count = scalar(math.prod(windows.window), cells.dtype)
        if any(map(any, windows.margins)):  # the padding is not part of the mean
            ones = t.dense(scalar(1, cells.dtype).broadcast((1, *x.shape[1:-1], 1)))
            count = total(_patches(t, ones, windows).broadcast(cells.shape))
        pooled = formula("{0} / {1}", total(cells), count)
    return _written(node, t.store(t.result(node, pooled.shape[:-rank]), pooled, inner=rank))
