"""Products in a lower precision on ONNX Runtime's own kernels, for where ours cannot run."""

import operator

import numpy as np

from engine.backends.cpu.lowering import FLOAT32, INT32, Lowering
from engine.backends.cpu.narrow import MAX_DEPTH, may_saturate
from engine.backends.cpu.onnx_graph import OnnxNode, Value
from engine.backends.cpu.size_check import Allocation
from engine.dtypes import Array
from engine.ir.decline import require
from engine.ir.facts import constant, known, rank, shape
from engine.ir.graph import Node, make_constant
from engine.ir.narrowing import LEAST_SCALE, Narrowing, quantised_weights, rounded_to_bfloat16
from engine.ops.core.window_geometry import Window, window_of

_UINT8 = np.dtype(np.uint8)
_ONNX_FLOAT32, _ONNX_BFLOAT16 = 1, 16


def lower_narrowed(g: Lowering, node: Node) -> Value:
    if node.attrs["narrowing"].kind == "bfloat16":
        return _rounded(g, node)
    return _dense(g, node) if node.op == "Dot" else _convolution(g, node)


def _rounded(g: Lowering, node: Node) -> Value:
    """The same answer, though no sooner: ONNX Runtime multiplies no bfloat16 tensors."""
    (x, weights), half, rounded = node.inputs, Value(np.dtype(np.uint16)), Value(FLOAT32)
    g.nodes.append(OnnxNode("Cast", [g.value(x)], [half], {"to": _ONNX_BFLOAT16}))
    g.nodes.append(OnnxNode("Cast", [half], [rounded], {"to": _ONNX_FLOAT32}))
    if not g.is_dry_run:
        weights = make_constant(node.name, rounded_to_bfloat16(constant(weights)), FLOAT32)
    return g.applied(node.copy([x, weights], {**node.attrs, "narrowing": None}), rounded)


def _dense(g: Lowering, node: Node) -> Value:
    x, matrix, narrowing = node.inputs[0], constant(node.inputs[1]), node.attrs["narrowing"]
    flips_input, flips_matrix = node.attrs["transposes"]
    require(matrix.ndim == 2 and matrix.size and not flips_input)
    require(rank(x) == 2 or (rank(x) > 2 and node.attrs["broadcasts"]))
    matrix = matrix.T if flips_matrix else matrix
    g.require_shapes(operator.eq, shape(x)[-1:], matrix.shape[:1])
    rows = g.op("Flatten", x, axis=rank(x) - 1)
    levels, scales, zeros = _on_grids(g, rows, narrowing, [1])
    result = _product(g, _bytes(g, levels, zeros), scales, zeros, matrix, narrowing)
    return g.reshape(result, g.join(g.shape_of(x, 0, rank(x) - 1), matrix.shape[1:]))


def _convolution(g: Lowering, node: Node) -> Value:
    image, kernel, window = node.inputs[0], constant(node.inputs[1]), window_of(node)
    require(window.channels_last and rank(image) == window.rank and not node.attrs["depthwise"])
    require(kernel.size and shape(image)[-1] == kernel.shape[-2])
    g.require_shapes(
        lambda sizes: min(map(known, window.output_sizes(sizes))) > 0, shape(image)[1:-1]
    )
    narrowing, spatial = node.attrs["narrowing"], range(1, window.rank - 1)
    levels, scales, zeros = _on_grids(g, g.value(image), narrowing, [*spatial, window.rank - 1])
    # ConvInteger has one zero point for all images, so the patches are gathered here.
    if (pads := _pads(g, node, window)).constant is None or pads.constant.any():
        levels = g.op("Pad", levels, pads, None, g.ints(spatial))
    patches, depth = _bytes(g, levels, zeros), kernel.size // kernel.shape[-1]
    g.working.append(Allocation((*shape(node.outputs[0])[:-1], depth), _UINT8))
    for axis in reversed(spatial):
        patches = _taps(g, patches, window, axis)
    return _product(g, patches, scales, zeros, kernel, narrowing)


def _pads(g: Lowering, node: Node, window: Window) -> Value:
    if (pads := window.pads_for(shape(node.inputs[0])[1:-1])) is not None:
        return g.ints(np.transpose(pads).ravel())
    sizes, strides = g.shape_of(node.inputs[0], 1, window.rank - 1), g.ints(window.strides)
    past_last_start = g.op("Mod", g.op("Sub", sizes, g.ints(1)), strides)
    reach = g.ints((np.array(window.sizes) - 1) * window.dilations)
    total = g.op("Max", g.op("Sub", reach, past_last_start), g.ints(0))
    before = g.op("Div", total, g.ints(2))
    return g.join(before, g.op("Sub", total, before))


def _taps(g: Lowering, image: Value, window: Window, axis: int) -> Value:
    """With the window's pixels along one axis side by side, as channels."""
    size, stride, dilation = (
        each[axis - 1] for each in (window.sizes, window.strides, window.dilations)
    )
    if size == stride == 1:
        return image
    bounds = [(tap * dilation, (tap + 1 - size) * dilation or 2**62) for tap in range(size)]
    taps = [
        g.op("Slice", image, *(g.ints([number]) for number in (start, stop, axis, stride)))
        for start, stop in bounds
    ]
    return g.op("Concat", *taps, axis=-1)


def _on_grids(
    g: Lowering, x: Value, narrowing: Narrowing, axes: list[int]
) -> tuple[Value, Value, Value]:
    """`x` in units of its scales, those scales, and the zero points. All have its rank."""

    def number(value: float | np.floating) -> Value:
        return g.constant(value, FLOAT32)

    if (factors := narrowing.input_factors) is not None:
        x = g.op("Mul", x, g.constant(factors))
    size = g.along("ReduceL1", x, axes)  # ReduceMax may pass over a NaN
    nan_or_zero = g.where(g.test("IsNaN", size), size, number(0))
    if narrowing.input_grid:
        scale, zero = map(number, narrowing.input_grid)
        inverse, zeros = g.op("Div", number(1), scale), g.op("Expand", zero, g.shape_of(size))
    else:
        low = g.op("Min", g.along("ReduceMin", x, axes), number(0))
        high = g.op("Max", g.along("ReduceMax", x, axes), number(0))
        scale = g.op("Sub", g.op("Div", high, number(255)), g.op("Div", low, number(255)))
        scale = g.op("Max", scale, number(LEAST_SCALE))
        inverse = g.op("Div", number(1), scale)
        zeros = g.op("Round", g.op("Mul", g.op("Neg", low), inverse))
        nan_or_zero = g.op("Add", nan_or_zero, g.op("Sub", scale, scale))
    return g.op("Mul", x, inverse), g.op("Add", scale, nan_or_zero), g.cast(zeros, _UINT8)


def _bytes(g: Lowering, levels: Value, zeros: Value) -> Value:
    zeros = g.op("Reshape", zeros, g.ints([-1]))
    ones = g.op("Expand", g.constant(1, FLOAT32), g.shape_of(zeros))
    return g.op("QuantizeLinear", levels, ones, zeros, dtype=_UINT8, axis=0)


def _product(
    g: Lowering, rows: Value, scales: Value, zeros: Value, weights: Array, narrowing: Narrowing
) -> Value:
    require(weights.size // weights.shape[-1] <= MAX_DEPTH)
    if g.is_dry_run:
        return Value(FLOAT32)
    integers, steps = quantised_weights(weights, narrowing)
    matrix = integers.reshape(-1, len(steps))
    operands: list[Value | None] = [g.constant(matrix)]
    if may_saturate(matrix):  # on x86, where products of unsigned bytes do not
        operands = [g.constant(matrix.view(_UINT8) ^ 128), None, g.constant(128, _UINT8)]
    sums = g.op("MatMulInteger", rows, *operands, dtype=INT32)  # it takes no zero point by row
    offsets = g.op("Mul", g.cast(zeros, INT32), g.constant(matrix.sum(0, INT32)))
    exact = g.cast(g.op("Sub", sums, offsets), FLOAT32)
    return g.op("Mul", g.op("Mul", exact, g.constant(steps)), scales)
