"""ROUGE-L: how much of two token sequences their longest common subsequence covers."""

from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, State
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import only, require
from engine.ir.dims import Shape
from engine.ir.graph import Node
from engine.limits import check_deadline
from engine.ops.arguments import scalar
from engine.ops.registry import op
from engine.ops.rules.offsets import outermost_groups
from engine.ops.rules.views import row_count
from engine.ops.tokenisers.ragged import rows_from

_TINY = 1e-12


def _common_length(first: list[Any], second: list[Any]) -> int:
    numbers: dict[Any, int] = {}
    others = np.array([numbers.setdefault(token, len(numbers)) for token in second], np.int64)
    best = np.zeros(len(second) + 1, np.int64)  # by the length of the second's prefix
    for token in first:
        check_deadline()
        extended = best[:-1] + (others == numbers.get(token, -1))
        best[1:] = np.maximum.accumulate(np.maximum(best[1:], extended))
    return best[-1]


def _shape(node: Node) -> list[Shape | None]:
    return [(row_count(node.inputs[1]),)] * 3


def _rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(states[4] is SHARED)
    groups = {outermost_groups([states[n + 1]], node.inputs[n], states[n]) for n in (0, 2)}
    return laid_out(only(groups), analysis)


@op("RougeL", shape=_shape, rows=[_rows])
def rouge_l(
    guesses: Array, guess_splits: Array, truths: Array, truth_splits: Array, given: Array
) -> tuple[Array, Array, Array]:
    if not (alpha := scalar(given, "alpha")) <= 1:
        raise InvalidInput(f"alpha must be at most 1, but is {alpha}.")
    pairs = zip(rows_from(guesses, guess_splits), rows_from(truths, truth_splits), strict=True)
    common = np.array([_common_length(*pair) for pair in pairs], float)
    precision, recall = (common / (np.diff(s) + _TINY) for s in (guess_splits, truth_splits))
    if alpha < 0:  # as the tensor2tensor library weighs them
        weight = (precision / (recall + _TINY)) ** 2
        top, bottom = (1 + weight) * recall * precision, recall + weight * precision
    else:
        top, bottom = precision * recall, alpha * recall + (1 - alpha) * precision
    return np.divide(top, bottom, np.zeros_like(top), where=bottom > 0), precision, recall
