"""Recognises look-ups that a back end can do with less work."""

from engine.ir.decline import require
from engine.ir.facts import integers, known, rank, shape
from engine.ops.rules.views import gather_axes
from engine.rewrite.fuse.composites import EmbeddedSteps, Scope, WrappedGather
from engine.rewrite.pattern import Any, Constant, Is, Match, Through, fusion

_IDS = Any("ids")
_WRAPPED = Is("Select", Is("Less", _IDS, 0), _IDS + Constant("size"), _IDS)
_EMBEDDED = Is("Gather", Constant("table"), _IDS, 0, batch_dims=0)


@fusion("wrapped look-up", Is("Gather", Any("table"), _WRAPPED, batch_dims=0))
def wrapped_gather(m: Match, _: Scope) -> WrappedGather:
    require(m.ids.dtype.name in ("int32", "int64") and m.root.inputs[2].shape == ())
    axis = gather_axes(m.root)[0]
    is_whole = m.size.shape == () and m.size.value == known(shape(m.table)[axis])
    require(is_whole, "negative ids are not shifted by the table's length")
    return WrappedGather(m.table, m.ids, axis)


@fusion("embedded steps", Is("Recurrent", Through("moves", {"Reverse", "Transpose"}, _EMBEDDED)))
def embedded_steps(m: Match, _: Scope) -> EmbeddedSteps:
    require(rank(m.table) == rank(m.ids) == 2 and m.table.value.size, "the table is no matrix")
    moves = tuple(result.node for _, result in m.moves)
    for node in moves:
        allowed = ([1, 0, 2],) if node.op == "Transpose" else ([0], [1])
        require(integers(node.inputs[1]) in allowed, "the vectors themselves are rearranged")
    return EmbeddedSteps(m.table.value, m.ids, moves)
