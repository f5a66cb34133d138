"""Shapes of the ops on ragged tensors."""

from engine.graph import dims
from engine.graph.dims import Dim, Measure, Shape
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.registry import (
    Unknown,
    content_rule,
    rank,
    shape,
    shape_of_rank,
    shape_rule,
    sizes,
)
from engine.graph.shapes.sparse import inputs_named


def row_count(splits: Tensor) -> Dim:
    return dims.subtract(shape_of_rank(splits, 1)[0], 1)


@shape_rule("RaggedTensorToTensor")
def to_dense(node: Node) -> Shape:
    asked, values, _, *partitions = node.inputs
    if node.attrs["row_partition_types"][0] == "FIRST_DIM_SIZE":
        (rows,), levels = sizes(partitions[0]), partitions[1:]
    else:
        rows, levels = row_count(partitions[0]), partitions
    natural = [rows, *(dims.measured(Measure.WIDTH, partition) for partition in levels)]
    given = sizes(asked) if rank(asked) else (-1,) * len(natural)
    if len(given) < len(natural):
        raise Unknown
    outer = [
        size if wanted == -1 else dims.unknown() if dims.may_be_negative(wanted) else wanted
        for size, wanted in zip(natural, given, strict=False)
    ]
    return (*outer, *shape(values)[1:])


@shape_rule("RaggedTensorToSparse")
def to_sparse(node: Node) -> list[Shape | None]:
    *nested_splits, values = node.inputs
    count, whole_rank = dims.product(shape(values)), len(nested_splits) + rank(values)
    return [(count, whole_rank), (count,), (whole_rank,)]


@content_rule("RaggedTensorToSparse")
def bounding_shape(node: Node) -> list[Shape | None]:
    *nested_splits, values = node.inputs
    widths = [dims.measured(Measure.WIDTH, splits) for splits in nested_splits]
    return [None, None, (row_count(nested_splits[0]), *widths, *shape(values)[1:])]


@shape_rule("RaggedRange")
def range_(node: Node) -> list[Shape | None]:
    rows = dims.same(*[size for bound in node.inputs for size in shape(bound)] or [1])
    return [(dims.add(rows, 1),), (dims.measured(Measure.COUNT),)]


@shape_rule("RaggedGather")
def gather(node: Node) -> list[Shape | None]:
    *nested_splits, values, indices = node.inputs
    chosen = shape(indices)
    rows = [dims.product(chosen[: axis + 1]) for axis in range(len(chosen))]
    rows += [dims.measured(Measure.COUNT) for _ in nested_splits]
    return [*((dims.add(count, 1),) for count in rows[:-1]), (rows[-1], *shape(values)[1:])]


@shape_rule("RaggedBincount")
def bincount(node: Node) -> Shape:
    return (row_count(node.inputs[0]), *sizes(node.inputs[2]))


@shape_rule("RaggedCross")
def cross(node: Node) -> list[Shape | None]:
    rows = [
        *map(row_count, inputs_named(node, "ragged_row_splits")),
        *(sizes(tensor)[0] for tensor in inputs_named(node, "sparse_shape")),
        *(shape_of_rank(tensor, 2)[0] for tensor in inputs_named(node, "dense_inputs")),
    ]
    return [(dims.measured(Measure.COUNT),), (dims.add(dims.same(*rows), 1),)]


@shape_rule("RaggedFillEmptyRows")
def fill_empty_rows(node: Node) -> list[Shape | None]:
    row_ids, _, rows, _ = node.inputs
    filled = (dims.measured(Measure.COUNT, row_ids, rows),)
    return [filled, filled, sizes(rows), shape_of_rank(row_ids, 1)]
