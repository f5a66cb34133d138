"""Rows through tensors that hold positions in the batch: how they arise, move and are used."""

from dataclasses import replace

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import (
    SHARED,
    SIZES,
    Annotated,
    Coordinates,
    Lengths,
    Pointers,
    Splits,
    State,
    expect,
)
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.facts import axis_index, integer, known, one_size, rank, shape
from engine.ir.graph import Node
from engine.ops.rules.views import RESHAPES, is_pinned, permutation, slice_index, takes_whole_axis


def pinned_size_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(is_pinned(node) and states[0] is SIZES)
    return SIZES


def row_numbers_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(states == [SHARED, SIZES, SHARED])
    start, limit, step = map(one_size, node.inputs)
    require((start, step) == (0, 1))
    return Pointers(laid_out(limit, analysis), limit)


def index_cast_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(isinstance(states[0], Annotated | Splits) and node.dtypes[0].name in ("int32", "int64"))
    return states[0]


def moved_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    state, *others = states
    if node.op != "Transpose" and shape(node.inputs[0]) == shape(node.outputs[0]):
        require(isinstance(state, Annotated | Splits) and set(others) <= {SHARED, SIZES})
        return state
    rows = analysis.prove(node, [expect(state, Annotated).rows, *others])
    if isinstance(state, Coordinates):
        if node.op == "Transpose":
            return replace(state, rows=rows, column=permutation(node).index(state.column))
        require(shape(node.inputs[0])[state.column] == 1)
        return Pointers(rows, state.target)
    require(not isinstance(state, Lengths) or node.op in RESHAPES)
    return replace(state, rows=rows)


def coordinates_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    first, result_rank = expect(states[0], Pointers), rank(node.outputs[0])
    packs = node.op == "Pack"
    column = axis_index(node.attrs["axis"] if packs else integer(node.inputs[-1]), result_rank)
    require(not first.pooled and (packs or shape(node.inputs[0])[column] == 1))
    return Coordinates(analysis.prove(node, [first.rows, *states[1:]]), first.target, column)


def columns_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    state = expect(states[0], Coordinates)
    require(len(index := slice_index(node)) == 2 and None not in index)
    entries, picked = index
    require(state.column == 1 and takes_whole_axis(entries, shape(node.inputs[0])[0]))
    rows = analysis.prove(node, [state.rows, *states[1:]])
    width = known(shape(node.inputs[0])[1])
    bounds = (picked.start, picked.stop) if isinstance(picked, slice) else (picked,)
    require(not any(map(dims.symbols, bounds)))
    chosen = range(width)[picked if isinstance(picked, slice) else axis_index(picked, width)]
    if isinstance(chosen, int):
        return rows if chosen else Pointers(rows, state.target)
    if 0 not in chosen:
        return rows
    require(chosen[0] == 0)
    return Coordinates(rows, state.target)
