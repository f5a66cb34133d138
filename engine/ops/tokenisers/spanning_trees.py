"""The best dependency tree of a sentence, by the method of Chu, Liu and Edmonds."""

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, extent
from engine.dtypes import Array
from engine.errors import FailedPrecondition, InvalidInput
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import shape_of_rank
from engine.ir.graph import Node
from engine.limits import check_allocation, check_deadline
from engine.ops.registry import op

_ROOT, _NO_ARC = 0, -1  # the words are numbered from 1


def _arcs(scores: Array, is_forest: bool) -> tuple[Array, Array]:
    """By group and source, the best arc's score and the word that it enters.

    Each word is a group, and there is room for the cycles that will become one.
    """
    size = len(scores) + 1
    weights = np.zeros(check_allocation((2 * size, size), np.int64), scores.dtype)
    targets = np.full(weights.shape, _NO_ARC)
    weights[1:size, 1:], weights[1:size, _ROOT] = scores, scores.diagonal()
    targets[1:size] = np.where(np.isfinite(weights[1:size]), np.arange(1, size)[:, None], _NO_ARC)
    np.fill_diagonal(targets[:size], _NO_ARC)
    if not is_forest and (given := weights[targets != _NO_ARC]).size:
        weights[:, _ROOT] -= 1 + size * np.ptp(given, keepdims=True)  # a second root never pays
    return weights, targets


def _sources(scores: Array, is_forest: bool) -> Array:
    """Of equal arcs, the one from the last source wins, as in TensorFlow."""
    (weights, targets), size = _arcs(scores, is_forest), len(scores) + 1
    groups, components = np.arange(size), np.arange(size)  # of each word
    chosen, cycles, group = dict[int, int](), dict[int, list[int]](), 0
    while (group := group + 1) < size + len(cycles):
        check_deadline()
        if not (sources := (targets[group] != _NO_ARC).nonzero()[0][::-1]).size:
            raise FailedPrecondition("The scores allow no spanning tree.")
        source = chosen[group] = sources[weights[group, sources].argmax()]
        if source == _ROOT:
            continue
        if components[source] != (own := components[targets[group, source]]):
            components[components == own] = components[source]
            continue
        whole, cycle = size + len(cycles), [group]
        while (member := groups[chosen[cycle[-1]]]) != group:
            cycle.append(member)
        cycles[whole], groups[np.isin(groups, cycle)] = cycle, whole
        for member in cycle:
            gains = weights[member] - weights[member, chosen[member]]
            is_better = (targets[whole] == _NO_ARC) | (weights[whole] < gains)
            is_better &= (targets[member] != _NO_ARC) & (groups != whole)
            weights[whole, is_better] = gains[is_better]
            targets[whole, is_better] = targets[member, is_better]
    # The arc into a cycle replaces that of each group on the way down to the word that it enters.
    arcs = {group: (source, targets[group, source]) for group, source in chosen.items()}
    parents = {member: whole for whole, cycle in cycles.items() for member in cycle}
    for whole in reversed(cycles):
        member = arcs[whole][1]
        while parents[member] != whole:
            member = parents[member]
        arcs[member] = arcs[whole]
    found = np.array([arcs[word][0] for word in range(1, size)])
    if not is_forest and (found == _ROOT).sum() != 1:
        raise FailedPrecondition("The scores allow no spanning tree with one root.")
    return np.where(found == _ROOT, np.arange(size - 1), found - 1)


def _shape(node: Node) -> list[Shape | None]:
    batch, words, _ = shape_of_rank(node.inputs[1], 3)
    return [(batch,), (batch, words)]


def _rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(len(set(map(extent, node.inputs, states))) == 1)
    return states[1]


@op("MaxSpanningTree", shape=_shape, rows=[_rows])
def max_spanning_tree(counts: Array, scores: Array, *, forest: bool) -> tuple[Array, Array]:
    if scores.ndim != 3 or scores.shape[1] != scores.shape[2] or counts.shape != scores.shape[:1]:
        raise InvalidInput(f"Shapes {counts.shape} and {scores.shape} are not [B] and [B, M, M].")
    totals, sources = np.zeros(len(scores), scores.dtype), np.full(scores.shape[:2], -1)
    for row, count in enumerate(counts.tolist()):
        if not 0 < count <= scores.shape[1]:
            raise InvalidInput(f"num_nodes[{row}] = {count} is not in [1, {scores.shape[1]}].")
        found = sources[row, :count] = _sources(scores[row, :count, :count], forest)
        totals[row] = scores[row, np.arange(count), found].cumsum(dtype=scores.dtype)[-1]
    return totals, sources
