"""The other ways in which a unigram model can cut a text: the n best, or one drawn at random."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from engine.limits import check_allocation, check_deadline
from engine.ops.tokenisers.characters import LOOSE_CHARACTER
from engine.ops.tokenisers.models.sentencepiece import SentencepieceModel
from engine.ops.tokenisers.segmenting import Segments, candidates, score_of

_MOST_PATHS = 1024
_FULL_AGENDA, _PRUNED_AGENDA = 100_000, 512


class _Edge(NamedTuple):
    start: int
    end: int
    id: int
    score: np.float32
    best: np.float32  # of the paths that end with it


def _lattice(text: bytes, model: SentencepieceModel) -> dict[int, list[_Edge]]:
    """The edges by their ends."""
    check_allocation([len(text), 32], np.int64)
    edges = defaultdict(list, {0: [_Edge(-1, 0, -1, np.float32(0), np.float32(0))]})
    for start, end, number in candidates(text, model):
        score = np.float32(score_of(number, len(LOOSE_CHARACTER.findall(text, start, end)), model))
        best = max(edge.best for edge in edges[start]) + score
        edges[end].append(_Edge(start, end, number, score, best))
    return edges


class _Agenda:
    """A heap that moves as C++'s `priority_queue` does, for that orders paths of equal score."""

    def __init__(self) -> None:
        self.items: list[Any] = []

    def push(self, item: Any) -> None:
        self.items.append(item)
        self._rise(len(self.items) - 1, item)

    def _rise(self, hole: int, item: Any) -> None:
        while hole and self.items[parent := (hole - 1) // 2][0] < item[0]:
            self.items[hole], hole = self.items[parent], parent
        self.items[hole] = item

    def pop(self) -> Any:
        items, hole = self.items, 0
        top, last = items[0], items.pop()
        while (child := 2 * hole + 1) < len(items):
            child += child + 1 < len(items) and not items[child + 1][0] < items[child][0]
            items[hole], hole = items[child], child
        if items:
            self._rise(hole, last)
        return top


def best_paths(text: bytes, model: SentencepieceModel, count: int) -> list[tuple[Segments, float]]:
    """With their scores, by A* search from the end."""
    edges, count, agenda = _lattice(text, model), min(count, _MOST_PATHS), _Agenda()
    if count == 1:
        return [(_viterbi(edges, len(text)), 0.0)]
    paths: list[tuple[Segments, float]] = []
    # The best total, the score so far, where the path starts, and its edges as a linked list.
    agenda.push((np.float32(0), np.float32(0), len(text), None))
    steps = 0
    while agenda.items and len(paths) < count:
        check_deadline()
        check_allocation([steps := steps + 1, 16], np.int64)
        total, score, start, rest = agenda.pop()
        if start < 0:
            paths.append((_unlinked(rest)[1:], float(total)))
            continue
        for edge in edges[start]:
            agenda.push((edge.best + score, edge.score + score, edge.start, (edge, rest)))
        if len(agenda.items) >= _FULL_AGENDA:
            full, agenda = agenda, _Agenda()
            for _ in range(min(_PRUNED_AGENDA, 10 * count)):
                agenda.push(full.pop())
    return paths


def _unlinked(rest: Any) -> Segments:
    segments = []
    while rest:
        edge, rest = rest
        segments.append((edge.end, edge.id))
    return segments


def _viterbi(edges: dict[int, list[_Edge]], end: int) -> Segments:
    segments, following = [], np.float32(0)
    while end:
        edge = edges[end][int(np.argmax([each.best + following for each in edges[end]]))]
        segments.append((end, edge.id))
        end, following = edge.start, edge.score
    return segments[::-1]


def _drawn(logits: list[float]) -> int:
    return int(np.argmax(logits + np.random.default_rng().gumbel(size=len(logits))))


def drawn_path(text: bytes, model: SentencepieceModel, count: int, alpha: float) -> Segments:
    """Of the `count` best, or of all if that is negative. A path's weight is exp(alpha * score)."""
    if count > 0:
        paths = best_paths(text, model, count)
        return paths[_drawn([alpha * score for _, score in paths])][0]
    edges, totals = _lattice(text, model), {0: 0.0}

    def logits(end: int) -> list[float]:
        check_deadline()
        return [totals[edge.start] + alpha * float(edge.score) for edge in edges[end]]

    for end in sorted(edges)[1:]:
        totals[end] = np.logaddexp.reduce(logits(end))
    segments, end = [], len(text)
    while end:
        edge = edges[end][_drawn(logits(end))]
        segments.append((end, edge.id))
        end = edge.start
    return segments[::-1]
