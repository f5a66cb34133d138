"""Decoders for connectionist temporal classification."""

import heapq
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import Rows, State
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import shape, shape_of_rank
from engine.ir.graph import Node
from engine.limits import check_deadline
from engine.ops.core.activations import log_softmax
from engine.ops.operands import check_rank
from engine.ops.registry import op
from engine.ops.rules.sparse import sparse_states

_NEVER = -math.inf  # probabilities are logarithms here


def _check(logits: Array, lengths: Array) -> None:
    check_rank(logits, 3, "inputs")
    if not logits.size or lengths.shape != logits.shape[1:2] or lengths.max() > len(logits):
        raise InvalidInput(
            f"Inputs of shape {logits.shape} must not be empty, and each batch entry needs a "
            f"length of at most {len(logits)}, but the lengths are {lengths}."
        )


def _as_sparse(counts: Array, labels: Array) -> tuple[Array, Array, Array]:
    shape = np.array([len(counts), counts.max()])
    return np.argwhere(np.arange(shape[1]) < counts[:, None]), labels, shape


def _ctc_decoder_shape(node: Node) -> list[Shape | None]:
    counts = [dims.measured(Measure.COUNT) for _ in range(node.attrs.get("top_paths", 1))]
    return [
        *((count, 2) for count in counts),
        *((count,) for count in counts),
        *((2,) for _ in counts),
        (shape_of_rank(node.inputs[0], 3)[1], len(counts)),
    ]


def _decoded_shapes_value(node: Node) -> list[Shape | None]:
    rows, paths = shape(node.outputs[-1])[0], len(node.outputs) // 3
    found = [(rows, dims.measured(Measure.WIDTH)) for _ in range(paths)]
    return [*[None] * (2 * paths), *found, None]


def _ctc_decoder_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(states == [Rows(1), Rows(0)])
    paths = len(node.outputs) // 3
    each = [sparse_states(node.outputs[path:-1:paths], analysis) for path in range(paths)]
    return [*(state for part in zip(*each, strict=True) for state in part), Rows(0)]


@op(
    "CTCGreedyDecoder",
    shape=_ctc_decoder_shape,
    value=_decoded_shapes_value,
    rows=[_ctc_decoder_rows],
)
def greedy_decoder(
    logits: Array, lengths: Array, *, merge_repeated: bool, blank_index: int
) -> tuple[Array, ...]:
    _check(logits, lengths)
    classes = logits.shape[-1]
    if not -classes <= blank_index < classes:
        raise InvalidInput(f"blank_index {blank_index} is out of range for {classes} classes.")
    best = logits.argmax(-1).T
    inside = np.arange(len(logits)) < lengths[:, None]
    kept = inside & (best != blank_index % classes)
    if merge_repeated:
        kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    cost = -logits.max(-1).T.sum(-1, keepdims=True, where=inside)
    return *_as_sparse(kept.sum(-1), best[kept]), cost


@dataclass(eq=False, slots=True)
class _Prefix:
    """A label sequence, and the probability of the paths that spell it and how they end."""

    parent: "_Prefix | None"
    label: int
    blank: float = _NEVER
    repeat: float = _NEVER
    total: float = _NEVER
    children: dict[int, "_Prefix"] = field(default_factory=dict)

    def labels(self, merge_repeated: bool) -> list[int]:
        labels, prefix = [], self
        while prefix.parent:
            labels.append(prefix.label)
            prefix = prefix.parent
        labels.reverse()
        return [label for label, _ in itertools.groupby(labels)] if merge_repeated else labels


def _either(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b))) if min(a, b) > _NEVER else max(a, b)


def _advance(beam: list[_Prefix], frame: Array, width: int) -> list[_Prefix]:
    """One time step. The beam is sorted, likeliest first."""
    scores = frame.tolist()
    before = {prefix: (prefix.blank, prefix.total) for prefix in beam}
    for prefix in beam:
        if parent := prefix.parent:
            blank, total = before.get(parent, (_NEVER, _NEVER))
            entering = blank if parent.label == prefix.label else total
            prefix.repeat = _either(prefix.repeat, entering) + scores[prefix.label]
        prefix.blank = before[prefix][1] + scores[-1]
        prefix.total = _either(prefix.blank, prefix.repeat)

    ages = itertools.count(0, -1)  # of two equals, the newer leaves first
    heap = sorted((prefix.total, next(ages), prefix) for prefix in beam)

    def bar() -> float:
        return heap[0][0] if len(heap) == width else _NEVER

    for prefix in beam:
        blank, total = before.get(prefix, (_NEVER, _NEVER))
        if not total > bar():
            continue
        hopeful = np.flatnonzero(frame[:-1] > bar() - total).tolist()
        known = [label for label, child in prefix.children.items() if child in before]
        for label in sorted({*hopeful, *known}):
            child = prefix.children.get(label) or _Prefix(prefix, label)
            if child.total > _NEVER:
                continue
            score = scores[label] + (blank if label == prefix.label else total)
            if not score > bar():
                before.pop(child, None)  # as in TensorFlow, it is then not extended either
                continue
            if len(heap) == width:
                dropped = heapq.heappop(heap)[2]
                dropped.blank = dropped.repeat = dropped.total = _NEVER
            child.repeat = child.total = score
            prefix.children[label] = child
            heapq.heappush(heap, (score, next(ages), child))
    return [prefix for *_, prefix in sorted(heap, reverse=True)]


@op(
    "CTCBeamSearchDecoder",
    shape=_ctc_decoder_shape,
    value=_decoded_shapes_value,
    rows=[_ctc_decoder_rows],
)
def beam_search_decoder(
    logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> list[Array]:
    _check(logits, lengths)
    beams = []
    for frames, length in zip(log_softmax(logits).swapaxes(0, 1), lengths, strict=True):
        beam = [_Prefix(None, -1, blank=0, total=0)]
        for frame in frames[: max(length, 0)].astype(np.float64):
            check_deadline()
            beam = _advance(beam, frame, beam_width)
        if len(beam) < top_paths:
            raise InvalidInput(f"top_paths is {top_paths}, but the beam holds {len(beam)} paths.")
        beams.append(beam[:top_paths])
    sparse = []
    for rank in range(top_paths):
        paths = [beam[rank].labels(merge_repeated) for beam in beams]
        sparse.append(_as_sparse(np.array([len(path) for path in paths]), np.concatenate(paths)))
    scores = np.array([[prefix.total for prefix in beam] for beam in beams])
    return [*itertools.chain(*zip(*sparse, strict=True)), scores]
