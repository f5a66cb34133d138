"""Rows through tensor lists and tensor arrays. An array's flow stands for its items."""

from dataclasses import dataclass, replace

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, SIZES, Rows, State
from engine.ir import dims
from engine.ir.decline import Decline, require
from engine.ir.dims import Dim
from engine.ir.facts import integer, shape, sizes
from engine.ir.graph import Node, Tensor
from engine.ops.lists.shape_rules import Facts, Pattern, facts_of, stated


@dataclass(frozen=True)
class Items:
    """A list of shared length, whose items all have these rows. None: nothing was written."""

    rows: Rows | None


@dataclass(frozen=True)
class PerRow:
    """A list that is indexed like an axis with rows, as `map_fn` makes them."""

    length: Dim
    outer: Dim | None  # None: nothing was written


BLANK = Items(None)


# The positions of the list, the index and the item among an op's inputs.
READS = {"TensorListGetItem": (0, 1), "TensorArrayReadV3": (2, 1)}


WRITES = {"TensorListSetItem": (0, 1, 2), "TensorArrayWriteV3": (3, 1, 2)}


def opened(tensor: Tensor, state: State) -> State:
    """A shared list that holds nothing yet may still come to hold rows."""
    facts = facts_of(tensor)
    return BLANK if state is SHARED and facts and facts.is_blank else state


def _facts(tensor: Tensor) -> Facts:
    if (facts := facts_of(tensor)) is None:
        raise Decline
    return facts


def _check_declared(declared: Pattern, rows: Rows | None, analysis: RowAnalysis) -> None:
    """A declared shape must not pin the batch size, nor tie another size to it."""
    for axis, size in enumerate(declared or ()):
        require(
            size is None or analysis.is_shared(size) != (rows is not None and axis == rows.axis)
        )


def _require_every_index(indices: Tensor, length: Dim) -> None:
    require(indices.node.op == "Range")
    start, limit, delta = indices.node.inputs
    require(integer(start) == 0 and sizes(limit) == (length,) and integer(delta) == 1)


def blank_list_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    facts = _facts(node.outputs[-1])
    require(set(states) <= {SHARED, SIZES} and facts.is_blank and facts.length is not None)
    assert facts.length is not None
    state: State = PerRow(facts.length, None)
    if states[-1] is SHARED:
        declared = tuple(1 if size is None else size for size in facts.declared or ())
        state = Items(Rows(analysis.batch_axis(declared)))
    else:
        analysis.batch_axis((facts.length,))
        _check_declared(facts.declared, None, analysis)
    return [SHARED, state] if node.op == "TensorArrayV3" else state


def _unstacked(tensor: Tensor, rows: State, declared: Pattern, analysis: RowAnalysis) -> State:
    require(isinstance(rows, Rows))
    inner = replace(rows, axis=rows.axis - 1) if rows.axis else None
    _check_declared(declared, inner, analysis)
    return Items(inner) if inner else PerRow(shape(tensor)[0], rows.outer)


def list_from_tensor_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(states[1] in (SHARED, SIZES))
    return _unstacked(node.inputs[0], states[0], stated(node.inputs[1]), analysis)


def list_scatter_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    _, indices, tensor, array = node.inputs
    state = _unstacked(tensor, states[2], _facts(array).declared, analysis)
    if isinstance(state, PerRow):
        _require_every_index(indices, state.length)
        require(states[3] == PerRow(state.length, None))
    else:
        require(states[1] is SHARED and opened(array, states[3]) in (BLANK, state))
    return state


def list_write_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    held, index, item = WRITES.get(node.op, (0, None, 1))
    before = opened(node.inputs[held], states[held])
    require(index is None or states[index] is SHARED)
    if states[item] is SHARED and before == BLANK:
        return SHARED
    require(isinstance(states[item], Rows) and before in (BLANK, Items(states[item])))
    _check_declared(_facts(node.inputs[held]).declared, states[item], analysis)
    return Items(states[item])


def list_resize_rows(_node: Node, states: list[State], _: RowAnalysis) -> State:
    require(isinstance(states[0], Items) and states[1] is SHARED)
    return states[0]


def _taken(result: Tensor, items: State, added_axes: int, analysis: RowAnalysis) -> State:
    require(isinstance(items, Items))
    if items.rows is None:
        return SHARED
    rows = replace(items.rows, axis=items.rows.axis + added_axes)
    # Otherwise the op's own `element_shape` may decide the size of the batch axis.
    require(dims.exact_quotient(shape(result)[rows.axis], analysis.batch) is not None)
    return rows


def _check_stated(node: Node, states: list[State], items: State, analysis: RowAnalysis) -> None:
    if node.op.startswith("TensorList"):
        require(states[-1] in (SHARED, SIZES))
        _check_declared(stated(node.inputs[-1]), getattr(items, "rows", None), analysis)


def list_read_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    held, index = READS[node.op]
    require(states[index] is SHARED)
    _check_stated(node, states, states[held], analysis)
    return _taken(node.outputs[0], states[held], 0, analysis)


def list_stack_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    items, result = states[2 if node.op == "TensorArrayGatherV3" else 0], node.outputs[0]
    _check_stated(node, states, items, analysis)
    if not isinstance(items, PerRow):
        require(node.op == "TensorListStack" or states[1] is SHARED)
        return _taken(result, items, 1, analysis)
    if node.op != "TensorListStack":
        _require_every_index(node.inputs[1], items.length)
    # Rows whose items differ in shape would succeed alone, and fail every batch.
    require(items.outer is not None and shape(result)[0] == items.length)
    require(analysis.is_shared(*shape(result)[1:]))
    return Rows(0, items.outer or 1)


def list_restack_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(
        isinstance(
            _unstacked(node.inputs[0], states[0], node.attrs["element_shape"], analysis), Items
        )
        or node.attrs["length"] is None
    )
    return states[0]


def list_length_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    if isinstance(states[-1], Items):
        return SHARED
    require(isinstance(states[-1], PerRow) and sizes(node.outputs[0]) == (states[-1].length,))
    return SIZES
