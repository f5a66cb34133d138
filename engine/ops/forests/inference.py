"""Finds each row's leaves, and adds them up."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation, check_deadline
from engine.ops.forests.forest import (
    FEW_CATEGORIES,
    GREATEST,
    LEAST,
    Forest,
    Head,
    Link,
    Test,
    Trees,
    ordered,
)
from engine.ops.operands import check_rank

_PATHS_AT_ONCE = 1 << 14
_MAX_EXPONENT = 19  # of Poisson regression


@dataclass(frozen=True)
class Features:
    count: int  # of rows
    numbers: Array
    slots: Array
    items: Array
    starts: Array  # of the items of each row's each set
    ends: Array


def read_features(trees: Trees, *inputs: Array) -> Features:
    numbers, booleans, categories, items, item_splits, row_splits = inputs
    widths = trees.numbers, trees.booleans, len(trees.category_counts)
    counts, sets = [], len(trees.item_counts)
    for tensor, width, name in zip(
        inputs, widths, ("numerical", "boolean", "categorical"), strict=False
    ):
        check_rank(tensor, 2, f"The {name} features")
        if tensor.shape[1] != width:
            raise InvalidInput(f"The forest has {width} {name} features, not {tensor.shape[1]}.")
        counts += [len(tensor)] * bool(width)
    for tensor in inputs[3:]:
        check_rank(tensor, 1, "Each part of the set features")
    counts += [len(row_splits) - 1] * bool(sets)
    if len(set(counts)) > 1 or -1 in counts:
        raise InvalidInput(f"The features differ in their numbers of rows: {counts}.")
    count = counts[0] if counts else 0
    cells = count * sets
    starts, ends = item_splits[:cells], item_splits[1 : cells + 1]
    if cells and (
        len(ends) < cells
        or (row_splits[:-1] != np.arange(count) * sets).any()
        or ((starts < 0) | (ends < starts) | (ends > len(items))).any()
    ):
        raise InvalidInput(f"The row splits do not give each row {sets} sets of the items.")
    numbers, booleans, categories = (
        tensor.reshape(count, width) if width else np.empty((count, 0), tensor.dtype)
        for tensor, width in zip(inputs, widths, strict=False)
    )
    keys = [np.where(np.isnan(numbers), missing, ordered(numbers)) for missing in (LEAST, GREATEST)]
    is_true = booleans >= 0.5 if trees.rounds_booleans else booleans != 0
    codes = _codes(categories, trees.category_counts)
    slots = [
        np.stack(keys, 2).reshape(count, 2 * trees.numbers),
        np.where(np.isnan(booleans), 1, 2 << is_true),
        np.where(trees.category_counts <= FEW_CATEGORIES, 1 << np.minimum(codes, 30), codes),
    ]
    starts, ends = starts.reshape(count, sets), ends.reshape(count, sets)
    return Features(count, numbers, np.hstack(slots, dtype=np.int32), items, starts, ends)


def _codes(values: Array, counts: Array) -> Array:
    return np.where((values < -1) | (values >= counts), 0, values) + 1


def leaf_indices(trees: Trees, features: Features) -> Array:
    found = np.empty(check_allocation((features.count, len(trees.starts) - 1), np.int32), np.int32)
    for rows, leaves in _leaves(trees, features, 1):
        found[rows] = leaves - trees.starts[:-1]
    return found


def predictions(forest: Forest, features: Features) -> Array:
    head = forest.head
    check_allocation((features.count, len(head.names)), np.float32)
    sums = np.zeros((features.count, len(head.initial)), np.float32)
    width = head.values.shape[1]
    for rows, leaves in _leaves(forest.trees, features, width):
        starts = head.places[leaves] if len(head.places) else np.zeros_like(leaves)
        places = starts[..., None] + np.arange(width)
        np.add.at(sums, (rows[:, None, None], places), head.values[leaves])  # in the trees' order
    return _linked(head, sums * np.float32(head.scale) + head.initial)


def _linked(head: Head, x: Array) -> Array:
    def exp(power: Array) -> Array:
        return np.exp(power, dtype=np.float64).astype(np.float32)  # NumPy's own is less exact

    if head.link is Link.SIGMOID:
        x = 1 / (1 + exp(-x))
    elif head.link is Link.SOFTMAX:
        x = exp(x) * (1 / exp(x).cumsum(1)[:, -1:])
    elif head.link is Link.EXP:
        x = exp(x.clip(-_MAX_EXPONENT, _MAX_EXPONENT))
    elif head.link is Link.EXP2:
        x = np.exp2(x)
    if head.is_paired or head.link in (Link.CLAMP, Link.SOFTMAX):
        x = x.clip(0, 1)
    return np.hstack([1 - x, x]) if head.is_paired else x


def _leaves(trees: Trees, features: Features, width: int) -> Iterator[tuple[Array, Array]]:
    """Some rows at a time, with the leaf that each reaches in each tree."""
    count = len(trees.starts) - 1
    step = max(_PATHS_AT_ONCE // max(count * width, 1), 1)
    for first in range(0, features.count, step):
        rows = np.arange(first, min(first + step, features.count))
        row, tree = rows.repeat(count), np.tile(np.arange(count), len(rows))
        leaf, below = trees.starts[tree], np.diff(trees.starts)[tree]
        split = leaf - tree
        while len(live := (below > 1).nonzero()[0]):
            check_deadline()
            slot, mask, bound, skipped = trees.splits[split[live]].T
            holds = np.empty(len(live), bool)
            plain, other = slot >= 0, slot < 0
            holds[plain] = (
                features.slots[row[live[plain]], slot[plain]] & mask[plain] > bound[plain]
            )
            holds[other] = _passes(trees, features, trees.tests[~slot[other]], row[live[other]])
            leaf[live] += holds * skipped
            split[live] += np.where(holds, skipped, 1)
            below[live] = np.where(holds, below[live] - skipped, skipped)
        yield rows, leaf.reshape(len(rows), count)


def _passes(trees: Trees, features: Features, tests: Array, rows: Array) -> Array:
    passes = np.empty(len(tests), bool)
    for kind in np.unique(tests[:, 0]):
        chosen = tests[:, 0] == kind
        test = {Test.CATEGORY: _has_category, Test.OBLIQUE: _reaches}.get(kind, _has_item)
        passes[chosen] = test(trees, features, tests[chosen], rows[chosen])
    return passes


def _is_in_bitmap(trees: Trees, tests: Array, codes: Array) -> Array:
    is_inside = codes < tests[:, 3]
    codes = codes * is_inside
    return is_inside & (trees.bitmaps[tests[:, 2] + (codes >> 3)] >> (codes & 7) & 1 == 1)


def _has_category(trees: Trees, features: Features, tests: Array, rows: Array) -> Array:
    return _is_in_bitmap(trees, tests, features.slots[rows, tests[:, 1]])


def _has_item(trees: Trees, features: Features, tests: Array, rows: Array) -> Array:
    at, ends = features.starts[rows, tests[:, 1]], features.ends[rows, tests[:, 1]]
    found, least = np.zeros(len(rows), bool), np.zeros(len(rows), np.int32)
    is_first = True
    while len(live := ((at < ends) & ~found).nonzero()[0]):
        check_deadline()
        codes = _codes(features.items[at[live]], trees.item_counts[tests[live, 1]])
        found[live] = _is_in_bitmap(trees, tests[live], codes) & (codes >= least[live])
        least[live] = np.maximum(least[live], codes) * (tests[live, 0] == Test.SORTED_SET)
        # A set that starts with a missing item is missing as a whole.
        at[live] = np.where(is_first & (codes == 0), ends[live], at[live] + 1)
        is_first = False
    return found


def _reaches(trees: Trees, features: Features, tests: Array, rows: Array) -> Array:
    _, _, starts, counts, if_missing, thresholds = tests.T
    sums, is_missing = np.zeros(len(rows), np.float32), np.zeros(len(rows), bool)
    for term in range(counts.max()):
        check_deadline()
        live = (counts > term).nonzero()[0]
        weights, stand_ins = trees.term_factors[starts[live] + term].T
        numbers = features.numbers[rows[live], trees.term_features[starts[live] + term]]
        numbers = np.where(np.isnan(numbers), stand_ins, numbers)
        is_missing[live] |= np.isnan(numbers)
        sums[live] += weights * numbers
    return np.where(is_missing, if_missing, sums >= thresholds.view(np.float32))
