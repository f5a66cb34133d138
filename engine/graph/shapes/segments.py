"""Shapes of the ops that group, count and search."""

from engine.graph import dims
from engine.graph.dims import Dim, Measure, Shape
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.arrays import slice_index, takes_whole_axis
from engine.graph.shapes.registry import (
    Unknown,
    rank,
    shape,
    shape_of_rank,
    shape_rule,
    sizes,
    uncast,
)

SORTED_SEGMENTS = tuple(f"Segment{name}" for name in ("Max", "Mean", "Min", "Prod", "Sum"))
UNSORTED_SEGMENTS = tuple(f"UnsortedSegment{n}" for n in ("Join", "Max", "Min", "Prod", "Sum"))
SPARSE_SEGMENTS = tuple(
    f"SparseSegment{name}{suffix}"
    for name in ("Mean", "SqrtN", "Sum")
    for suffix in ("", "WithNumSegments")
)


def filled_rows(ids: Tensor) -> Node:
    """The op that filled the empty rows of the tensor whose row numbers `ids` are."""
    ids = uncast(ids)
    if ids.node.op == "RaggedFillEmptyRows" and ids.index == 0:
        return ids.node
    if ids.node.op == "StridedSlice":
        indices = ids.node.inputs[0]
        if indices.node.op == "SparseFillEmptyRows" and indices.index == 0:
            entries, *column = slice_index(ids.node)
            if column == [0] and takes_whole_axis(entries, shape(indices)[0]):
                return indices.node
    raise Unknown


def _segment_count(ids: Tensor) -> Dim:
    """One more than the last id, which is known once empty rows have been filled."""
    try:
        return shape(filled_rows(ids).outputs[2])[0]
    except Unknown:
        return dims.unknown()


@shape_rule("_EmbeddingBag")
def embedding_bag(node: Node) -> Shape:
    return sizes(node.inputs[3])[0], shape(node.inputs[0])[1]


@shape_rule(*SORTED_SEGMENTS)
def sorted_segments(node: Node) -> Shape:
    return (_segment_count(node.inputs[1]), *shape(node.inputs[0])[1:])


@shape_rule(*UNSORTED_SEGMENTS)
def unsorted_segments(node: Node) -> Shape:
    data, ids, count = node.inputs
    return (*sizes(count), *shape(data)[rank(ids) :])


@shape_rule(*SPARSE_SEGMENTS)
def sparse_segments(node: Node) -> Shape:
    data, _, ids, *given = node.inputs
    (count,) = sizes(given[0]) if given else (_segment_count(ids),)
    return (count, *shape(data)[1:])


@shape_rule("Unique", "UniqueWithCounts")
def unique(node: Node) -> list[Shape | None]:
    distinct = (dims.measured(Measure.COUNT),)
    return [distinct, shape_of_rank(node.inputs[0], 1), distinct]


@shape_rule("ListDiff")
def list_difference(_node: Node) -> list[Shape | None]:
    return [dims.unknowns(1)] * 2


@shape_rule("Bincount")
def bincount(node: Node) -> Shape:
    return sizes(node.inputs[1])


@shape_rule("DenseBincount")
def dense_bincount(node: Node) -> Shape:
    return (*shape(node.inputs[0])[:-1], *sizes(node.inputs[1]))


@shape_rule("HistogramFixedWidth")
def histogram(node: Node) -> Shape:
    return sizes(node.inputs[2])


@shape_rule("LowerBound", "UpperBound")
def search(node: Node) -> Shape:
    return shape_of_rank(node.inputs[1], 2)


@shape_rule("NthElement")
def nth_element(node: Node) -> Shape:
    return shape(node.inputs[0])[:-1]


@shape_rule("InTopK", "InTopKV2")
def in_top_k(node: Node) -> Shape:
    return shape_of_rank(node.inputs[1], 1)


@shape_rule("Multinomial", "StatelessMultinomial")
def multinomial(node: Node) -> Shape:
    return (shape_of_rank(node.inputs[0], 2)[0], *sizes(node.inputs[1]))
