"""Shape rules that many ops share."""

from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.dims import Dim, Measure, Shape
from engine.ir.facts import rank, shape, shape_of_rank, sizes
from engine.ir.graph import Node
from engine.ops.rules.views import reduced_axes


def filled_shape(node: Node) -> Shape:
    return sizes(node.inputs[0])


def resize_shape(node: Node) -> Shape:
    batch, _, _, channels = shape_of_rank(node.inputs[0], 4)
    height, width = sizes(node.inputs[1], 2)
    return batch, height, width, channels


def scalar_shape(_node: Node) -> Shape:
    return ()


def same_shape(node: Node) -> Shape:
    return shape(node.inputs[0])


def broadcast_shape(node: Node) -> Shape:
    shapes = list(map(shape, node.inputs))
    # Without the error, shapes that do not fit give a scalar.
    tolerant = not node.attrs.get("incompatible_shape_error", True)
    if tolerant and shapes[0] != shapes[1] and () not in shapes:
        raise Decline
    return dims.broadcast(*shapes)


def reduction_shape(node: Node) -> Shape:
    axes, source = reduced_axes(node), shape(node.inputs[0])
    if node.attrs["keep_dims"]:
        return tuple(1 if axis in axes else size for axis, size in enumerate(source))
    return tuple(size for axis, size in enumerate(source) if axis not in axes)


def smaller(rows: Dim, columns: Dim) -> Dim:
    if isinstance(rows, int) and isinstance(columns, int):
        return min(rows, columns)
    return rows if rows == columns else dims.derived("min", rows, columns)


def unsorted_segments_shape(node: Node) -> Shape:
    data, ids, count = node.inputs
    return (*sizes(count), *shape(data)[rank(ids) :])


def sparse_shapes(rank: Dim) -> list[Shape | None]:
    count = dims.measured(Measure.COUNT)
    return [(count, rank), (count,), (rank,)]


def same_rank_shape(node: Node) -> list[Shape | None]:
    return sparse_shapes(shape_of_rank(node.inputs[0], 2)[1])


def one_string_shape(_node: Node) -> Shape:
    return ()
