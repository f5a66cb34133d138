"""A forest as flat arrays, which `native/host/ops/forests.cc` reads too.

A row's features become int32 slots, so that most splits ask `slot & mask > bound`:

- A number has two slots, which hold its `ordered` form. If it is missing, the first is the least
  integer and the second the greatest.
- A boolean or a category has one. Its code is its value plus one, or 0 if it is missing. The slot
  holds `1 << code`, or the code itself if the feature has more than `FEW_CATEGORIES`.

Any other split has a negative slot, `~test`, which names a row of `tests`.

Splits and leaves are each numbered in pre-order, negative child first. A subtree of n leaves has
n - 1 splits, so a split's `skipped` leaves, those of its negative child, locate both children.
"""

import enum
from dataclasses import dataclass, fields

import numpy as np

from engine.dtypes import Array
from engine.errors import FailedPrecondition

FEW_CATEGORIES = 30
LEAST, GREATEST = -(2**31), 2**31 - 1


class Test(enum.IntEnum):
    CATEGORY = 0  # the slot's code is in a bitmap
    SET = 1  # some item's code is
    SORTED_SET = 2  # the same, but an item that is below an earlier one is passed over
    OBLIQUE = 3  # a weighted sum of numbers reaches a threshold


class Link(enum.IntEnum):
    IDENTITY = 0
    SIGMOID = 1
    SOFTMAX = 2
    EXP = 3
    CLAMP = 4
    EXP2 = 5


@dataclass(frozen=True)
class Trees:
    numbers: int  # how many such features there are
    booleans: int
    rounds_booleans: bool  # true means 0.5 or more, rather than anything but 0
    category_counts: Array  # for each categorical feature
    item_counts: Array  # for each set feature
    starts: Array  # each tree's first leaf, and then the number of leaves
    splits: Array  # rows of: slot, mask, bound, skipped
    first_leaves: Array  # of each split
    tests: Array  # rows of: Test, slot or set, start, count, answer if missing, threshold's bits
    bitmaps: Array  # a test has `count` bits, from byte `start`
    term_features: Array  # an oblique test has `count` terms, from `start`
    term_factors: Array  # rows of: weight, stand-in for a missing number or NaN


@dataclass(frozen=True)
class Head:
    """A prediction is `link(scale * the sum of the leaves' values + initial)`."""

    values: Array  # a row for each leaf
    places: Array  # where in the sum each leaf's row starts; empty if all start at 0
    initial: Array
    scale: float
    link: Link
    is_paired: bool  # the one probability p is given as [1 - p, p]
    names: Array  # of the outputs


@dataclass(frozen=True)
class Forest:
    trees: Trees
    head: Head
    gives_leaves: bool

    def settings(self) -> dict[str, object]:
        parts = (self.trees, self.head)
        return {field.name: getattr(part, field.name) for part in parts for field in fields(part)}


class ForestResource:
    """What a model's handle refers to."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.forest: Forest | None = None

    def loaded(self) -> Forest:
        if self.forest is None:
            raise FailedPrecondition(f"Forest {self.name!r} is not loaded.")
        return self.forest

    @property
    def arrays(self) -> list[Array]:
        settings = self.forest.settings().values() if self.forest else ()
        return [value for value in settings if isinstance(value, np.ndarray)]


def ordered(numbers: Array) -> Array:
    """Integers that compare as these float32 numbers do."""
    bits = numbers.view(np.int32)
    return np.where(bits < 0, -(bits & GREATEST), bits)
