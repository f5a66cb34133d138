"""Resizing, and the moves between space, depth and batch."""

import numpy as np

from engine.backends.cpu.lowering import FLOAT32, INT64, Lowering, lowers
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.arrays import onnx_pads, require_bounded, size_vector
from engine.backends.cpu.rules.windows import channels_back, channels_first
from engine.backends.cpu.size_check import Allocation
from engine.ir.decline import Decline, require
from engine.ir.facts import integers, known, rank, shape
from engine.ir.graph import Node
from engine.ops.core.pooling import patch_window


def new_sizes(g: Lowering, node: Node) -> Value:
    image, size = node.inputs
    if rank(image) != 4 or (node.attrs["align_corners"] and node.attrs["half_pixel_centers"]):
        raise Decline
    require_bounded(node.outputs[0], size)
    return size_vector(g, size, 2)


@lowers("ResizeBilinear")
def resize_bilinear(g: Lowering, node: Node) -> Value:
    """In TensorFlow's order of operations, which keeps a flat area at exactly its level."""
    image, sizes = node.inputs[0], new_sizes(g, node)
    result, zero = g.cast(image, FLOAT32), g.constant(0, FLOAT32)
    g.working.append(Allocation((*shape(image)[:2], *shape(node.outputs[0])[2:]), FLOAT32))
    for axis in (2, 1):
        places, last = _places(g, node, sizes, axis)
        if node.attrs["half_pixel_centers"]:
            places = g.op("Sub", places, g.constant(0.5, FLOAT32))
        floor = g.op("Floor", places)
        taps = [g.op("Min", g.op("Max", at, zero), last) for at in (floor, g.op("Ceil", places))]
        low, high = (g.op("Gather", result, g.cast(at, INT64), axis=axis) for at in taps)
        share = g.along("Unsqueeze", g.op("Sub", places, floor), range(1, 4 - axis))
        result = g.op("Add", low, g.op("Mul", g.op("Sub", high, low), share))
    return result


def _places(g: Lowering, node: Node, sizes: Value, axis: int) -> tuple[Value, Value]:
    """Where each new pixel lies among the old, in TensorFlow's float32, and the last old one."""
    one = g.constant(1, FLOAT32)
    old = g.cast(g.shape_of(node.inputs[0], axis, axis + 1), FLOAT32)
    new = g.cast(g.op("Gather", sizes, g.ints(axis - 1)), FLOAT32)
    last, places = g.op("Sub", old, one), g.op("Range", g.constant(0, FLOAT32), new, one)
    if node.attrs["align_corners"]:
        return g.op("Mul", places, g.op("Div", last, g.op("Max", g.op("Sub", new, one), one))), last
    if node.attrs["half_pixel_centers"]:
        places = g.op("Add", places, g.constant(0.5, FLOAT32))
    return g.op("Mul", places, g.op("Div", old, new)), last


@lowers("ResizeNearestNeighbor")
def resize_nearest(g: Lowering, node: Node) -> Value:
    """As gathers: ONNX Runtime's own rounding picks other pixels."""
    result, sizes = g.value(node.inputs[0]), new_sizes(g, node)
    for axis in (2, 1):
        places, last = _places(g, node, sizes, axis)
        if node.attrs["align_corners"]:
            places = g.op("Add", places, g.constant(0.5, FLOAT32))
        picked = g.cast(g.op("Min", g.op("Floor", places), last), INT64)
        result = g.op("Gather", result, picked, axis=axis)
    return result


@lowers("DepthToSpace", "SpaceToDepth")
def depth_and_space(g: Lowering, node: Node) -> Value:
    require(rank(node.inputs[0]) == 4)
    last = node.attrs["axis"] == 3
    source = channels_first(g, node.inputs[0], 4, last)
    return channels_back(g, g.op(node.op, source, blocksize=node.attrs["block_size"]), 4, last)


@lowers("ExtractImagePatches")
def image_patches(g: Lowering, node: Node) -> Value:
    (image,), settings = node.inputs, [node.attrs[name] for name in ("ksizes", "strides", "rates")]
    if rank(image) != 4 or any(len(s) != 4 or s[::3] != (1, 1) or min(s) < 1 for s in settings):
        raise Decline
    window, grid = patch_window(node, settings[0][1:3]), [*map(known, shape(node.outputs[0])[1:])]
    require_bounded(node.outputs[0])
    pads = g.ints([(0, 0), *(window.pads_for(shape(image)[1:3]) or ()), (0, 0)])
    result = g.op("Pad", image, onnx_pads(g, pads))
    for axis in (1, 0):
        corners = np.arange(grid[axis])[:, None] * window.strides[axis]
        places = corners + np.arange(window.sizes[axis]) * window.dilations[axis]
        result = g.op("Gather", result, g.ints(places), axis=axis + 1)
    return g.reshape(g.transpose(result, [0, 1, 3, 2, 4, 5]), [-1, *grid])


def _blocks(g: Lowering, node: Node) -> tuple[list[int], Value]:
    """The block shape, and the pads or crops of the spatial axes in ONNX's order."""
    x, block_shape, pairs = node.inputs
    blocks = integers(block_shape)
    if rank(block_shape) != 1 or shape(pairs) != (len(blocks), 2) or rank(x) <= len(blocks):
        raise Decline
    if min(blocks) < 1:
        raise Decline
    return blocks, onnx_pads(g, g.cast(pairs, INT64))


@lowers("SpaceToBatchND")
def space_to_batch(g: Lowering, node: Node) -> Value:
    x, (blocks, pads) = node.inputs[0], _blocks(g, node)
    count = len(blocks)
    require_bounded(node.outputs[0], node.inputs[2])
    padded = g.op("Pad", x, pads, None, g.ints(range(1, count + 1)))
    grid = g.op("Div", g.shape_of(padded, 1, count + 1), g.ints(blocks))
    rest = g.shape_of(x, count + 1)
    cells = [part for i, n in enumerate(blocks) for part in (g.slice(grid, 0, i, i + 1), [n])]
    cut = g.reshape(padded, g.join(g.shape_of(x, 0, 1), *cells, rest))
    end = 2 * count + 1
    order = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank(x) + count)]
    return g.reshape(g.transpose(cut, order), g.join([-1], grid, rest))


@lowers("BatchToSpaceND")
def batch_to_space(g: Lowering, node: Node) -> Value:
    x, (blocks, crops) = node.inputs[0], _blocks(g, node)
    count = len(blocks)
    cut = g.reshape(x, g.join([*blocks, -1], g.shape_of(x, 1)))
    cells = [axis for i in range(count) for axis in (count + 1 + i, i)]
    moved = g.transpose(cut, [count, *cells, *range(2 * count + 1, rank(x) + count)])
    whole = g.op("Mul", g.shape_of(x, 1, count + 1), g.ints(blocks))
    joined = g.reshape(moved, g.join([-1], whole, g.shape_of(x, count + 1)))
    start = g.slice(crops, 0, 0, count)
    stop = g.op("Sub", whole, g.slice(crops, 0, count, 2 * count))
    return g.op("Slice", joined, start, stop, g.ints(range(1, count + 1)))
