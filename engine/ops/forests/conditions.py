"""Checks the conditions of a forest's splits, and packs them."""

import enum
import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engine.dtypes import Array
from engine.errors import LoadError
from engine.limits import check_allocation
from engine.ops.forests.files import Damaged
from engine.ops.forests.forest import FEW_CATEGORIES, GREATEST, Test, Trees, ordered
from engine.protos import Message

NUMERICAL, CATEGORICAL, SET, BOOLEAN, DISCRETISED = 1, 4, 5, 7, 9  # YDF's types of column
_TYPES = {
    "is_missing": (NUMERICAL, CATEGORICAL, SET, BOOLEAN, DISCRETISED),
    "higher": (NUMERICAL,),
    "discretized_higher": (DISCRETISED,),
    "oblique": (NUMERICAL,),
    "is_true": (BOOLEAN,),
    "contains": (CATEGORICAL, SET),
    "bitmap": (CATEGORICAL, SET),
}
# Native code takes a category's bitmap of up to so many bits as whole vectors that hold every code.
_SCANNED_CATEGORIES, _VECTOR_BITS = 1024, 256
_TRUE = 2  # the bitmap of that value alone
# A list of a few large categories makes a long bitmap.
_FREE_BITMAP_BYTES, _BITMAP_BYTES_PER_SPLIT = 64 << 20, 16 << 10


class _Feature(NamedTuple):
    type: int
    position: int  # among the features of its input tensor
    slot: int
    size: int  # of its vocabulary
    usual: float  # what stands in for a missing value
    boundaries: Sequence[float]


class _Form(enum.IntEnum):
    NUMBER = 0
    BUCKET = 1
    MASK = 2
    BITMAP = 3
    OBLIQUE = 4


class Engine(enum.Enum):
    """The one that TensorFlow would run a forest on."""

    SLOW = enum.auto()
    FAST = enum.auto()
    QUICK_SCORER = enum.auto()  # the same, but it ignores `na_value` for discretised numbers


class Splits:
    """Collects splits in pre-order.

    YDF has a fast engine, which fills in a missing value with the feature's usual one, and a slow
    one, which follows each split's `na_value`. It picks one by whether the two would agree, but
    does not look at or below an oblique split. So the choice can change an answer, and is copied.
    """

    def __init__(self, columns: Sequence[Message], inputs: Sequence[int]) -> None:
        self._features = _features(columns, inputs)
        self._forms, self._slots, self._operands = array("b"), array("i"), array("i")
        self._thresholds, self._stored, self._imputed = array("f"), array("b"), array("b")
        self._tests, self._bitmaps = array("i"), bytearray()
        self._term_features, self._term_factors = array("i"), array("f")
        self.kinds: set[str] = set()
        self.numbers_agree = self.categories_agree = True

    def add(self, split: Message, is_below_oblique: bool) -> bool:
        """Returns whether it is oblique."""
        feature, condition = self._feature(split.attribute), split.condition
        kind = condition.WhichOneof("type")
        if feature.type not in _TYPES.get(kind, ()):
            raise Damaged(f"a split's condition does not fit column {split.attribute}")
        stored, threshold, slot, operand = split.na_value or kind == "is_missing", 0.0, 0, 0
        if kind == "oblique":
            form, slot = _Form.OBLIQUE, self._add_oblique(condition.oblique)
            threshold, imputed = condition.oblique.threshold, False
        elif feature.type in (NUMERICAL, DISCRETISED):
            form = _Form.BUCKET if feature.type == DISCRETISED else _Form.NUMBER
            slot, threshold = feature.slot, _threshold(condition, kind, feature)
            imputed = kind == "is_missing" or feature.usual >= threshold
            self.numbers_agree &= is_below_oblique or imputed == stored
        else:
            members = self._members(condition, kind, feature)
            is_imputed = feature.type != SET and kind != "is_missing"
            imputed = bool(members >> int(feature.usual) & 1) if is_imputed else stored
            self.categories_agree &= is_below_oblique or imputed == stored
            if feature.type != SET and feature.size <= FEW_CATEGORIES:
                form, slot, operand = _Form.MASK, feature.slot, members << 1
            else:
                form, slot = _Form.BITMAP, self._add_bitmap(members << 1, kind, feature)
        self.kinds.add(kind)
        self._forms.append(form)
        self._slots.append(slot)
        self._operands.append(operand)
        self._thresholds.append(threshold)
        self._stored.append(stored)
        self._imputed.append(imputed)
        return kind == "oblique"

    def _feature(self, column: int) -> _Feature:
        if column not in self._features:
            raise Damaged(f"a split reads column {column}, which is not an input")
        return self._features[column]

    def _members(self, condition: Message, kind: str, feature: _Feature) -> int:
        """A bit for each value that passes."""
        if kind == "bitmap":
            bitmap = condition.bitmap.elements_bitmap
            if 8 * len(bitmap) < feature.size:
                raise Damaged("a split's bitmap is shorter than its feature's vocabulary")
            return int.from_bytes(bitmap, "little") & ((1 << feature.size) - 1)
        if kind != "contains":
            return _TRUE if kind == "is_true" else 0
        elements = list(condition.contains.elements)
        largest = max(elements, default=0)
        if elements and (min(elements) < 0 or largest >= feature.size):
            raise Damaged("a split names a category outside its feature's vocabulary")
        allowed = _FREE_BITMAP_BYTES + _BITMAP_BYTES_PER_SPLIT * len(self._forms)
        if len(self._bitmaps) + largest // 8 > allowed:
            raise Damaged(f"its splits name categories as high as {largest}, too many to hold")
        bitmap = bytearray(largest // 8 + 1)
        for element in elements:
            bitmap[element >> 3] |= 1 << (element & 7)
        return int.from_bytes(bitmap, "little")

    def _add_bitmap(self, codes: int, kind: str, feature: _Feature) -> int:
        start, size = len(self._bitmaps), codes.bit_length() // 8 + 1
        if feature.type != SET and feature.size < _SCANNED_CATEGORIES:
            size = (feature.size // _VECTOR_BITS + 1) * _VECTOR_BITS // 8
        elif feature.type != SET:
            size = max(size, _SCANNED_CATEGORIES // 8 + 1)
        check_allocation([start + size], np.uint8)
        if start + size > GREATEST or 8 * size > GREATEST:
            raise Damaged("its splits name too many categories to hold")
        self._bitmaps += codes.to_bytes(size, "little")
        if feature.type != SET:
            return self._add_test(Test.CATEGORY, feature.slot, start, 8 * size)
        test = Test.SORTED_SET if kind == "contains" else Test.SET
        return self._add_test(test, feature.position, start, 8 * size)

    def _add_oblique(self, oblique: Message) -> int:
        features, start = list(map(self._feature, oblique.attributes)), len(self._term_features)
        stand_ins = oblique.na_replacements or [math.nan] * len(features)
        if not features or not len(features) == len(oblique.weights) == len(stand_ins):
            raise Damaged("an oblique split's features and weights do not pair up")
        for feature, weight, stand_in in zip(features, oblique.weights, stand_ins, strict=True):
            if feature.type not in (NUMERICAL, DISCRETISED):
                raise Damaged("an oblique split reads a feature that is not a number")
            self._term_features.append(feature.position)
            self._term_factors.extend((weight, stand_in))
        return self._add_test(Test.OBLIQUE, 0, start, len(features))

    def _add_test(self, test: Test, source: int, start: int, count: int) -> int:
        self._tests.extend((test, source, start, count, 0, 0))
        return ~(len(self._tests) // 6 - 1)

    def pack(self, starts: Array, first_leaves: Array, skipped: Array, engine: Engine) -> Trees:
        is_fast = engine is not Engine.SLOW
        forms, thresholds = np.array(self._forms), np.array(self._thresholds)
        is_number, is_mask, is_test = forms < _Form.MASK, forms == _Form.MASK, forms > _Form.MASK
        imputes_numbers = is_fast and self.numbers_agree
        imputes = np.where(is_number, imputes_numbers, is_fast)
        if_missing = np.where(imputes, self._imputed, self._stored).astype(np.int32)
        if engine is Engine.QUICK_SCORER and not imputes_numbers:
            if_missing[forms == _Form.BUCKET] = 0

        slots = np.array(self._slots) + (if_missing & is_number)
        masks = np.where(is_mask, np.array(self._operands) | if_missing, -1)
        bounds = np.where(np.isnan(thresholds), GREATEST, ordered(thresholds)) - 1
        tests, bitmaps = np.array(self._tests).reshape(-1, 6), np.array(self._bitmaps, np.uint8)
        tests[:, 4], tests[:, 5] = if_missing[is_test], thresholds[is_test].view(np.int32)
        bitmaps[tests[(tests[:, 0] != Test.OBLIQUE) & (tests[:, 4] == 1), 2]] |= 1
        term_features = np.array(self._term_features)
        term_factors = np.array(self._term_factors).reshape(-1, 2)
        numbers = self._of_type(NUMERICAL, DISCRETISED)
        if is_fast:
            tests[tests[:, 0] == Test.SORTED_SET, 0] = Test.SET
            usual = np.array([each.usual if imputes_numbers else math.nan for each in numbers])
            term_factors[:, 1] = usual[term_features]
        return Trees(
            numbers=len(numbers),
            booleans=len(self._of_type(BOOLEAN)),
            rounds_booleans=not is_fast,
            category_counts=np.array([f.size for f in self._of_type(CATEGORICAL)], np.int32),
            item_counts=np.array([f.size for f in self._of_type(SET)], np.int32),
            starts=starts,
            splits=np.stack([slots, masks, bounds * is_number, skipped], 1).astype(np.int32),
            first_leaves=first_leaves,
            tests=tests,
            bitmaps=bitmaps,
            term_features=term_features,
            term_factors=term_factors,
        )

    def _of_type(self, *types: int) -> list[_Feature]:
        return [feature for feature in self._features.values() if feature.type in types]


def _threshold(condition: Message, kind: str, feature: _Feature) -> float:
    """NaN is one that no number reaches."""
    if kind != "discretized_higher":
        return condition.higher.threshold if kind == "higher" else math.nan
    if not 0 < condition.discretized_higher.threshold <= len(feature.boundaries):
        raise Damaged("a split names a bucket that its feature lacks")
    return feature.boundaries[condition.discretized_higher.threshold - 1]


def _features(columns: Sequence[Message], inputs: Sequence[int]) -> dict[int, _Feature]:
    if len(set(inputs)) < len(inputs) or not all(0 <= i < len(columns) for i in inputs):
        raise Damaged("header.pb names a column twice, or one that data_spec.pb lacks")
    for column in (columns[i] for i in inputs if columns[i].type not in _TYPES["is_missing"]):
        name = column.name.decode(errors="replace")
        raise LoadError(f"TensorFlow's op cannot take a feature like {name!r}.", "UNIMPLEMENTED")
    features, slot = {}, 0
    for types, width in [
        ((NUMERICAL, DISCRETISED), 2),
        ((BOOLEAN,), 1),
        ((CATEGORICAL,), 1),
        ((SET,), 0),
    ]:
        for position, index in enumerate(i for i in inputs if columns[i].type in types):
            column = columns[index]
            boundaries = column.discretized_numerical.boundaries
            features[index] = _Feature(column.type, position, slot, *_values(column), boundaries)
            slot += width
    return features


def _values(column: Message) -> tuple[int, float]:
    """How many categories it has, and its usual value."""
    if column.type == BOOLEAN:
        return 2, column.boolean.count_true >= column.boolean.count_false
    if column.type in (NUMERICAL, DISCRETISED):
        return 0, array("f", [column.numerical.mean])[0]
    count, usual = (
        column.categorical.number_of_unique_values,
        column.categorical.most_frequent_value,
    )
    if not 0 <= count < GREATEST or usual < 0:
        raise Damaged(f"data_spec.pb gives a feature {count} categories, of which {usual} is usual")
    return count, usual
