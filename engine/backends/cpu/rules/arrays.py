"""Ops that make and move elements."""

import numpy as np

from engine import limits
from engine.backends.cpu.lowering import INT64, Lowering, lowers
from engine.backends.cpu.onnx_graph import Value
from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.facts import axis_index, constant, integer, known, rank, shape
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import has_unchecked_size, part_sizes, permutation, squeezed_axes


def size_vector(g: Lowering, tensor: Tensor, length: int | None = None) -> Value:
    if rank(tensor) != 1 or (length is not None and shape(tensor) != (length,)):
        raise Decline
    return g.cast(tensor, INT64)


def require_bounded(result: Tensor, *sizes: Tensor) -> None:
    """Sizes that a request's values choose stay on the host. So does a tensor that is always too
    large, which ONNX Runtime might make at the load. The width of padded rows is a size like
    any other: the op that pads them runs before the region."""
    for tensor in sizes:
        if not tensor.is_constant and (
            tensor.symbolic_value is None
            or any(root.signed for size in tensor.symbolic_value.flat for root in dims.roots(size))
        ):
            raise Decline("a request's values choose the size of its output")
    fixed = dims.product(size for size in result.shape or () if isinstance(size, int))
    if known(fixed) * result.dtype.itemsize > limits.max_tensor_bytes:
        raise Decline


@lowers("Shape")
def shape_vector(g: Lowering, node: Node) -> Value:
    return g.shape_of(node.inputs[0])


@lowers("Size")
def size(g: Lowering, node: Node) -> Value:
    return g.op("Size", g.raw(node.inputs[0]), dtype=INT64)


@lowers("Reshape")
def reshape(g: Lowering, node: Node) -> Value:
    x, target = node.inputs
    if x.shape is not None and (result := node.outputs[0].shape) is not None and rank(target) == 1:
        # A constant target, where 0 copies a size, lets ONNX Runtime drop the shape arithmetic.
        fixed = [
            size if isinstance(size, int) else 0 if x.shape[axis : axis + 1] == (size,) else -1
            for axis, size in enumerate(result)
        ]
        fits = dims.product(x.shape) == dims.product(result) and not has_unchecked_size(node)
        if fits and fixed.count(-1) <= 1:
            return g.op("Reshape", x, g.ints(fixed))
    return g.reshape(x, size_vector(g, target))


@lowers("ExpandDims")
def expand_dims(g: Lowering, node: Node) -> Value:
    x, axis = node.inputs
    return g.along("Unsqueeze", x, [axis_index(integer(axis), rank(x) + 1)])


@lowers("Squeeze")
def squeeze(g: Lowering, node: Node) -> Value:
    return g.along("Squeeze", node.inputs[0], squeezed_axes(node))


@lowers("Transpose")
def transpose(g: Lowering, node: Node) -> Value:
    size_vector(g, node.inputs[1])
    return g.transpose(node.inputs[0], permutation(node))


@lowers("Pack")
def pack(g: Lowering, node: Node) -> Value:
    axis = axis_index(node.attrs["axis"], rank(node.outputs[0]))
    return g.op("Concat", *(g.along("Unsqueeze", x, [axis]) for x in node.inputs), axis=axis)


@lowers("Concat")
def concat(g: Lowering, node: Node) -> Value:
    *parts, axis = node.inputs
    parts = [part for part in parts if shape(part) != (0,) or not part.is_constant]
    if any(0 in shape(part) or rank(part) != rank(node.outputs[0]) for part in parts):
        raise Decline
    return g.op("Concat", *parts, axis=axis_index(integer(axis), rank(node.outputs[0])))


def _equal_parts(g: Lowering, x: Tensor, axis: int, count: int) -> list[Value]:
    if dims.exact_quotient(shape(x)[axis], count) is None:
        g.require_shapes(lambda sizes: sizes[axis] % count == 0, shape(x))
    return g.ops("Split", [x], [None] * count, axis=axis, num_outputs=count)


@lowers("Unpack")
def unpack(g: Lowering, node: Node) -> list[Value]:
    (x,) = node.inputs
    axis = axis_index(node.attrs["axis"], rank(x))
    parts = g.ops(
        "Split", [x, g.ints([1] * len(node.outputs))], [None] * len(node.outputs), axis=axis
    )
    return [g.along("Squeeze", part, [axis]) for part in parts]


@lowers("Split")
def split(g: Lowering, node: Node) -> list[Value]:
    axis, x = node.inputs
    if rank(axis):
        raise Decline
    return _equal_parts(g, x, axis_index(integer(axis), rank(x)), len(node.outputs))


@lowers("SplitV")
def split_v(g: Lowering, node: Node) -> list[Value]:
    x, lengths, axis = node.inputs[0], node.inputs[1], integer(node.inputs[2])
    axis, sizes = axis_index(axis, rank(x)), size_vector(g, lengths, len(node.outputs))
    is_rest = [size == -1 for size in part_sizes(node)]
    if is_rest.count(True) == 1:  # ONNX has no size that stands for the rest
        missing = g.op("Sub", g.shape_of(x, axis, axis + 1), g.along("ReduceSum", sizes, [0]))
        sizes = g.op("Add", sizes, g.op("Mul", missing, g.ints(is_rest)))
    return g.ops("Split", [x, sizes], [None] * len(node.outputs), axis=axis)


@lowers("Fill")
def fill(g: Lowering, node: Node) -> Value:
    sizes, value = node.inputs
    if rank(value):
        raise Decline
    require_bounded(node.outputs[0], sizes)
    return g.op("Expand", value, size_vector(g, sizes))


@lowers("ZerosLike", "OnesLike")
def constant_like(g: Lowering, node: Node) -> Value:
    (x,) = node.inputs
    return g.op("Expand", g.like(node.op == "OnesLike", x), g.shape_of(x))


@lowers("BroadcastTo")
def broadcast_to(g: Lowering, node: Node) -> Value:
    x, target = node.inputs
    require_bounded(node.outputs[0], target)
    if rank(x) > rank(node.outputs[0]):
        raise Decline
    g.require_shapes(_broadcasts_to, shape(x), shape(node.outputs[0]))
    return g.op("Expand", x, size_vector(g, target))


def _broadcasts_to(source: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Expand also lets the target broadcast."""
    return all(size in (1, whole) for size, whole in zip(source[::-1], target[::-1], strict=False))


@lowers("Tile")
def tile(g: Lowering, node: Node) -> Value:
    x, multiples = node.inputs
    require_bounded(node.outputs[0], multiples)
    counts = size_vector(g, multiples, rank(x))
    return g.op("Tile", x, counts) if rank(x) else g.value(x)


@lowers("Range")
def range_(g: Lowering, node: Node) -> Value:
    start, limit, delta = node.inputs
    if node.dtypes[0].kind != "i" or any(map(rank, node.inputs)) or not integer(delta):
        raise Decline
    require_bounded(node.outputs[0], start, limit)
    return g.op("Range", start, limit, delta)


def onnx_pads(g: Lowering, pairs: Value) -> Value:
    """From `[[before, after], ...]` to all the befores, then all the afters."""
    g.require_not_negative(pairs)
    if pairs.constant is not None:
        return g.ints(pairs.constant.T.ravel())
    return g.reshape(g.transpose(pairs, [1, 0]), [-1])


@lowers("Pad", "MirrorPad")
def pad(g: Lowering, node: Node) -> Value:
    x, paddings, *fill = node.inputs
    if shape(paddings) != (rank(x), 2) or not rank(x) or any(map(rank, fill)):
        raise Decline
    require_bounded(node.outputs[0], paddings)
    pairs = g.cast(paddings, INT64)
    if node.op != "MirrorPad":
        return g.op("Pad", x, onnx_pads(g, pairs), *fill)
    if node.attrs["mode"] == "REFLECT":
        too_wide = g.test("GreaterOrEqual", pairs, g.along("Unsqueeze", g.shape_of(x), [1]))
        return g.op("Pad", x, onnx_pads(g, g.stop_if(too_wide, pairs)), mode="reflect")
    if constant(paddings).max() > 1:
        raise Decline
    return g.op("Pad", x, onnx_pads(g, pairs), mode="edge")


@lowers("OneHot")
def one_hot(g: Lowering, node: Node) -> Value:
    indices, depth, on, off = node.inputs
    axis = node.attrs["axis"]
    if any(map(rank, (depth, on, off))) or not -1 <= axis <= rank(indices) or integer(depth) < 1:
        raise Decline
    require_bounded(node.outputs[0])
    axis = axis_index(axis, rank(indices) + 1)
    classes = np.arange(integer(depth)).reshape(-1, *[1] * (rank(indices) - axis))
    spread = g.along("Unsqueeze", g.cast(indices, INT64), [axis])
    return g.where(g.test("Equal", spread, g.ints(classes)), on, off)


@lowers("MatrixBandPart")
def band_part(g: Lowering, node: Node) -> Value:
    x, lower, upper = node.inputs
    if rank(x) < 2 or rank(lower) or rank(upper):
        raise Decline
    result = g.value(x)
    for keeps_upper, width in ((1, integer(lower)), (0, integer(upper))):
        axis = rank(x) - 1 - keeps_upper
        if width > 0:
            g.refuse_if(g.test("Less", g.shape_of(x, axis, axis + 1), g.ints(width)))
        if width >= 0:
            offset = g.ints(-width if keeps_upper else width)
            result = g.op("Trilu", result, offset, upper=keeps_upper)
    return result


@lowers("MatrixDiag")
def diagonal_matrix(g: Lowering, node: Node) -> Value:
    x, *settings = node.inputs
    require_bounded(node.outputs[0])
    if rank(node.outputs[0]) != rank(x) + 1 or any(map(rank, settings)):
        raise Decline
    size = g.reshape(g.shape_of(x, rank(x) - 1), [])
    places = g.op("Range", g.ints(0), size, g.ints(1))
    on_diagonal = g.test("Equal", places, g.along("Unsqueeze", places, [1]))
    return g.where(on_diagonal, g.along("Unsqueeze", x, [rank(x)]), settings[-1])
