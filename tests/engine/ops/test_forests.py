"""Forests as YDF exports them, and damaged ones."""

import gzip
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import engine
from engine import EngineError, InvalidInput, LoadError, limits
from engine.backends.host.library import prepare
from engine.dtypes import STRING, VARIANT
from engine.ops.context import Context
from engine.ops.forests import inference
from engine.ops.forests.loading import load_forest
from native import host_ops
from tests.engine.ops.cases import forests as cases
from tests.support import forests, oracle
from tests.support.fuzzing import damaged_bytes
from tests.support.oracle import assert_same, rng_for, strings
from tests.support.serving import ROOT

NODES = "nodes-00000-of-00001"
IN_A_SERVER = """
import pathlib, pickle, sys, engine
from engine.compile.isolation import Nursery
folder = pathlib.Path(sys.argv[1])
(nursery := Nursery()).fork_now()
model = nursery.compile(folder, engine.Options()).open()
answer = model.predict(pickle.load(sys.stdin.buffer))
mapped = [array.nbytes for array in model.artifact.weights if not array.flags.writeable]
pickle.dump((answer, sum(mapped), "ydf" in sys.modules), sys.stdout.buffer)
"""


def table(rows):
    rng = rng_for(rows)
    sizes = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)).astype(np.float32)
    towns = strings([f"town {i}" if i else "" for i in rng.integers(50, size=rows)])
    return {"size": sizes, "town": towns, "member": rng.random(rows) < 0.5}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The folder, a request with unseen and missing values, and TensorFlow's answer."""
    import ydf

    data, folder = table(600), tmp_path_factory.mktemp("forest")
    label = (data["size"] > 0) + data["member"] * rng_for().integers(2, size=600)
    learner = ydf.RandomForestLearner("label", num_trees=20, num_threads=1, min_examples=2)
    learner.train({**data, "label": label}, verbose=0).to_tensorflow_saved_model(str(folder))
    request = table(40)
    request["town"][0] = b"unseen"
    signature = tf.saved_model.load(str(folder)).signatures["serving_default"]
    (answer,) = signature(**{name: tf.constant(x) for name, x in request.items()}).values()
    return folder, request, answer.numpy()


def test_an_export_runs_natively_in_batches(exported):
    folder, request, wanted = exported
    signature = engine.load(folder).signature()
    assert_same(*signature(request).values(), wanted)
    assert signature.unbatchable_reason is None
    assert "reference" not in {step.backend for step in signature.plan.steps}
    assert not signature.placement.cpu_fallbacks


def test_a_forest_arrives_from_the_compiling_process_mapped(exported):
    folder, request, wanted = exported
    command = [sys.executable, "-c", IN_A_SERVER, folder]
    done = subprocess.run(
        command, cwd=ROOT, input=pickle.dumps(request), stdout=subprocess.PIPE, check=True
    )
    answer, mapped_bytes, needs_ydf = pickle.loads(done.stdout)
    assert_same(*answer.values(), wanted)
    assert mapped_bytes > 4096
    assert not needs_ydf


@pytest.mark.slow
def test_the_tensorflow_runtime_finds_the_ops(exported):
    script = "import sys, engine; engine.load(sys.argv[1], engine.Options(runtime='tensorflow'))"
    subprocess.run([sys.executable, "-c", script, exported[0]], cwd=ROOT, check=True)


@pytest.mark.parametrize("sets", [1, 2])
def test_rows_of_sets_are_batched(sets):
    case = oracle.program(cases.from_texts, *cases.TEXTS[:sets], directory=Path(cases.FOLDER.name))
    oracle.check(case, oracle.VARIANTS[2:3])
    signature = oracle.engine_signature(oracle.trace(case), "cpu", lambda _: [None], case.directory)
    assert signature.unbatchable_reason is None


def load(directory, within=None):
    return load_forest(Context(within or directory), bytes(directory), b"", False, True)


def node(**fields):
    return forests.protos("model.decision_tree.decision_tree").Node(**fields).SerializeToString()


def split(attribute, **condition):
    return node(condition={"attribute": attribute, "condition": condition})


def bomb():
    """A gigabyte of empty records."""
    return b"BS\1\0\1\0\0\0" + gzip.compress(bytes(16 << 20)) * 64


def nodes(*records):
    return lambda: forests.nodes_file(records)


HIGHER = split(1, higher_condition={"threshold": 0})
DAMAGE = {
    "inflates to over": (NODES, bomb),
    "more than 10000 splits deep": (NODES, nodes(*[HIGHER] * 10_001)),
    "nodes end in tree 1 of 6": (NODES, nodes(HIGHER)),
    "is truncated": (NODES, lambda: nodes(HIGHER)()[:-1]),
    "does not start as": (NODES, lambda: b"BS\7\0\0\0\0\0"),
    "cannot be decompressed": (NODES, lambda: b"BS\1\0\1\0\0\0plain"),
    "column 99, which is not an input": (NODES, nodes(split(99, higher_condition={}))),
    "does not fit column 0": (NODES, nodes(split(0, higher_condition={}))),
    "outside its feature's vocabulary": (
        NODES,
        nodes(split(0, contains_condition={"elements": [30]})),
    ),
    "bitmap is shorter": (NODES, nodes(split(0, contains_bitmap_condition={}))),
    "bucket that its feature lacks": (
        NODES,
        nodes(split(5, discretized_higher_condition={"threshold": 6})),
    ),
    "do not pair up": (NODES, nodes(split(1, oblique_condition={"attributes": [1]}))),
    "no regressor output": (NODES, nodes(node(classifier={}))),
    "header.pb is corrupt": ("header.pb", lambda: b"\xff"),
    "data_spec.pb lacks": ("data_spec.pb", bytes),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named_in_little_memory(tmp_path, cause):
    forests.boosted(2).write(tmp_path)
    name, content = DAMAGE[cause]
    (tmp_path / name).write_bytes(content())
    tracemalloc.start()
    try:
        with pytest.raises(LoadError, match=cause):
            load(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 128 << 20
    finally:
        tracemalloc.stop()


def test_files_outside_the_model_are_not_read(tmp_path):
    forests.boosted(2).write(tmp_path / "outside")
    forests.boosted(2).write(model := tmp_path / "model")
    with pytest.raises(InvalidInput, match="outside the model"):
        load(tmp_path / "outside", model)
    (model / NODES).unlink()
    (model / NODES).symlink_to(tmp_path / "outside" / NODES)
    with pytest.raises(InvalidInput, match="outside the model"):
        load(model)


def test_sets_may_not_reach_past_their_items(tmp_path):
    """TensorFlow reads on."""
    (source := forests.boosted(2)).write(tmp_path)
    inputs = source.inputs(4)
    inputs[3] = inputs[3][:-1]
    with pytest.raises(InvalidInput, match="row splits"):
        inference.read_features(load(tmp_path).trees, *inputs)


def natively(forest, inputs):
    dtypes, made = [*(x.dtype for x in inputs), VARIANT], [np.dtype(np.float32), STRING]
    kernel = prepare("ForestPredictions", forest.settings(), dtypes, made)
    program = host_ops.link(dtypes, 9, (), [(kernel, None, range(7), [7, 8], made, ())], [7])
    return host_ops.run(program, limits.max_tensor_bytes, [*inputs, None])[0][0]


SMALL = {"conditions": ("missing", "oblique"), "leaves": (4, 9), "trees": 3}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "source",
    [
        pytest.param(forests.boosted(3, forests.CLASSIFICATION, 3, **SMALL), id="boosted"),
        pytest.param(forests.bagged(forests.CLASSIFICATION, 3, **SMALL), id="votes"),
        pytest.param(forests.bagged(forests.CLASSIFICATION, 2, False, **SMALL), id="shares"),
    ],
)
def test_a_fuzzed_forest_is_refused_or_runs_alike_on_both_kernels(tmp_path, source):
    source.write(tmp_path)
    rng, answered = rng_for(source), 0
    files = {file: file.read_bytes() for file in sorted(tmp_path.iterdir()) if file.name != "done"}
    requests = [source.inputs(rows) for rows in (2, 20)]
    for turn in range(160):
        file, content = list(files.items())[turn % len(files)]
        changed = bytearray(content)
        changed[rng.integers(len(content))] ^= 1 << rng.integers(8)
        file.write_bytes(changed if rng.random() < 0.7 else damaged_bytes(content, rng))
        try:
            forest, inputs = load(tmp_path), requests[rng.integers(2)]
            wanted = inference.predictions(forest, inference.read_features(forest.trees, *inputs))
        except EngineError:
            continue
        finally:
            file.write_bytes(content)
        assert_same(natively(forest, inputs), wanted)
        answered += 1
    assert 16 < answered < 144
