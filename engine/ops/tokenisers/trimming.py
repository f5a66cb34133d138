"""Ops that shorten the segments of each row to a shared budget, taking from each in turn."""

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, Splits, State
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.dims import Dim, Measure, Shape
from engine.ir.facts import shape, shape_of_rank
from engine.ir.graph import Node
from engine.ops.arguments import scalar
from engine.ops.operands import check_rank
from engine.ops.registry import op
from engine.ops.row_lengths import row_splits
from engine.ops.rules.offsets import outermost_groups
from engine.ops.sparse.tensor import positions_in_runs
from engine.ops.text.tensors import split_lengths


def _lengths(budget: Array, values: list[Array], splits: list[Array]) -> tuple[Array, Array]:
    """Before and after, by segment and row."""
    for segment in values:
        check_rank(segment, 1, "A segment's values")
    if len({each.size for each in splits}) > 1:
        raise InvalidInput("The segments must have the same number of rows.")
    lengths = np.stack(list(map(split_lengths, splits, map(len, values))))
    most = max(scalar(budget, "max_sequence_length"), 0)
    # The whole rounds, as they would be if the n shortest segments had run out. The most holds.
    ordered, sharers = np.sort(lengths, 0), np.arange(len(lengths), 0, -1)[:, None]
    rounds = ((most - ordered.cumsum(0) + ordered) // sharers).max(0)
    kept, has_more = np.minimum(lengths, rounds), lengths > rounds
    return lengths, kept + (has_more & (has_more.cumsum(0) <= most - kept.sum(0)))


def _masks(lengths: Array, kept: Array) -> list[Array]:
    return [positions_in_runs(a) < b.repeat(a) for a, b in zip(lengths, kept, strict=True)]


def _groups(node: Node, states: list[State]) -> Dim:
    require(states[0] is SHARED)
    segments = zip(states[1 + node.attrs["N"] :], node.inputs[1:], states[1:], strict=False)
    return only({outermost_groups([splits], values, state) for splits, values, state in segments})


def _trim_shape(node: Node) -> list[Shape | None]:
    splits = node.inputs[1 + node.attrs["N"] :]
    counts = [(dims.measured(Measure.COUNT),) for _ in splits]
    return [*counts, *(shape_of_rank(each, 1) for each in splits)]


def _trim_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    groups = _groups(node, states)
    counts = [only(shape(values)) for values in node.outputs[: node.attrs["N"]]]
    return [*(laid_out(n, analysis) for n in counts), *(Splits(groups, n) for n in counts)]


@op("TFText>RoundRobinTrim", shape=_trim_shape, rows=[_trim_rows])
def round_robin_trim(budget: Array, values: list[Array], splits: list[Array]) -> list[Array]:
    lengths, kept = _lengths(budget, values, splits)
    trimmed = [each[mask] for each, mask in zip(values, _masks(lengths, kept), strict=True)]
    return [*trimmed, *map(row_splits, kept)]


def _masks_shape(node: Node) -> list[Shape | None]:
    return [shape_of_rank(values, 1) for values in node.inputs[1 : 1 + node.attrs["N"]]]


def _masks_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    _groups(node, states)
    return states[1 : 1 + node.attrs["N"]]


@op("TFText>RoundRobinGenerateMasks", shape=_masks_shape, rows=[_masks_rows])
def round_robin_masks(budget: Array, values: list[Array], splits: list[Array]) -> list[Array]:
    return _masks(*_lengths(budget, values, splits))
