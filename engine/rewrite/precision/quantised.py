"""Runs the layers of a quantisation-aware model as the integer products that they simulate.

The quantisers of the weights were folded away at the load, and batch norm's scales were folded in.
Each column is still a multiple of one step, which is found again from its values.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from engine.dtypes import Array
from engine.errors import EngineError
from engine.ir.decline import Decline, only, require
from engine.ir.facts import constant, integer, shape
from engine.ir.graph import Graph, Node, Tensor
from engine.ir.narrowing import Narrowing
from engine.ops.binding import bind
from engine.ops.core.window_geometry import window_of
from engine.ops.rules.views import RESHAPES, holds_only
from engine.rewrite.builder import Builder, Environment, rewrite

_PRODUCTS = ("Convolution", "Dot")
_QUANTISERS = {"FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars"} | {
    f"QuantizeAndDequantize{version}" for version in ("", "V2", "V3", "V4")
}
# Each value of their result is one of their first input's, or zero.
_MOVES = {
    *RESHAPES, "BatchToSpaceND", "DepthToSpace", "Gather", "MirrorPad", "Relu",
    "ResizeNearestNeighbor", "Slice", "SpaceToBatchND", "SpaceToDepth", "StridedSlice", "Tile",
    "Transpose",
}  # fmt: skip
_OFF_GRID = 1e-3  # of a step: float32's rounding explains less
_SAMPLE_ROWS = 32


class _Grid(NamedTuple):
    """As the attributes of RoundToGrid."""

    step: float
    zero: int
    first: int


def narrow_quantised(
    graph: Graph, environment: Environment, gains: Callable[[Node], bool] = lambda _: True
) -> Graph:
    """The same graph, if no layer that `gains` has both its operands on grids of 8 bits or less."""
    if not any(node.op in _QUANTISERS for node in graph.walk()):
        return graph
    narrowed = []

    def layer(node: Node, builder: Builder) -> Tensor:
        require(node.op in _PRODUCTS and not node.attrs.get("narrowing") and gains(node))
        narrowed.append(_integer_product(node, builder))
        return narrowed[-1]

    result = rewrite(graph, [layer, _quantiser], environment)
    return result if narrowed else graph


def _quantiser(node: Node, builder: Builder) -> Tensor:
    """A request's own values often lie halfway between two levels, and keep TensorFlow's ties."""
    require(node.op in _QUANTISERS and _follows_product(node))
    return builder.call("RoundToGrid", node.inputs[0], **_own_grid(node)._asdict())


def _follows_product(node: Node) -> bool:
    seen, pending = {node}, [node]
    for each in pending:
        if each.op in _PRODUCTS:
            return True
        pending += (sources := {tensor.node for tensor in each.inputs} - seen)
        seen |= sources
    return False


def _own_grid(node: Node) -> _Grid:
    attrs = node.attrs
    require(node.dtypes[0] == np.float32)
    require(attrs.get("range_given", True) and attrs.get("axis", -1) == -1)
    bits = attrs["num_bits"] if "num_bits" in attrs else integer(node.inputs[3])
    require(2 <= bits <= 8)
    count = 2**bits - bool(attrs.get("narrow_range") and attrs.get("signed_input", True))
    try:  # each op nudges its range in a way of its own
        with np.errstate(all="ignore"):
            (ends,) = bind(node)(np.array([-np.inf, np.inf], "f"), *map(constant, node.inputs[1:]))
    except EngineError as error:
        raise Decline(str(error)) from error
    low, high = ends.tolist()
    step = float(np.float32((high - low) / (count - 1)))
    require(1e-30 < step < np.inf and low <= 0 <= high)
    return _Grid(step, 255 - round(high / step), 256 - count)


def _grid(tensor: Tensor) -> _Grid:
    node = tensor.node
    if node.op == "RoundToGrid":
        return _Grid(**node.attrs)
    if node.op in _QUANTISERS:
        return _own_grid(node)
    if node.op == "Concat":
        return only(set(map(_grid, node.inputs[:-1])))
    picks = node.op in ("Pool", "Reduce") and node.attrs["kind"] == "Max"
    require(picks or node.op in _MOVES or (node.op == "Pad" and holds_only(node.inputs[2], 0)))
    return _grid(node.inputs[0])


def _integer_product(node: Node, builder: Builder) -> Tensor:
    x, weights = node.inputs[0], constant(node.inputs[1])
    require(x.dtype == weights.dtype == node.dtypes[0] == np.float32 and weights.size)
    require(weights.ndim == 2 if node.op == "Dot" else not node.attrs["depthwise"])
    is_flipped = node.op == "Dot" and node.attrs["transposes"][1]
    grid = _grid(x)
    matrix = weights.T if is_flipped else weights.reshape(-1, weights.shape[-1])
    steps, shifts = _weight_grids(matrix)
    narrowing = Narrowing("int8", input_grid=grid[:2], weight_steps=steps)
    if not shifts.any():
        return builder.again(node, _unrounded(x), node.inputs[1], narrowing=narrowing)
    # Weights with a zero point: x @ w = x @ (w - offsets) + sum(x) * offsets.
    if node.op == "Convolution":
        require(window_of(node).channels_last and shape(x)[-1] == weights.shape[-2])
    offsets = shifts * steps
    centred = weights - (offsets[:, None] if is_flipped else offsets)
    ones = np.ones_like(weights[:1] if is_flipped else weights[..., :1])
    rest = builder.call(
        "Mul", builder.again(node, x, builder.constant(ones)), builder.constant(offsets)
    )
    product = builder.again(node, x, builder.constant(centred), narrowing=narrowing)
    return builder.call("Add", product, rest)


def _unrounded(x: Tensor) -> Tensor:
    """The product rounds its input to the grid itself, but knows of no floor above byte 0."""
    if x.node.op != "RoundToGrid":
        return x
    (source,) = x.node.inputs
    return source if not x.node.attrs["first"] or source.node.op in ("Relu", "Relu6") else x


def _weight_grids(matrix: Array) -> tuple[Array, Array]:
    """Each column's step, and the number of steps by which it must move to fit int8."""
    low, high = matrix.min(0), matrix.max(0)
    largest = np.maximum(high, -low)
    require(np.isfinite(largest).all())
    steps, sample = np.ones_like(largest), matrix[:: 1 + len(matrix) // _SAMPLE_ROWS]
    unknown = np.flatnonzero(largest)
    for level in range(1, 256):  # of the largest value
        tried = largest / np.float32(level)
        likely = unknown[_are_multiples(sample[:, unknown], tried[unknown])]
        found = likely[_are_multiples(matrix[:, likely], tried[likely])]
        steps[found], unknown = tried[found], np.setdiff1d(unknown, found, assume_unique=True)
    lowest, highest = np.rint(low / steps), np.rint(high / steps)
    require(not unknown.size and (highest - lowest <= 255).all(), "its weights are not quantised")
    return steps, np.maximum(highest - 127, 0) + np.minimum(lowest + 128, 0)


def _are_multiples(columns: Array, steps: Array) -> Array:
    with np.errstate(all="ignore"):
        levels = columns / steps
        return np.abs(levels - np.rint(levels)).max(0) < _OFF_GRID
