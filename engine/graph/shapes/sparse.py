"""Shapes of the ops on sparse tensors, and the contents of their dense shapes."""

from engine.graph import dims
from engine.graph.dims import Dim, Measure, Shape
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.arrays import reshaped_sizes
from engine.graph.shapes.registry import (
    Unknown,
    axis_index,
    content_rule,
    integers,
    positions,
    replaced,
    shape,
    shape_of_rank,
    shape_rule,
    sizes,
)

CROSSES = ("SparseCross", "SparseCrossHashed", "SparseCrossV2")
SPARSE_REDUCTIONS = ("SparseReduceMax", "SparseReduceSum")


def _sparse(rank: Dim) -> list[Shape | None]:
    count = dims.measured(Measure.COUNT)
    return [(count, rank), (count,), (rank,)]


@shape_rule("SparseToDense")
def to_dense(node: Node) -> Shape:
    return sizes(node.inputs[1])


@shape_rule("SparseReshape")
def reshape(node: Node) -> list[Shape | None]:
    (count, _), (rank,) = shape_of_rank(node.inputs[0], 2), shape_of_rank(node.inputs[2], 1)
    return [(count, rank), (rank,)]


@content_rule("SparseReshape")
def reshaped_dense_shape(node: Node) -> list[Shape | None]:
    old, new = sizes(node.inputs[1]), sizes(node.inputs[2])
    if new == (old[0], -1) and len(old) == 2:
        return [None, old]
    return [None, reshaped_sizes(old, new)]


@shape_rule("SparseFillEmptyRows")
def fill_empty_rows(node: Node) -> list[Shape | None]:
    indices, _, dense_shape, _ = node.inputs
    given, rank = shape_of_rank(indices, 2)
    count = dims.measured(Measure.COUNT, indices, dense_shape)
    return [(count, rank), (count,), sizes(dense_shape)[:1], (given,)]


@shape_rule("SparseReorder")
def reorder(node: Node) -> list[Shape | None]:
    return [shape_of_rank(node.inputs[0], 2), shape_of_rank(node.inputs[1], 1)]


@shape_rule("SparseSoftmax", "SparseDenseCwiseAdd", "SparseDenseCwiseDiv", "SparseDenseCwiseMul")
def new_values(node: Node) -> Shape:
    return shape_of_rank(node.inputs[1], 1)


@shape_rule("SparseAdd", "SparseConcat", "SparseSlice")
def same_rank(node: Node) -> list[Shape | None]:
    return _sparse(shape_of_rank(node.inputs[0], 2)[1])


@content_rule("SparseConcat")
def joined_dense_shape(node: Node) -> list[Shape | None]:
    parts = [sizes(tensor) for tensor in node.inputs[2 * node.attrs["N"] :]]
    axis = node.attrs["concat_dim"]
    return [None, None, replaced(parts[0], axis, dims.total(part[axis] for part in parts))]


@shape_rule(*CROSSES)
def cross(_node: Node) -> list[Shape | None]:
    return _sparse(2)


def inputs_named(node: Node, name: str) -> list[Tensor]:
    return [node.inputs[position] for position in positions(node, "inputs")[name]]


@content_rule(*CROSSES)
def crossed_dense_shape(node: Node) -> list[Shape | None]:
    if shapes := inputs_named(node, "shapes"):
        return [None, None, (sizes(shapes[0])[0], dims.measured(Measure.WIDTH))]
    rows, widths = zip(*map(shape, inputs_named(node, "dense_inputs")), strict=True)
    return [None, None, (rows[0], dims.unless_zero(rows[0], dims.product(widths)))]


@shape_rule("SparseTensorDenseMatMul")
def matmul(node: Node) -> Shape:
    left, right = sizes(node.inputs[2]), shape_of_rank(node.inputs[3], 2)
    return left[node.attrs["adjoint_a"]], right[not node.attrs["adjoint_b"]]


@shape_rule("SparseTensorDenseAdd")
def add_to_dense(node: Node) -> Shape:
    return shape(node.inputs[3])


def reduced_sparse_axes(node: Node) -> set[int]:
    return {axis_index(axis, len(sizes(node.inputs[2]))) for axis in integers(node.inputs[3])}


@shape_rule(*SPARSE_REDUCTIONS)
def reduction(node: Node) -> Shape:
    axes, whole = reduced_sparse_axes(node), sizes(node.inputs[2])
    if node.attrs["keep_dims"]:
        return tuple(1 if axis in axes else size for axis, size in enumerate(whole))
    return tuple(size for axis, size in enumerate(whole) if axis not in axes)


@shape_rule("SparseBincount")
def bincount(node: Node) -> Shape:
    whole = sizes(node.inputs[2])
    if not whole:
        raise Unknown
    return (*whole[: len(whole) > 1], *sizes(node.inputs[3]))
