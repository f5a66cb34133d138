"""Shapes of the ops that make, move and pick elements."""

from typing import Any

from engine.graph import dims, families
from engine.graph.dims import Dim, Measure, Shape
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.registry import (
    Unknown,
    axis_index,
    content,
    integer,
    integers,
    known,
    rank,
    replaced,
    shape,
    shape_rule,
    sizes,
)
from engine.ops.slicing import strided_slice_index


@shape_rule("Shape", "ShapeN")
def shape_vector(node: Node) -> list[Shape | None]:
    return [(dims.unknown() if t.rank is None else t.rank,) for t in node.inputs]


@shape_rule("Size", "Rank")
def scalar(_node: Node) -> Shape:
    return ()


@shape_rule(
    "MatrixBandPart", "Print", "ReverseSequence", "ReverseV2", "Roll", "TensorScatterAdd",
    "TensorScatterMax", "TensorScatterMin", "TensorScatterSub", "TensorScatterUpdate",
    "InplaceAdd", "InplaceSub", "InplaceUpdate", "InvertPermutation", "RandomShuffle", "Reverse",
    "ScatterNdNonAliasingAdd", "StatelessShuffle", "TensorStridedSliceUpdate",
    "XlaDynamicUpdateSlice",
)  # fmt: skip
def rearranged(node: Node) -> Shape:
    return shape(node.inputs[0])


@shape_rule("EnsureShape")
def ensure_shape(node: Node) -> Shape | None:
    given, required = node.inputs[0].shape, dims.from_declared(node.attrs["shape"])
    if given is None or required is None or len(given) != len(required):
        return given if required is None else required
    return tuple(map(dims.same, given, required))


@shape_rule(
    "Empty", "Fill", "RandomStandardNormal", "RandomUniform", "RandomUniformInt",
    "StatelessRandomNormal", "StatelessRandomNormalV2", "StatelessRandomUniform",
    "StatelessRandomUniformInt", "StatelessRandomUniformIntV2", "StatelessRandomUniformV2",
    "StatelessTruncatedNormal", "StatelessTruncatedNormalV2", "TruncatedNormal",
)  # fmt: skip
def filled(node: Node) -> Shape:
    return sizes(node.inputs[0])


@shape_rule("BroadcastTo")
def broadcast_to(node: Node) -> Shape:
    return sizes(node.inputs[1])


@shape_rule("Reshape")
def reshape(node: Node) -> Shape:
    return reshaped_sizes(node.inputs[0].shape, sizes(node.inputs[1]))


def has_unchecked_size(node: Node) -> bool:
    """Whether a request's values choose a size of a Reshape. Its shape presumes that they fit."""
    return any(dims.symbols(size) and dims.may_be_negative(size) for size in sizes(node.inputs[1]))


def reshaped_sizes(source: Shape | None, target: Shape) -> Shape:
    open_axes = [axis for axis, size in enumerate(target) if dims.may_be_negative(size)]
    if source is not None and len(open_axes) == 1:
        whole, rest = dims.product(source), dims.product(replaced(target, open_axes[0]))
        size = dims.exact_quotient(whole, rest)
        if size is None:
            symbolic = dims.symbols(whole) + dims.symbols(rest)
            size = dims.derived("/", whole, rest) if symbolic else dims.unknown()
        return replaced(target, open_axes[0], size)
    return tuple(dims.unknown() if i in open_axes else size for i, size in enumerate(target))


@shape_rule("ExpandDims")
def expand_dims(node: Node) -> Shape:
    source = shape(node.inputs[0])
    return inserted(source, integer(node.inputs[1]), 1)


def inserted(source: Shape, axis: int, size: Dim) -> Shape:
    axis = axis_index(axis, len(source) + 1)
    return (*source[:axis], size, *source[axis:])


def squeezed_axes(node: Node) -> list[int]:
    source = shape(node.inputs[0])
    if node.attrs["squeeze_dims"]:
        return sorted({axis_index(axis, len(source)) for axis in node.attrs["squeeze_dims"]})
    return [axis for axis, size in enumerate(source) if known(size) == 1]


@shape_rule("Squeeze")
def squeeze(node: Node) -> Shape:
    axes = squeezed_axes(node)
    return tuple(size for axis, size in enumerate(shape(node.inputs[0])) if axis not in axes)


def permutation(node: Node) -> list[int]:
    order = integers(node.inputs[1])
    if sorted(order) != list(range(rank(node.inputs[0]))):
        raise Unknown
    return order


@shape_rule("Transpose")
def transpose(node: Node) -> Shape:
    return tuple(shape(node.inputs[0])[axis] for axis in permutation(node))


def _columns(shapes: list[Shape]) -> list[Shape]:
    return list(zip(*shapes, strict=True))


@shape_rule("Pack")
def pack(node: Node) -> Shape:
    columns = _columns(
        [t.shape for t in node.inputs if t.shape is not None] or [shape(node.inputs[0])]
    )
    return inserted(tuple(dims.same(*c) for c in columns), node.attrs["axis"], len(node.inputs))


@shape_rule("Unpack")
def unpack(node: Node) -> list[Shape | None]:
    return [replaced(shape(node.inputs[0]), node.attrs["axis"])] * len(node.outputs)


@shape_rule("ConcatV2")
def concat(node: Node) -> Shape:
    columns = _columns(list(map(shape, node.inputs[:-1])))
    joined = axis_index(integer(node.inputs[-1]), len(columns))
    return tuple(dims.total(c) if i == joined else dims.same(*c) for i, c in enumerate(columns))


@shape_rule("Split")
def split(node: Node) -> list[Shape | None]:
    axis, source, count = integer(node.inputs[0]), shape(node.inputs[1]), len(node.outputs)
    return [replaced(source, axis, dims.floor_divide(source[axis], count))] * count


@shape_rule("SplitV")
def split_v(node: Node) -> list[Shape | None]:
    source, parts, axis = shape(node.inputs[0]), sizes(node.inputs[1]), integer(node.inputs[2])
    if dims.may_be_negative(*(part for part in parts if part != -1)):
        return [replaced(source, axis, dims.unknown()) for _ in parts]
    rest = dims.subtract(source[axis], dims.total(part for part in parts if part != -1))
    return [replaced(source, axis, rest if part == -1 else part) for part in parts]


@shape_rule("Slice")
def slice_(node: Node) -> Shape:
    def length(whole: Dim, begin: Dim, size: Dim) -> Dim:
        if size == -1:
            return dims.subtract(whole, begin)
        if dims.may_be_negative(size) and dims.symbols(size):
            return dims.derived("slice", whole, begin, size)
        return size

    source, begin, size = node.inputs
    return tuple(map(length, shape(source), sizes(begin), sizes(size)))


def slice_index(node: Node) -> tuple[Any, ...]:
    """A StridedSlice's NumPy index, whose bounds may be symbols."""
    source, begin, end, strides = node.inputs
    return strided_slice_index(
        rank(source), sizes(begin), sizes(end), integers(strides), node.attrs
    )


def takes_whole_axis(item: Any, size: Dim) -> bool:
    return (
        isinstance(item, slice)
        and item.start in (None, 0)
        and item.stop in (None, size)
        and item.step in (None, 1)
    )


def _length_within(item: slice, size: Dim) -> Dim | None:
    """The length of a slice, if its bounds are certain to need no clamping."""

    def place(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        return dims.add(size, bound) if isinstance(bound, int) and bound < 0 else bound

    start, stop = place(item.start, 0), place(item.stop, size)
    ordered = all(map(dims.at_least, (start, stop, size), (0, start, stop)))
    return dims.subtract(stop, start) if ordered and item.step in (None, 1) else None


@shape_rule("StridedSlice")
def strided_slice(node: Node) -> Shape:
    source, result = iter(shape(node.inputs[0])), list[Dim]()
    for item in slice_index(node):
        size = 1 if item is None else next(source)
        if item is None or takes_whole_axis(item, size):
            result.append(size)
        elif isinstance(item, slice):
            bounds = [bound for bound in (size, item.start, item.stop) if bound is not None]
            if dims.symbols(size) and (length := _length_within(item, size)) is not None:
                result.append(length)
            elif any(map(dims.symbols, bounds)):
                form = ("[::]", item.start is None, item.stop is None, item.step)
                result.append(dims.derived(form, *bounds))
            else:
                result.append(len(range(known(size))[item]))
    return tuple(result)


@shape_rule("Tile")
def tile(node: Node) -> Shape:
    return tuple(map(dims.product, zip(shape(node.inputs[0]), sizes(node.inputs[1]), strict=True)))


@shape_rule(*families.PADS)
def pad(node: Node) -> Shape:
    pairs = zip(shape(node.inputs[0]), content(node.inputs[1]), strict=True)
    return tuple(dims.total([size, *pads]) for size, pads in pairs)


@shape_rule("Range")
def range_(node: Node) -> Shape:
    if node.dtypes[0].kind != "i":
        return dims.unknowns(1)
    (start,), (limit,), (delta,) = map(sizes, node.inputs)
    if delta == 1:
        return (dims.subtract(limit, start),)
    if not any(map(dims.symbols, (start, limit, delta))):
        return (len(range(known(start), known(limit), known(delta))),)
    return (dims.derived("range", start, limit, delta),)


@shape_rule("OneHot")
def one_hot(node: Node) -> Shape:
    return inserted(shape(node.inputs[0]), node.attrs["axis"], *sizes(node.inputs[1]))


def gather_axes(node: Node) -> tuple[int, int]:
    """The axis that is gathered along, and the number of batch axes."""
    if node.op == "Gather":
        return 0, 0
    batch_dims = node.attrs["batch_dims"]
    batch_dims += rank(node.inputs[1]) if batch_dims < 0 else 0
    axis = axis_index(integer(node.inputs[2]), rank(node.inputs[0]))
    if not 0 <= batch_dims <= axis:
        raise Unknown
    return axis, batch_dims


@shape_rule("Gather", "GatherV2")
def gather(node: Node) -> Shape:
    axis, batch_dims = gather_axes(node)
    return replaced(shape(node.inputs[0]), axis, *shape(node.inputs[1])[batch_dims:])


@shape_rule("GatherNd")
def gather_nd(node: Node) -> Shape:
    *outer, depth = shape(node.inputs[1])
    return (*outer, *shape(node.inputs[0])[known(depth) :])


@shape_rule("ScatterNd")
def scatter_nd(node: Node) -> Shape:
    return sizes(node.inputs[2])


@shape_rule("Where")
def where(node: Node) -> Shape:
    return dims.measured(Measure.COUNT), rank(node.inputs[0])


@shape_rule("DynamicPartition")
def dynamic_partition(node: Node) -> list[Shape | None]:
    item = shape(node.inputs[0])[rank(node.inputs[1]) :]
    return [(dims.measured(Measure.COUNT, node.inputs[1], t.index), *item) for t in node.outputs]


@shape_rule("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(node: Node) -> Shape:
    count = node.attrs["N"]
    item = shape(node.inputs[count])[rank(node.inputs[0]) :]
    return (_stitched_length(node.inputs[:count]), *item)


def _stitched_length(indices: tuple[Tensor, ...]) -> Dim:
    """Known where the indices are all the parts of a range, as in a partitioned embedding."""
    parts = indices[0].node
    if parts.op == "DynamicPartition" and set(parts.outputs) == set(indices):
        whole = parts.inputs[0]
        if whole.node.op == "Range" and [sizes(t) for t in whole.node.inputs[::2]] == [(0,), (1,)]:
            return shape(whole)[0]
    return dims.unknown()


@shape_rule("Bitcast")
def bitcast(node: Node) -> Shape:
    source, before, after = shape(node.inputs[0]), node.inputs[0].dtype, node.dtypes[0]
    if before.itemsize > after.itemsize:
        return (*source, before.itemsize // after.itemsize)
    return source if before.itemsize == after.itemsize else source[:-1]


@shape_rule("BroadcastArgs")
def broadcast_arguments(node: Node) -> Shape:
    return (max(len(sizes(tensor)) for tensor in node.inputs),)
