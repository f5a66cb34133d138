"""The best sequence of states under weighted or forbidden transitions: greedy, or by Viterbi."""

from collections.abc import Callable

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, Splits, State, extent
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import rank, shape
from engine.ir.graph import Node
from engine.limits import check_allocation, check_deadline
from engine.ops.registry import op
from engine.ops.row_lengths import row_splits

_NO_STATE = -1
_LOWEST = np.finfo(np.float32).min
_Combine = Callable[[Array, Array], Array]


def _best(scores: Array, is_allowed: Array) -> tuple[Array, Array]:
    """Along the first axis, the last of the best, and its score."""
    is_allowed = is_allowed & (scores >= _LOWEST)
    scores = np.where(is_allowed, scores, -np.inf)
    places = len(scores) - 1 - scores[::-1].argmax(0)
    return np.where(is_allowed.any(0), places, _NO_STATE), scores.max(0, initial=_LOWEST)


def _greedy(scores: Array, allowed: Array, weights: Array, combine: _Combine) -> list[int]:
    states, state = [], len(weights) - 1
    for step, row in enumerate(scores):
        check_deadline()
        if state != _NO_STATE:
            row, is_allowed = combine(row, weights[state, :-1]), allowed[state, :-1]
            if step == len(scores) - 1:
                row, is_allowed = combine(row, weights[:-1, -1]), is_allowed & allowed[:-1, -1]
            state = int(_best(row, is_allowed)[0])
        states.append(state)
    return states


def _viterbi(scores: Array, allowed: Array, weights: Array, combine: _Combine) -> list[int]:
    def scaled(totals: Array) -> Array:
        """Products of probabilities would vanish."""
        totals = totals.astype(float)
        return totals / top if combine is np.multiply and (top := totals.max()) > 0 else totals

    is_live, sources = allowed[-1, :-1], []
    totals = scaled(np.where(is_live, combine(scores[0], weights[-1, :-1]), _LOWEST))
    for row in scores[1:]:
        check_deadline()
        moves = combine(combine(row, totals[:, None]).astype(np.float32), weights[:-1, :-1])
        source, best = _best(moves, is_live[:, None] & allowed[:-1, :-1])
        is_live, totals = source != _NO_STATE, scaled(best)
        sources.append(source)
    ends = combine(totals.astype(np.float32), weights[:-1, -1])
    states = [int(_best(ends, is_live & allowed[:-1, -1])[0])]
    for source in reversed(sources):
        states.append(_NO_STATE if states[0] == _NO_STATE else source[states[-1]])
    return states[::-1]


def _with_boundary(matrix: Array, count: int, has_it: bool, neutral: object, name: str) -> Array:
    """The last row and column are for a sequence's start and end."""
    whole = np.full(check_allocation([count + 1] * 2, float), neutral, matrix.dtype)
    if matrix.size:
        if matrix.shape != (size := count + has_it, size):
            raise InvalidInput(f"{name} must have shape {(size, size)}, but has {matrix.shape}.")
        whole[:size, :size] = matrix
    return whole


def _shape(node: Node) -> list[Shape | None]:
    return [(dims.measured(Measure.COUNT),), (dims.add(dims.product(shape(node.inputs[1])), 1),)]


def _rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(list(map(rank, node.inputs[:2])) == [3, 1] and set(states[2:]) == {SHARED})
    groups, count = only(set(map(extent, node.inputs, states[:2]))), only(shape(node.outputs[0]))
    return [laid_out(count, analysis), Splits(groups, count)]


@op("ConstrainedSequence", shape=_shape, rows=[_rows])
def constrained_sequence(
    scores: Array,
    lengths: Array,
    allowed: Array,
    weights: Array,
    *,
    use_viterbi: bool,
    use_log_space: bool,
    use_start_and_end_states: bool,
) -> tuple[list[int], Array]:
    scores, lengths = scores[None] if scores.ndim == 2 else scores, lengths.ravel()
    if scores.ndim != 3 or len(lengths) != len(scores) or not scores.shape[2]:
        raise InvalidInput(f"Scores of shape {scores.shape} do not fit {len(lengths)} lengths.")
    if ((lengths < 0) | (lengths > scores.shape[1])).any():
        raise InvalidInput(f"The lengths must lie in [0, {scores.shape[1]}], but are {lengths}.")
    if not use_log_space and not (weights >= 0).all():
        raise InvalidInput("Outside log space, transition_weights must not be negative.")
    layout, combine = (
        (scores.shape[2], use_start_and_end_states),
        np.add if use_log_space else np.multiply,
    )
    allowed = _with_boundary(allowed, *layout, True, "allowed_transitions")
    weights = _with_boundary(weights, *layout, combine.identity, "transition_weights")
    search, states = _viterbi if use_viterbi else _greedy, list[int]()
    for row, length in zip(scores, lengths, strict=True):
        states += search(row[:length], allowed, weights, combine) if length else []
    return states, row_splits(lengths)
