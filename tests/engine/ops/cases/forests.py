import itertools
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.support import forests as f
from tests.support.forests import Forest, bagged, boosted, loaded, named, ops
from tests.support.oracle import program, strings

FOLDER = tempfile.TemporaryDirectory()
_ROOT, _NUMBERS = Path(FOLDER.name), itertools.count()
_HANDLE = ["SimpleMLCreateModelResource", "SimpleMLLoadModelFromPathWithHandle"]
_PREDICT, _LEAVES = "SimpleMLInferenceOpWithHandle", "SimpleMLInferenceLeafIndexOpWithHandle"
_EVERY = ("missing", "oblique")


def forest_case(id, forest, rows=50, inputs=None, leaves=False, width=None, load=None, **expected):
    directory = _ROOT / str(next(_NUMBERS))
    attrs = load or ({"output_types": ["LEAVES"]} if leaves else {})

    def build(*tensors):
        if not directory.exists():
            forest.write(directory, "p_")
        given = {**named(tensors), "model_handle": loaded(directory, "p_", **attrs)}
        if leaves:
            return getattr(ops(), _LEAVES)(**given)
        return getattr(ops(), _PREDICT)(**given, dense_output_dim=width or forest.width)

    used = [_LEAVES if leaves else _PREDICT, *_HANDLE]
    inputs = inputs or forest.inputs(rows)
    return program(build, *inputs, ops=used, id=id, directory=_ROOT, tolerance=2e-6, **expected)


def changed(id, position, change):
    inputs = boosted(2).inputs(4)
    inputs[position] = change(inputs[position])
    return forest_case(id, boosted(2), inputs=inputs, fails=True)


def by_name(*tensors):
    boosted(2).write(directory := _ROOT / "by name")
    load = ops().SimpleMLLoadModelFromPath(path=str(directory), model_identifier="name")
    tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, load)
    return ops().SimpleMLInferenceOp(**named(tensors), model_identifier="name", dense_output_dim=1)


def from_texts(*texts):
    """As TensorFlow Decision Forests passes sets, so that rows must be shown to stay apart."""
    forest = boosted(2, features=(2, 7)[: len(texts)])
    forest.write(directory := _ROOT / f"{len(texts)} texts")
    sets = [tf.strings.to_number(tf.strings.split(text), tf.int32) for text in texts]
    sets = tf.stack(sets, axis=1)
    parts = [sets.flat_values, sets.values.row_splits, sets.row_splits]
    given = named([*map(tf.constant, forest.inputs(1)[:3]), *parts])
    return getattr(ops(), _PREDICT)(**given, model_handle=loaded(directory), dense_output_dim=1)[0]


TEXTS = [strings(["1 5 9", "", "-1", "3 11 40"]), strings(["60", "2 4 8 16", "7 7", ""])]


def multitask(*tensors):
    forest, directory = bagged(f.CLASSIFICATION, 3), _ROOT / "multitask"
    forest.write(directory, "_0")
    boosted(2).write(directory, "_1")
    (model := forest.model()).name = "MULTITASKER"
    tasks = f.protos("model.multitasker.multitasker").Header(num_models=2)
    for name, message in {
        "header": model,
        "data_spec": forest.data_spec(),
        "multitasker": tasks,
    }.items():
        (directory / f"{name}.pb").write_bytes(message.SerializeToString())
    handle = loaded(directory)
    return getattr(ops(), _PREDICT)(**named(tensors), model_handle=handle, dense_output_dim=3)


def _in_both_engines():
    """A forest whose categories do not impute runs on TensorFlow's slow one."""
    for engine, imputes in [("fast", ("numbers", "categories")), ("slow", ())]:
        classify = {"task": f.CLASSIFICATION, "imputes": imputes}
        logits = {**classify, "logits": True, "probabilities": False}
        forests = {
            "binomial": boosted(1, classes=2, **classify),
            "multinomial": boosted(3, classes=3, **classify),
            "multinomial logits": boosted(3, classes=3, **logits),
            "Poisson": boosted(7, imputes=imputes),
            "two classes, votes": bagged(classes=2, **classify),
            "two classes, shares": bagged(classes=2, votes=False, **classify),
            "four classes, votes": bagged(classes=4, integer_classes=True, **classify),
            "four classes, shares": bagged(classes=4, votes=False, **classify),
            "mean": bagged(imputes=imputes),
            "uplift": bagged(f.UPLIFT, imputes=imputes),
            "oblique": boosted(2, conditions=_EVERY, imputes=imputes),
            "oblique, stand-ins": bagged(conditions=_EVERY, stand_ins=True, imputes=imputes),
        }
        yield from (forest_case(f"{name}, {engine}", each) for name, each in forests.items())


_ISOLATION = {
    "kind": "isolation_forest",
    "task": f.ANOMALY,
    "header": (("num_examples_per_trees", 256),),
}
_NUMBERS_ONLY = boosted(2, features=(6, 1))

CASES = [
    *_in_both_engines(),
    # TensorFlow's slow engine writes this one's answers past the end of its output.
    forest_case("binomial logits", boosted(1, f.CLASSIFICATION, 2, True, probabilities=False)),
    forest_case("focal", boosted(6, f.CLASSIFICATION, 2, leaves=(5, 32, 64))),
    forest_case("multinomial of two", boosted(3, f.CLASSIFICATION, 2)),
    forest_case("absolute error", boosted(8, leaves=(64, 3), imputes=("categories",))),
    forest_case("past 64 leaves", boosted(8, leaves=(65, 3), imputes=("categories",))),
    forest_case("ranking", boosted(9, f.RANKING, conditions=("missing",), imputes=("categories",))),
    forest_case("survival", boosted(10, f.SURVIVAL)),
    forest_case("numerical uplift", bagged(f.NUMERICAL_UPLIFT)),
    forest_case("isolation", Forest(**_ISOLATION, conditions=_EVERY)),
    forest_case(
        "isolation, local", Forest(**_ISOLATION, conditions=_EVERY, imputes=("categories",))
    ),
    forest_case("oblique, local", boosted(2, conditions=_EVERY, imputes=("categories",))),
    forest_case("one tree", bagged(f.CLASSIFICATION, 3, votes=False, trees=1, leaves=(40,))),
    forest_case("no trees", boosted(2, trees=0)),
    forest_case("shards", boosted(2, shards=3)),
    forest_case("compressed", boosted(2, shards=2, compressed=True)),
    forest_case("many trees, one row", boosted(2, trees=300, leaves=(1, 3, 4)), rows=1),
    *(forest_case(f"{rows} rows", boosted(2, conditions=_EVERY), rows) for rows in (0, 7, 270)),
    forest_case("numbers only", _NUMBERS_ONLY),
    forest_case("sets only", boosted(2, features=(2, 7))),
    forest_case("boosted", boosted(2, conditions=_EVERY), leaves=True),
    forest_case("random", bagged(f.CLASSIFICATION, 3, imputes=()), rows=5, leaves=True),
    program(
        by_name,
        *boosted(2).inputs(3),
        ops=["SimpleMLInferenceOp", "SimpleMLLoadModelFromPath"],
        directory=_ROOT,
    ),
    program(multitask, *bagged().inputs(20), ops=[_PREDICT], id="multitask", directory=_ROOT),
    forest_case("another width", boosted(2), width=2, fails=True),
    forest_case(
        "slow forbidden", bagged(imputes=()), load={"allow_slow_inference": False}, fails=True
    ),
    changed("too few numbers", 0, lambda x: x[:, 1:]),
    changed("too few rows", 2, lambda x: x[1:]),
    changed("too few sets", 4, lambda x: x[:-1]),
    changed("uneven sets", 5, lambda x: x + np.int64([0, 1, 0, 0, 0])),
]
