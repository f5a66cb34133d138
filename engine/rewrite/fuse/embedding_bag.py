"""Recognises tf.nn.safe_embedding_lookup_sparse, which every categorical feature column uses."""

from engine.ir.decline import require
from engine.ir.facts import integer, known, rank, shape
from engine.ir.graph import Tensor
from engine.ops.rules.views import RESHAPES, filled_rows, holds_only
from engine.rewrite.builder import Builder
from engine.rewrite.pattern import Any, Is, Match, Pattern, find, fusion

_POWERS = {"SparseSegmentSum": 0.0, "SparseSegmentSqrtN": 0.5, "SparseSegmentMean": 1.0}


def _rows_of(table: Pattern, indices: Pattern) -> Pattern:
    return Is("Gather", table, indices, 0, batch_dims=0)


_UNIQUE = Is("Unique", Any("ids"))
_SEGMENTS = [*_POWERS, *(f"{op}WithNumSegments" for op in _POWERS)]


@fusion(
    "look-up of distinct ids",
    Is(_SEGMENTS, _rows_of(Any("table"), _UNIQUE.named("distinct")), Any("places")),
)
def skip_unique(m: Match, builder: Builder) -> Tensor:
    """`table[distinct][places]` is `table[ids]`, and finding the distinct ids costs more."""
    require((m.distinct, m.places) == m.distinct.node.outputs, "the places are another op's")
    return builder.again(m.root, m.table, m.ids, *m.root.inputs[2:])


_FILLED = Is("SparseFillEmptyRows", Any("indices"), Any("ids"), Any("shape"), Any("default"))
_IS_EMPTY = Is(RESHAPES, Any("empty_rows")).named("is_empty")
_COMBINED = Is(_POWERS, Any("table"), _FILLED.named("filled"), Any("rows")).named("combined")
_KEPT = Is(RESHAPES, Is("Where", Is("GreaterEqual", Any("ids"), Any("least")).named("test")))


@fusion(
    "embedding bag",
    Is(("Select", "SelectRows"), Is("Tile", _IS_EMPTY) | _IS_EMPTY, Is("ZerosLike"), _COMBINED),
)
def fuse_embedding_bag(m: Match, builder: Builder) -> Tensor:
    """Empty rows are given an id, all rows are looked up, and the empty ones are zeroed again."""
    filling, table = m.filled.node, m.table
    require(
        filled_rows(m.rows) is filling and (m.filled, m.empty_rows) == filling.outputs[1:3],
        "the rows that it zeroes are not those that were filled",
    )
    require(
        shape(m.is_empty)[1:] == (1,)
        and len(set(map(shape, m.root.inputs))) == 1
        and (rank(table), rank(m.indices), rank(m.default)) == (2, 2, 0)
        and shape(m.indices)[:1] == shape(m.ids),
        "the shapes are not those of a table and a sparse matrix",
    )
    require(table.dtype.name in ("float32", "float64"), "the table is not float32 or float64")
    require(0 <= integer(m.default) < known(shape(table)[0]), "the default id is out of range")
    unpruned = _before_pruning(m.indices, m.ids)
    attrs = {"power": _POWERS[m.combined.node.op], "skips_negative": unpruned is not None}
    inputs = table, *(unpruned or (m.indices, m.ids)), m.shape
    return builder.add("EmbeddingBag", inputs, attrs, m.root.dtypes)[0]


def _before_pruning(indices: Tensor, ids: Tensor) -> tuple[Tensor, Tensor] | None:
    """The indices and ids of which these are the ones whose id is not negative."""
    for m in find(_rows_of(Any("ids"), _KEPT.named("kept")), ids):
        for n in find(_rows_of(Any("indices"), Any("kept")), indices, kept=m.kept):
            if shape(n.indices)[:1] == shape(m.ids) == shape(m.test) and holds_only(m.least, 0):
                return n.indices, m.ids
    return None
