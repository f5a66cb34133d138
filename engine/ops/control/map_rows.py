"""Rows through a loop over the batch, as `tf.map_fn` makes.

The body needs no rules: whatever it computes from one row and shared tensors is that row's own.
"""

from collections.abc import Sequence

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Rows, State
from engine.dtypes import RESOURCE
from engine.ir.decline import only, require
from engine.ir.dims import Dim
from engine.ir.facts import shape
from engine.ir.graph import Node, Tensor
from engine.ir.loops import Loop
from engine.ops.lists.row_rules import READS, WRITES, PerRow

_ONE_INDEX = {
    "begin_mask": 0,
    "end_mask": 0,
    "ellipsis_mask": 0,
    "new_axis_mask": 0,
    "shrink_axis_mask": 1,
}


def _reads_row(node: Node, loop: Loop, fixed: dict[Tensor, State]) -> Dim | None:
    """If the node takes the current row of a list or a tensor, the `outer` of its rows."""
    if node.op in READS:
        held, index = (node.inputs[position] for position in READS[node.op])
        state = fixed.get(held)
        whole = isinstance(state, PerRow) and state.length == loop.count
        return state.outer if whole and index is loop.index else None  # type: ignore[union-attr]
    if node.op in ("Gather", "GatherOrZero"):
        picks = node.inputs[1] is loop.index and node.inputs[2].value == 0
    elif node.op == "StridedSlice":
        begin = node.inputs[1].node
        picks = begin.op == "Pack" and begin.inputs == (loop.index,)
        picks &= _ONE_INDEX.items() <= node.attrs.items() and node.inputs[3].is_constant
    else:
        return None
    state = fixed.get(node.inputs[0])
    if picks and isinstance(state, Rows) and not state.axis:
        return state.outer if shape(node.inputs[0])[0] == loop.count else None
    return None


def follow_map(loop: Loop, given: Sequence[State], analysis: RowAnalysis) -> list[State]:
    """Declines unless each iteration reads one row, and writes only that row's results."""
    states = {variable.before: state for variable, state in zip(loop.variables, given, strict=True)}
    fixed = {v.before: states[v.before] for v in loop.variables if v.is_invariant}
    # Tensors that are the same whatever batch the row is in, and wherever in it.
    own = {t for t, state in fixed.items() if state is SHARED and t.dtype != RESOURCE}
    writes = {v.after.node: v.before for v in loop.variables if not v.is_invariant}
    outers: set[Dim] = set()

    def is_own(tensor: Tensor) -> bool:
        from_sizes = tensor.symbolic_value is not None and analysis.is_shared(
            *tensor.symbolic_value.flat
        )
        return tensor.is_constant or tensor in own or from_sizes

    for node in loop.body.nodes:
        if (outer := _reads_row(node, loop, fixed)) is not None:
            outers.add(outer)
            own.update(node.outputs)
        elif all(map(is_own, node.inputs)):
            own.update(node.outputs)
        else:
            require(node in writes or not node.must_run)
    for node, before in writes.items():
        require(node.op in WRITES and states[before] == PerRow(loop.count or 0, None))
        held, index, item = (node.inputs[position] for position in WRITES[node.op])
        require(held is before and index is loop.index and is_own(item))
    outer = only(outers or {1})
    filled = PerRow(loop.count or 0, outer)
    return [states[v.before] if v.is_invariant else filled for v in loop.variables]
