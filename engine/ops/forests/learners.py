"""What the leaves of each kind of forest hold, and how they make a prediction."""

import enum
import math
from abc import ABC, abstractmethod
from array import array
from typing import ClassVar

import numpy as np

from engine.dtypes import STRING, Array
from engine.ops.forests.conditions import Engine, Splits
from engine.ops.forests.files import Damaged
from engine.ops.forests.forest import Head, Link
from engine.protos import Message

_MAX_CLASSES = 1 << 20
_QUICK_SCORER_LEAVES = 64
_BINOMIAL, _MULTINOMIAL, _FOCAL, _POISSON, _LAST_LOSS = 1, 3, 6, 7, 10


class Task(enum.IntEnum):
    CLASSIFICATION = 1
    REGRESSION = 2
    RANKING = 3
    CATEGORICAL_UPLIFT = 4
    NUMERICAL_UPLIFT = 5
    ANOMALY_DETECTION = 6
    SURVIVAL_ANALYSIS = 7


class Learner(ABC):
    """Values are scaled where YDF's engine scales them, so that sums round alike: `1 - p` would
    magnify any difference."""

    file: ClassVar[str]
    header_type: ClassVar[str]
    tasks: ClassVar[tuple[Task, ...]]

    def __init__(self, model: Message, header: Message, columns: Message) -> None:
        if model.task not in self.tasks:
            raise Damaged(f"header.pb names task {model.task}, which such a forest cannot have")
        self._header, self._task = header, Task(model.task)
        self._classes = _class_names(model, columns) if model.task == Task.CLASSIFICATION else []
        self._gives_probabilities = model.classification_outputs_probabilities
        self._values = array("d")

    @abstractmethod
    def add_leaf(self, leaf: Message, depth: int) -> None: ...

    @abstractmethod
    def head(self, starts: Array, is_fast: bool) -> Head: ...

    def engine(self, splits: Splits, starts: Array) -> Engine:
        agrees = splits.categories_agree and (splits.numbers_agree or "oblique" not in splits.kinds)
        return Engine.FAST if agrees else Engine.SLOW

    def _head(
        self,
        values: Array,
        link: Link,
        width: int = 1,
        places: Array | None = None,
        initial: Array | None = None,
        scale: float = 1.0,
    ) -> Head:
        is_binary = len(self._classes) == 2
        is_paired = is_binary and width == 1 and self._gives_probabilities
        names = [b"logit"] if is_binary and not self._gives_probabilities else self._classes
        if len(names or [b""]) != width + is_paired:
            raise Damaged(f"its trees give {width} outputs, which do not fit its label")
        return Head(
            values.astype(np.float32).reshape(len(values), math.prod(values.shape[1:])),
            np.zeros(0, np.int32) if places is None else places.astype(np.int32),
            np.zeros(width, np.float32) if initial is None else initial,
            scale,
            link,
            is_paired,
            np.array(names or [b""], STRING),
        )


def _class_names(model: Message, columns: Message) -> list[bytes]:
    if not 0 <= model.label_col_idx < len(columns):
        raise Damaged("header.pb names a label that data_spec.pb lacks")
    label = columns[model.label_col_idx].categorical
    if not 1 < label.number_of_unique_values <= _MAX_CLASSES:
        raise Damaged(f"its label has {label.number_of_unique_values - 1} classes")
    numbers = range(1, label.number_of_unique_values)  # 0 stands for unseen values
    if label.is_already_integerized:
        return [b"%d" % number for number in numbers]
    names = {item.value.index: item.key for item in label.items}
    return [names.get(number, b"NA(%d)" % number) for number in numbers]


def _output(leaf: Message, kind: str) -> Message:
    if not leaf.HasField(kind):
        raise Damaged(f"a leaf has no {kind} output")
    return getattr(leaf, kind)


class BoostedTrees(Learner):
    file, header_type = "gradient_boosted_trees_header.pb", "BoostedTreesHeader"
    tasks = (Task.CLASSIFICATION, Task.REGRESSION, Task.RANKING, Task.SURVIVAL_ANALYSIS)

    def add_leaf(self, leaf: Message, depth: int) -> None:
        self._values.append(_output(leaf, "regressor").top_value)

    def engine(self, splits: Splits, starts: Array) -> Engine:
        engine = super().engine(splits, starts)
        if self._header.loss == _MULTINOMIAL:
            return Engine.SLOW if len(self._classes) == 2 else engine
        is_small = np.diff(starts).max(initial=0) <= _QUICK_SCORER_LEAVES
        is_plain = splits.kinds.isdisjoint(["oblique", "is_missing"])
        fits = is_small and is_plain and self._task is not Task.SURVIVAL_ANALYSIS
        return Engine.QUICK_SCORER if fits and engine is Engine.FAST else engine

    def head(self, starts: Array, is_fast: bool) -> Head:
        header, values = self._header, np.array(self._values)
        loss, initial = header.loss, np.array(header.initial_predictions, np.float32)
        width = len(self._classes) if loss == _MULTINOMIAL else 1
        classifies = loss in (_BINOMIAL, _MULTINOMIAL, _FOCAL)
        if not 0 < loss <= _LAST_LOSS or classifies != bool(self._classes):
            raise Damaged(f"{self.file} names loss {loss}, which does not fit its task")
        if not len(initial) == header.num_trees_per_iter == width or header.num_trees % width:
            raise Damaged(f"{self.file} does not give each of {width} outputs its share of trees")
        if loss == _MULTINOMIAL:
            places = (np.arange(header.num_trees) % width).repeat(np.diff(starts))
            if is_fast and header.output_logits:  # that engine leaves out the initial values
                return self._head(values, Link.IDENTITY, width, places)
            return self._head(values, Link.SOFTMAX, width, places, initial)
        gives_logits = header.output_logits if is_fast else not self._gives_probabilities
        if classifies and not gives_logits:
            return self._head(values, Link.SIGMOID, initial=initial)
        return self._head(values, Link.EXP if loss == _POISSON else Link.IDENTITY, initial=initial)


class RandomForest(Learner):
    """CART makes one of a single tree."""

    file, header_type = "random_forest_header.pb", "RandomForestHeader"
    tasks = (Task.CLASSIFICATION, Task.REGRESSION, Task.CATEGORICAL_UPLIFT, Task.NUMERICAL_UPLIFT)

    def add_leaf(self, leaf: Message, depth: int) -> None:
        if self._task is Task.REGRESSION:
            self._values.append(_output(leaf, "regressor").top_value)
        elif self._task is not Task.CLASSIFICATION:
            effects = _output(leaf, "uplift").treatment_effect
            if len(effects) != 1:
                raise Damaged(f"a leaf has {len(effects)} effects; TensorFlow's op gives one")
            self._values.append(effects[0])
        elif self._header.winner_take_all_inference:
            vote = _output(leaf, "classifier").top_value
            if not 0 <= vote <= len(self._classes):
                raise Damaged(f"a leaf votes for class {vote} of {len(self._classes)}")
            self._values.append(vote)
        else:
            distribution = _output(leaf, "classifier").distribution
            if len(distribution.counts) != len(self._classes) + 1:
                raise Damaged(f"a leaf does not count each of {len(self._classes)} classes")
            self._values.append(distribution.sum)
            self._values.extend(distribution.counts[1:])

    def engine(self, splits: Splits, starts: Array) -> Engine:
        votes = self._classes and self._header.winner_take_all_inference
        return Engine.SLOW if votes and 0 in self._values else super().engine(splits, starts)

    def head(self, starts: Array, is_fast: bool) -> Head:
        values, width, trees = np.array(self._values), len(self._classes), len(starts) - 1
        if not trees:
            raise Damaged("it has no trees")
        divisor, scale = (trees, 1.0) if is_fast else (1, 1 / trees)
        if not width:
            return self._head(values / divisor, Link.IDENTITY, scale=scale)
        if self._header.winner_take_all_inference:
            if is_fast and width == 2:
                return self._head((values == 2) / divisor, Link.CLAMP)
            places = np.maximum(values - 1, 0)
            return self._head((values > 0) / divisor, Link.CLAMP, width, places, scale=scale)
        counts = values.reshape(-1, 1 + width)
        shares = counts[:, 1:] / (counts[:, :1] * divisor)
        if is_fast and width == 2:
            return self._head(shares[:, 1], Link.CLAMP)
        return self._head(shares, Link.CLAMP, width, scale=scale)


class IsolationForest(Learner):
    file, header_type = "isolation_forest_header.pb", "IsolationForestHeader"
    tasks = (Task.ANOMALY_DETECTION,)

    def add_leaf(self, leaf: Message, depth: int) -> None:
        examples = _output(leaf, "anomaly_detection").num_examples_without_weight
        self._values.append(depth + _mean_depth(examples))

    def engine(self, splits: Splits, starts: Array) -> Engine:
        return Engine.FAST if splits.categories_agree else Engine.SLOW

    def head(self, starts: Array, is_fast: bool) -> Head:
        depths = np.array(self._values) / max(len(starts) - 1, 1)
        if usual := _mean_depth(self._header.num_examples_per_trees):
            return self._head(depths, Link.EXP2, scale=-1 / usual)
        return self._head(depths, Link.IDENTITY, scale=0.0)


def _mean_depth(examples: int) -> float:
    """Of a failed search in a random binary tree of so many."""
    if examples <= 2:
        return float(examples == 2)
    return 2 * (math.log(examples - 1) + np.euler_gamma - (examples - 1) / examples)


LEARNERS: dict[bytes, type[Learner]] = {
    b"GRADIENT_BOOSTED_TREES": BoostedTrees,
    b"RANDOM_FOREST": RandomForest,
    b"ISOLATION_FOREST": IsolationForest,
}
