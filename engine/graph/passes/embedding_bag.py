"""Recognises tf.nn.safe_embedding_lookup_sparse, which every categorical feature column uses."""

from collections.abc import Sequence

from engine.graph import families
from engine.graph.build import Builder
from engine.graph.ir import Node, Tensor
from engine.graph.passes.operands import holds_only
from engine.graph.shapes.registry import Unknown, integer, known, rank, shape, sizes
from engine.graph.shapes.segments import SPARSE_SEGMENTS, filled_rows

_POWERS = {"SparseSegmentSum": 0.0, "SparseSegmentSqrtN": 0.5, "SparseSegmentMean": 1.0}


def skip_sparse_reshape(node: Node, _builder: Builder) -> Sequence[Tensor] | None:
    if node.op == "SparseReshape" and rank(node.inputs[0]) == 2:
        old, new = sizes(node.inputs[1]), sizes(node.outputs[1])
        # With no rows, a size of -1 is an error that must still be raised.
        if old == new and -1 not in sizes(node.inputs[2]):
            return node.inputs[:2]
    return None


def skip_unique(node: Node, builder: Builder) -> Tensor | None:
    """`table[distinct][places]` is `table[ids]`, and finding the distinct ids costs more."""
    if node.op not in SPARSE_SEGMENTS:
        return None
    vectors, places, *rest = node.inputs
    table, distinct = _gathered(vectors)
    if places.node.op != "Unique" or (distinct, places) != places.node.outputs:
        return None
    return builder.add(node.op, [table, *places.node.inputs, *rest], node.attrs, node.dtypes)[0]


def fuse_embedding_bag(node: Node, builder: Builder) -> Tensor | None:
    """Empty rows are given an id, all rows are looked up, and the empty ones are zeroed again."""
    if node.op not in ("Select", "SelectV2"):
        return None
    is_empty, zeros, combined = node.inputs
    if combined.node.op not in _POWERS or zeros.node.op != "ZerosLike":
        return None
    table, filled_ids, rows = combined.node.inputs
    filling = filled_rows(rows)
    indices, ids, dense_shape, default = filling.inputs
    if is_empty.node.op == "Tile":
        is_empty = is_empty.node.inputs[0]
    if not (
        filling.op == "SparseFillEmptyRows"
        and is_empty.node.op in families.RESHAPES
        and (filled_ids, is_empty.node.inputs[0]) == filling.outputs[1:3]
        and shape(is_empty)[1:] == (1,)
        and shape(node.inputs[0]) == shape(zeros) == shape(combined)
        and (rank(table), rank(indices), rank(default)) == (2, 2, 0)
        and shape(indices)[:1] == shape(ids)
        and table.dtype.name in ("float32", "float64")
        and 0 <= integer(default) < known(shape(table)[0])
    ):
        return None
    unpruned = _before_pruning(indices, ids)
    attrs = {"power": _POWERS[combined.node.op], "skips_negative": unpruned is not None}
    inputs = table, *(unpruned or (indices, ids)), dense_shape
    return builder.add("_EmbeddingBag", inputs, attrs, node.dtypes)[0]


def _gathered(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """The table and the indices of a plain gather along the first axis."""
    node = tensor.node
    if node.op not in ("Gather", "GatherV2") or node.attrs.get("batch_dims"):
        raise Unknown
    if not all(holds_only(axis, 0) for axis in node.inputs[2:]):
        raise Unknown
    return node.inputs[0], node.inputs[1]


def _before_pruning(indices: Tensor, ids: Tensor) -> tuple[Tensor, Tensor] | None:
    """The indices and ids of which these are the ones whose id is not negative."""
    try:
        (indices, kept), (ids, also_kept) = _gathered(indices), _gathered(ids)
    except Unknown:
        return None
    if kept is not also_kept or kept.node.op not in families.RESHAPES:
        return None
    where = kept.node.inputs[0].node
    test = where.inputs[0].node if where.op == "Where" else where
    if where.op != "Where" or test.op != "GreaterEqual" or test.inputs[0] is not ids:
        return None
    aligned = shape(indices)[:1] == shape(ids) == shape(test.outputs[0])
    return (indices, ids) if aligned and holds_only(test.inputs[1], 0) else None
