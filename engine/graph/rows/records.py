"""Rows through the ops that treat each record, text, signal or matrix as a whole."""

from dataclasses import replace

import numpy as np

from engine.dtypes import STRING
from engine.graph.ir import Node
from engine.graph.rows.flow import SHARED, Flow, Rows, State, rows_of
from engine.graph.rows.kinds import Splits, expect, extent, laid_out, rule
from engine.graph.rows.math import aligned
from engine.graph.rows.padding import densified
from engine.graph.rows.sparse import sparse_states
from engine.graph.shapes import matrices
from engine.graph.shapes.math import COLOUR_ADJUSTMENTS, QUANTISERS
from engine.graph.shapes.parsing import EXAMPLE_PARSERS, features_of
from engine.graph.shapes.ragged import row_count
from engine.graph.shapes.registry import positions, rank, require, shape
from engine.graph.shapes.signals import CTC_DECODERS, TRANSFORMS
from engine.graph.shapes.strings import LOOKUPS, table_of


@rule(*EXAMPLE_PARSERS)
def parse_examples(node: Node, states: list[State], flow: Flow) -> State:
    outputs, rows = node.outputs, rows_of(states)
    require(rank(node.inputs[0]) == 1 and 0 in shape(node.inputs[1]))  # no names for the records
    require(extent(node.inputs[0], rows) == shape(node.inputs[0])[0] and "Single" not in node.op)
    found: list[State] = [rows] * len(outputs)
    for features in features_of(node):
        for parts in features.sparse():
            made = sparse_states([outputs[at] for at in parts], flow)
            for at, state in zip(parts, made, strict=True):
                found[at] = state
        defaults = positions(node, "inputs").get(f"{features.prefix}dense_defaults")
        for number, (at,) in enumerate(features.each("dense_values")):
            blank = np.array(b"" if outputs[at].dtype == STRING else 0, outputs[at].dtype)
            padding = node.inputs[defaults[number]].value if defaults else blank
            found[at] = densified(outputs[at], padding, flow)
        for *nested, values in features.ragged():
            counts = [*(row_count(outputs[at]) for at in nested), shape(outputs[values])[0]]
            for level, at in enumerate(nested):
                found[at] = Splits(*counts[level : level + 2])
            found[values] = laid_out(counts[-1], flow)
    return found


@rule(*LOOKUPS)
def lookup(node: Node, states: list[State], _flow: Flow) -> State:
    rows, table = rows_of(states, 1), table_of(node)
    require(rows.axis < rank(node.inputs[1]) - len(table.key_shape))
    require(shape(node.inputs[2]) == table.value_shape)
    return rows


@rule("DecodeRaw")
def decode_raw(_node: Node, states: list[State], _flow: Flow) -> State:
    """The op refuses records of different lengths; but a row with no entries has no length."""
    require(type(states[0]) is Rows)
    return states[0]


@rule("Fingerprint")
def fingerprint(_node: Node, states: list[State], _flow: Flow) -> State:
    require(rows_of(states).axis == 0)
    return states[0]


@rule(*QUANTISERS)
def quantiser(node: Node, states: list[State], _flow: Flow) -> State:
    axis = node.attrs.get("axis", -1)
    require(node.attrs["range_given"] and axis != rows_of(states).axis)
    return states[0]


# How many of its first input's last axes each op works on. The other inputs are settings.
_INNER_AXES = {
    **TRANSFORMS,
    **dict.fromkeys(COLOUR_ADJUSTMENTS, 3),
    **dict.fromkeys(("Bitcast", "NthElement", *matrices.DIAGONALS), 1),
    **dict.fromkeys((*matrices.MATRIX_FUNCTIONS, *matrices.DETERMINANTS, "Lu"), 2),
    **dict.fromkeys((*matrices.DIAGONAL_PARTS, "Mfcc"), 2),
    **dict.fromkeys(("DecodeCSV", "DecodePaddedRaw"), 0),
}


@rule(*_INNER_AXES)
def inner_axes(node: Node, states: list[State], _flow: Flow) -> State:
    require(rows_of(states).axis < rank(node.inputs[0]) - _INNER_AXES[node.op])
    require(node.outputs[0].shape is not None)
    return states[0]


@rule("Qr", "Svd", *matrices.EIGENSOLVERS)
def decomposition(node: Node, states: list[State], _flow: Flow) -> State:
    require(rows_of(states).axis < rank(node.inputs[0]) - 2)
    return [SHARED if tensor.shape is None else states[0] for tensor in node.outputs]


@rule(*matrices.SOLVERS)
def solve(node: Node, states: list[State], _flow: Flow) -> State:
    result_rank = rank(node.outputs[0])
    if states[0] is SHARED and rows_of(states, 1).axis == rank(node.inputs[1]) - 1:
        return replace(states[1], axis=result_rank - 1)  # each right-hand side has its solution
    rows = aligned(list(node.inputs[:2]), states[:2], result_rank)
    require(rows.axis < result_rank - 2 and set(states[2:]) <= {SHARED})
    require(node.op == "MatrixTriangularSolve" or states[0] == states[1])
    return rows


@rule("Cross", *matrices.SET_DIAGONALS)
def paired(node: Node, states: list[State], _flow: Flow) -> State:
    rows = rows_of(states[1:])
    require(states[0] == rows and rows.axis < rank(node.inputs[0]) - 1 - (node.op != "Cross"))
    return rows


@rule("AudioSpectrogram")
def spectrogram(_node: Node, states: list[State], _flow: Flow) -> State:
    require(rows_of(states).axis == 1)  # as channels
    return replace(states[0], axis=0)


@rule("CombinedNonMaxSuppression", "ExtractGlimpse", "ExtractGlimpseV2")
def per_image_pair(node: Node, states: list[State], _flow: Flow) -> State:
    others = [*states[1:]]
    rows = others.pop(node.op != "CombinedNonMaxSuppression")
    require(expect(rows, Rows).axis == 0 and states[0] == rows and set(others) == {SHARED})
    return rows


@rule("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(node: Node, states: list[State], _flow: Flow) -> State:
    rows, shared_transform = rows_of([states[0], *states[2:]]), shape(node.inputs[1])[0] == 1
    require(rows.axis == 0 and states[1] == (SHARED if shared_transform else rows))
    return rows


@rule(*CTC_DECODERS)
def ctc_decoder(node: Node, states: list[State], flow: Flow) -> State:
    require(states == [Rows(1), Rows(0)])
    paths = len(node.outputs) // 3
    each = [sparse_states(node.outputs[path:-1:paths], flow) for path in range(paths)]
    return [*(state for part in zip(*each, strict=True) for state in part), Rows(0)]
