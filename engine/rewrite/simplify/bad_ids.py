"""Zeros for an id out of range, as TensorFlow's look-ups give on a GPU."""

from collections.abc import Sequence

import numpy as np

from engine.ir.decline import require
from engine.ir.facts import known, rank, shape
from engine.ir.graph import Graph, Node, Tensor, make_constant
from engine.ops.registry import get_op
from engine.ops.rules.views import RESHAPES, gather_axes
from engine.rewrite.builder import Builder, with_defaults

_BOOL, _INT32 = np.dtype(bool), np.dtype(np.int32)
_LOOKUPS = ("Gather", "GatherNd", "ResourceGather", "ResourceGatherNd")
_SUMS = [
    f"SparseSegment{kind}{count}"
    for kind in ("Sum", "Mean", "SqrtN")
    for count in ("", "WithNumSegments")
]


def forgive_bad_ids(graph: Graph) -> Graph:
    """`graph` is as it was imported, so that no rewrite has relied on a look-up's error."""
    moved: dict[Tensor, Tensor] = {}
    nodes: list[Node] = []
    fed = set(graph.inputs)
    for old in graph.nodes:
        if not fed.isdisjoint(old.inputs):
            fed.update(old.outputs)
        inputs = [moved.get(tensor, tensor) for tensor in old.inputs]
        is_lookup = old.op in (*_LOOKUPS, *_SUMS) and old.dtypes[0].kind != "O"
        if is_lookup and not (old.inputs[0] in fed and _are_positions(old.inputs[1])):
            nodes += _forgiving(old, *inputs)
        else:
            nodes.append(old.copy(inputs, old.map_subgraphs(forgive_bad_ids)))
        moved.update(zip(old.outputs, nodes[-1].outputs, strict=True))
    return Graph(graph.inputs, nodes, [moved.get(tensor, tensor) for tensor in graph.outputs])


def _are_positions(indices: Tensor) -> bool:
    """That the graph has found. In a request's data, their look-ups stay as fusions know them."""
    while indices.node.op in (*RESHAPES, "Cast", "Identity", "StridedSlice"):
        indices = indices.node.inputs[0]
    return (indices.node.op, indices.index) in (("Where", 0), ("Unique", 1))


def _forgiving(old: Node, table: Tensor, ids: Tensor, *others: Tensor) -> list[Node]:
    nodes = []

    def call(op: str, *inputs: Tensor, result: np.dtype = old.dtypes[0], **attrs: object) -> Tensor:
        full = with_defaults(op, attrs)
        nodes.append(Node(get_op(op), old.name, inputs, full, [result], old.serves, old.source))
        return nodes[-1].outputs[0]

    def number(value: int) -> Tensor:
        return make_constant(old.name, np.array(value, _INT32), _INT32)

    batch_dims = old.attrs.get("batch_dims", 0)
    if old.op.startswith("Resource"):
        table = call("ReadVariableOp", table, dtype=old.dtypes[0])
    if old.op.endswith("Nd"):
        call("GatherNd", table, ids, bad_indices_policy="IGNORE")
    elif old.op in _SUMS:
        rows = call("GatherOrZero", table, ids, number(0), batch_dims=0)
        places = call(
            "Range", number(0), call("Size", ids, result=_INT32), number(1), result=_INT32
        )
        nodes.append(old.copy([rows, places, *others]))
    else:
        axis = others[0] if others else number(batch_dims)
        if not others and batch_dims < 0:
            axis = call("Add", axis, call("Rank", ids, result=_INT32), result=_INT32)
        call("GatherOrZero", table, ids, axis, batch_dims=batch_dims)
    return nodes


def expand_gather_or_zero(node: Node, builder: Builder) -> Sequence[Tensor] | Tensor | None:
    """Into ops that every back end has."""
    if node.op != "GatherOrZero":
        return None
    (table, ids, given_axis), (axis, batch_dims) = node.inputs, gather_axes(node)
    size = known(shape(table)[axis])
    require(size > 0 and 0 <= batch_dims <= min(axis, rank(ids)), "there is nothing to look up")
    if ids.is_constant and ((ids.value >= 0) & (ids.value < size)).all():
        return builder.call("Gather", *node.inputs, batch_dims=batch_dims)
    first, last = (
        builder.constant(n, ids.dtype) for n in (0, min(size - 1, np.iinfo(ids.dtype).max))
    )
    safe = builder.call("Minimum", builder.call("Maximum", ids, first), last)
    is_valid = builder.call("Equal", safe, ids, dtype=_BOOL)
    for place in [batch_dims] * (axis - batch_dims) + [-1] * (rank(table) - axis - 1):
        is_valid = builder.call("ExpandDims", is_valid, builder.constant(place, _INT32))
    found = builder.call("Gather", table, safe, given_axis, batch_dims=batch_dims)
    zero = builder.constant(0, table.dtype)
    return builder.call("Select", is_valid, found, zero, dtype=table.dtype)
