"""Writes random forests in YDF's format, with YDF's own messages. Training would reach less."""

import gzip
import itertools
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import tensorflow as tf

from tests.support.oracle import rng_for

CLASSIFICATION, REGRESSION, RANKING, UPLIFT, NUMERICAL_UPLIFT, ANOMALY, SURVIVAL = range(1, 8)
NUMERICAL, CATEGORICAL, SET, BOOLEAN, DISCRETISED = 1, 4, 5, 7, 9
# The type and the number of categories of each feature. The label and the group follow.
FEATURES = [
    (CATEGORICAL, 30),
    (NUMERICAL, 0),
    (SET, 12),
    (BOOLEAN, 0),
    (CATEGORICAL, 31),
    (DISCRETISED, 0),
    (NUMERICAL, 0),
    (SET, 70),
    (CATEGORICAL, 4),
    (CATEGORICAL, 256),
    (CATEGORICAL, 1100),
]
BOUNDARIES = [-1.0, -0.25, 0.0, 0.5, 1.25]
MEAN, USUAL = 0.3, 2
NAMES = {
    "gradient_boosted_trees": "GRADIENT_BOOSTED_TREES",
    "random_forest": "RANDOM_FOREST",
    "isolation_forest": "ISOLATION_FOREST",
}


def ops():
    return import_module("ydf_tf.op")


def protos(path):
    return import_module(f"yggdrasil_decision_forests.{path}_pb2")


@dataclass(frozen=True)
class Forest:
    kind: str = "gradient_boosted_trees"
    task: int = REGRESSION
    classes: int = 0
    header: tuple = ()  # its other fields, as pairs
    trees: int = 6
    leaves: tuple = (1, 2, 9, 33, 64, 90)  # of the trees in turn
    features: tuple = tuple(range(len(FEATURES)))
    conditions: tuple = ("plain",)  # may also have "missing" and "oblique"
    imputes: tuple = ("numbers", "categories")  # for the others, `na_value` is random
    stand_ins: bool = False  # oblique splits have `na_replacements`
    probabilities: bool = True
    integer_classes: bool = False
    shards: int = 1
    compressed: bool = False

    @property
    def width(self):
        return 1 if self.classes == 2 and not self.probabilities else self.classes or 1

    def write(self, directory, prefix=""):
        directory.mkdir(exist_ok=True)
        rng = rng_for(self)
        sizes = itertools.islice(itertools.cycle(self.leaves), self.trees)
        records = [node.SerializeToString() for size in sizes for node in self._tree(size, rng)]
        files = {"header.pb": self.model(), "data_spec.pb": self.data_spec()}
        files[f"{self.kind}_header.pb"] = protos(f"model.{self.kind}.{self.kind}").Header(
            num_node_shards=self.shards,
            num_trees=self.trees,
            node_format="BLOB_SEQUENCE" + "_GZIP" * self.compressed,
            **dict(self.header),
        )
        files = {
            name: message.SerializeToString(deterministic=True) for name, message in files.items()
        }
        for shard, part in enumerate(np.array_split(np.array(records, object), self.shards)):
            files[f"nodes-{shard:05}-of-{self.shards:05}"] = nodes_file(part, self.compressed)
        for name, content in {**files, "done": b""}.items():
            (directory / f"{prefix}{name}").write_bytes(content)

    def model(self):
        return protos("model.abstract_model").AbstractModel(
            name=NAMES[self.kind],
            task=self.task,
            label_col_idx=-1 if self.task == ANOMALY else len(FEATURES),
            input_features=self.features,
            classification_outputs_probabilities=self.probabilities,
            ranking_group_col_idx=len(FEATURES) + 1 if self.task == RANKING else -1,
            uplift_treatment_col_idx=len(FEATURES) + 1 if self.task in (4, 5) else -1,
            label_event_observed_col_idx=len(FEATURES) + 2 if self.task == SURVIVAL else -1,
        )

    def data_spec(self):
        count = self.classes + 1 if self.classes else 3 * (self.task == UPLIFT)
        others = [(CATEGORICAL if count else NUMERICAL, count), (CATEGORICAL, 3), (BOOLEAN, 0)]
        spec = protos("dataset.data_spec").DataSpecification()
        for index, (kind, count) in enumerate(FEATURES + others):
            column = spec.columns.add(type=kind, name=f"column{index}")
            if count:
                column.categorical.number_of_unique_values = count
                column.categorical.most_frequent_value = USUAL
                column.categorical.is_already_integerized = True
            elif kind == BOOLEAN:
                column.boolean.count_true, column.boolean.count_false = 5, 3
            else:
                column.numerical.mean = MEAN
            if kind == DISCRETISED:
                column.discretized_numerical.boundaries.extend(BOUNDARIES)
        if self.classes and not self.integer_classes:
            label = spec.columns[len(FEATURES)].categorical
            label.is_already_integerized = False
            for index in range(self.classes + 1):
                label.items[f"class {9 - index}" if index else "<OOD>"].index = index
        return spec

    def _tree(self, leaves, rng):
        node = protos("model.decision_tree.decision_tree").Node()
        if leaves == 1:
            self._fill_leaf(node, rng)
            return [node]
        self._fill_split(node.condition, rng)
        negative = int(rng.integers(1, leaves))
        return [node, *self._tree(negative, rng), *self._tree(leaves - negative, rng)]

    def _fill_leaf(self, node, rng):
        if self.task == ANOMALY:
            node.anomaly_detection.num_examples_without_weight = rng.integers(1, 9)
        elif self.task in (UPLIFT, NUMERICAL_UPLIFT):
            node.uplift.treatment_effect.append(rng.normal())
            node.uplift.sum_weights_per_treatment.extend([1, 1])
            node.uplift.sum_weights_per_treatment_and_outcome.extend([1, 1])
        elif self.classes and self.kind == "random_forest":
            counts = [0, *rng.integers(1, 20, self.classes)]
            node.classifier.top_value = np.argmax(counts)
            node.classifier.distribution.counts.extend(counts)
            node.classifier.distribution.sum = sum(counts)
        else:
            node.regressor.top_value = rng.normal()

    def _fill_split(self, split, rng):
        split.attribute = rng.choice(self.features)
        (kind, count), condition = FEATURES[split.attribute], split.condition
        way = rng.choice(["plain", *self.conditions])
        split.na_value = bool(rng.integers(2))
        usual = None
        if way == "missing" and kind != SET:  # TensorFlow's test reads past an empty set
            condition.na_condition.SetInParent()
        elif way == "oblique" and kind == NUMERICAL:
            oblique = condition.oblique_condition
            oblique.attributes.extend([split.attribute, *rng.choice([1, 6], rng.integers(3))])
            oblique.weights.extend(rng.integers(-4, 5, len(oblique.attributes)) / 2)
            oblique.na_replacements.extend(rng.normal(size=len(oblique.weights) * self.stand_ins))
            oblique.threshold = rng.normal()
        elif kind == NUMERICAL:
            condition.higher_condition.threshold = threshold = rng.integers(-6, 7) / 4
            usual = threshold <= MEAN
        elif kind == DISCRETISED:
            bucket = rng.integers(len(BOUNDARIES))
            condition.discretized_higher_condition.threshold = bucket + 1
            usual = BOUNDARIES[bucket] <= MEAN
        elif kind == BOOLEAN:
            condition.true_value_condition.SetInParent()
            usual = True
        else:
            members = rng.random(count) < (0.2 if kind == SET else 0.5)
            if rng.integers(2):
                condition.contains_condition.SetInParent()
                condition.contains_condition.elements.extend(members.nonzero()[0])
            else:
                bitmap = np.packbits(members, bitorder="little").tobytes()
                condition.contains_bitmap_condition.elements_bitmap = bitmap
            usual = None if kind == SET else members[USUAL]
        group = "numbers" if kind in (NUMERICAL, DISCRETISED) else "categories"
        if usual is not None and group in self.imputes:
            split.na_value = bool(usual)

    def inputs(self, rows):
        """With values that are missing, unseen, infinite, and right on a threshold."""
        rng = rng_for(rows)

        def counts(*kinds):
            return [FEATURES[i][1] for i in self.features if FEATURES[i][0] in kinds]

        def matrix(kinds, draw, dtype):
            columns = [draw(count) for count in counts(*kinds)]
            return np.stack(columns, 1).astype(dtype) if columns else np.zeros((0, 0), dtype)

        def categories(count, size):
            odd = rng.choice([-1, -1, -2, count, 2**31 - 1], size)
            return np.where(rng.random(size) < 0.2, odd, rng.integers(count, size=size))

        numbers = [*np.arange(-6, 7) / 4, 0.1, -0.0, np.nan, np.nan, np.nan, np.inf, -np.inf]
        sets = [categories(n, rng.integers(5)) for _ in range(rows) for n in counts(SET)]
        # Past the first place, -1 makes TensorFlow's slow engine read outside a bitmap.
        sets = [np.r_[items[:1], np.where(items[1:] == -1, 1, items[1:])] for items in sets]
        return [
            matrix([NUMERICAL, DISCRETISED], lambda _: rng.choice(numbers, rows), np.float32),
            matrix([BOOLEAN], lambda _: rng.choice([0, 1, 0.25, -1, np.nan], rows), np.float32),
            matrix([CATEGORICAL], lambda count: categories(count, rows), np.int32),
            np.concatenate([[], *sets]).astype(np.int32),
            np.cumsum([0, *map(len, sets)]),
            np.arange(rows + 1 if counts(SET) else 1) * len(counts(SET)),
        ]


def nodes_file(records, compressed=False):
    body = b"".join(len(record).to_bytes(4, "little") + record for record in records)
    return (
        b"BS\1\0"
        + bytes([compressed, 0, 0, 0])
        + (gzip.compress(body, mtime=0) if compressed else body)
    )


def boosted(loss, task=REGRESSION, classes=0, logits=False, **others):
    width = classes if loss == 3 else 1
    header = {
        "loss": loss,
        "num_trees_per_iter": width,
        "initial_predictions": tuple(0.5 - 0.25 * i for i in range(width)),
        "output_logits": logits,
    }
    return Forest(task=task, classes=classes, header=tuple(header.items()), **others)


def bagged(task=REGRESSION, classes=0, votes=True, **others):
    header = (("winner_take_all_inference", votes),)
    return Forest("random_forest", task, classes, header, **others)


def loaded(directory, prefix="", **attrs):
    """A handle, in a graph whose table initialiser loads the forest."""
    handle = ops().SimpleMLCreateModelResource(shared_name="forest")
    load = ops().SimpleMLLoadModelFromPathWithHandle(
        model_handle=handle, path=str(directory), file_prefix=prefix, **attrs
    )
    tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, load)
    return handle


def named(inputs):
    sets = ["values", "row_splits_dim_1", "row_splits_dim_2"]
    names = [f"{kind}_features" for kind in ("numerical", "boolean", "categorical_int")]
    names += [f"categorical_set_int_features_{part}" for part in sets]
    return dict(zip(names, inputs, strict=True))
