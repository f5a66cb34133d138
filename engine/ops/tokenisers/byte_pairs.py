"""Byte-pair merging by rank. This op of ours stands for keras-hub's loop and its cache."""

import heapq

import numpy as np

from engine.dtypes import STRING, Array
from engine.ir.op import Effect
from engine.limits import check_allocation, check_deadline
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.state.table_types import Table
from engine.ops.text.tensors import shaped
from engine.ops.tokenisers.ragged import checked, texts_of


def _merged(parts: list[bytes], ranks: Table, no_rank: Array) -> bytes:
    """The pair of the lowest rank goes first, and of equals the leftmost."""
    check_allocation([len(parts), 32], np.int64)
    before, after = list(range(-1, len(parts))), list(range(1, len(parts) + 1))
    agenda: list[tuple[int, int, int]] = []  # the rank, the left part, and where the pair ends

    def offer(lefts: list[int]) -> None:
        lefts = [left for left in lefts if left >= 0 and after[left] < len(parts)]
        pairs = np.array([parts[left] + b" " + parts[after[left]] for left in lefts], STRING)
        for left, rank in checked(zip(lefts, ranks.find(pairs, no_rank).tolist(), strict=True)):
            if rank != no_rank:
                heapq.heappush(agenda, (rank, left, after[after[left]]))

    offer(list(range(len(parts))))
    while agenda:
        check_deadline()
        _, left, end = heapq.heappop(agenda)
        if parts[left] and (right := after[left]) < len(parts) and after[right] == end:
            parts[left], parts[right] = parts[left] + parts[right], b""
            after[left], before[end] = end, left
            offer([before[left], left])
    return b" ".join(filter(None, parts))


@op("MergeBytePairs", schema="", effect=Effect.READS, like=UNARY)
def merge_byte_pairs(
    words: Array, ranks: Table, no_rank: Array, *, alphabet: tuple[bytes, ...]
) -> Array:
    """Spells each word in `alphabet`, and gives its pieces with a space between each two."""
    spelt = ([alphabet[byte] for byte in word if alphabet[byte]] for word in texts_of(words))
    return shaped((_merged(parts, ranks, no_rank) for parts in spelt), words.shape)
