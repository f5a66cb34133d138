"""Exports that are unusual or damaged, beside what TensorFlow's own loaders make of them."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import engine
from engine.compile.sample_inputs import find_recipe
from engine.compile.warmup import warm_up
from tests.support.oracle import (
    assert_same,
    engine_signature,
    floats,
    program,
    replace_kernel,
    trace,
)
from tests.support.tensorflow_loader import load_status

tf1 = tf.compat.v1
GRAPH, ASSET = "saved_model.pb", "assets/words.txt"
INDEX, DATA = "variables/variables.index", "variables/variables.data-00000-of-00001"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("whole"), tf.Module()
    (folder / "words.txt").write_text("a\nb\n")
    lines = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table, module.weights = tf.lookup.StaticHashTable(lines, -1), tf.Variable(floats(100))
    run = tf.function(lambda x: tf.gather(module.weights, module.table.lookup(x)))
    tf.saved_model.save(module, str(folder / "1"), run.get_concrete_function(tf.constant("")))
    return folder / "1"


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (GRAPH, None),
        (GRAPH, lambda data: data[: len(data) // 2]),
        (GRAPH, lambda data: b""),
        (GRAPH, lambda data: b"\x0f" + data),
        (GRAPH, lambda data: data.replace(b"HashTableV2", b"HashTableV9")),
        (GRAPH, lambda data: data.replace(b"\x05serve", b"\x05other")),
        (DATA, None),
        (DATA, lambda data: data[:100]),
        (DATA, lambda data: data[:20] + b"?" + data[21:]),
        (INDEX, lambda data: data[:100]),
        (ASSET, None),
        (ASSET, lambda data: b"a\n\nb\n"),
        (ASSET, lambda data: b"a\na\n"),
    ],
)
def test_a_failed_load_has_tensorflows_code(whole, tmp_path, name, damage):
    file = shutil.copytree(whole, tmp_path / "1") / name
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(engine.LoadError) as caught:
        engine.load(tmp_path / "1")
    assert caught.value.code == load_status(tmp_path / "1")[0]


def test_keras_3_saved_by_tensorflow(tmp_path):
    layers = keras.layers
    stack = [layers.Conv1D(4, 2), layers.BatchNormalization(), layers.Dense(2)]
    model = keras.Sequential([keras.Input((5, 3)), *stack])
    model.set_weights(
        [floats(*w.shape, low=0.1, high=1, seed=i) for i, w in enumerate(model.weights)]
    )
    run = tf.function(lambda x: {"y": model(x)}, [tf.TensorSpec([None, 5, 3], name="x")])
    tf.saved_model.save(model, str(tmp_path), run)
    x = floats(2, 5, 3)
    assert_same(engine.load(tmp_path).predict({"x": x})["y"], model(x).numpy())


def session_answers(directory, calls):
    with tf1.Session(graph=tf.Graph()) as session:
        stored = tf1.saved_model.load(session, ["serve"], str(directory)).signature_def
        ends = [(stored[n].outputs["y"].name, stored[n].inputs["x"].name, x) for n, x in calls]
        return [session.run(y, {name: x}).tolist() for y, name, x in ends]


def test_seeded_draws_start_with_the_first_caller_and_each_call_site_has_its_own(tmp_path):
    @tf.function
    def noise(x):
        return tf.raw_ops.RandomUniform(shape=tf.shape(x), dtype=x.dtype, seed=7, seed2=11)

    run = tf.function(lambda x: {"y": tf.stack([noise(x), noise(x + 1)])}, [tf.TensorSpec([None])])
    tf.saved_model.save(tf.Module(), str(tmp_path), {"serving_default": run, "again": run})
    calls = [(name, floats(3)) for name in ("serving_default", "serving_default", "again")]
    warm_up(model := engine.load(tmp_path))
    find_recipe(model.signature())
    ours = [model.predict({"x": x}, name)["y"].tolist() for name, x in calls]
    assert ours == session_answers(tmp_path, calls)


@pytest.mark.parametrize("create", ["MutableDenseHashTableV2", "MutableHashTableV2"])
def test_tables_that_differ_only_in_name_stay_two(tmp_path, create):
    is_dense = "Dense" in create
    keys = {"empty_key": np.int64(-1), "deleted_key": np.int64(-2)} if is_dense else {}
    with tf.Graph().as_default(), tf1.Session() as session:
        x, inserts, signatures = tf1.placeholder(tf.int64, [None]), [], {}
        for value, name in enumerate(["first", "second"], 1):
            settings = {"value_dtype": tf.int64, "use_node_name_sharing": True, "name": name}
            table = getattr(tf.raw_ops, create)(**settings, **(keys or {"key_dtype": tf.int64}))
            content = {"keys": np.int64([1]), "values": np.int64([value])}
            inserts.append(tf.raw_ops.LookupTableInsertV2(table_handle=table, **content))
            y = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=np.int64(0))
            signatures[name] = tf1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder = tf1.saved_model.Builder(str(tmp_path))
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, main_op=tf.group(inserts)
        )
        builder.save()
    calls, model = [(name, np.int64([1, 2])) for name in signatures], engine.load(tmp_path)
    ours = [model.predict({"x": x}, name)["y"].tolist() for name, x in calls]
    assert ours == session_answers(tmp_path, calls)


def test_a_kernels_bug_is_the_servers_fault(monkeypatch, caplog):
    replace_kernel(monkeypatch, "Exp", lambda x: x + None)
    signature = engine_signature(trace(program(tf.exp, floats(2))), "reference", lambda _: None)
    with pytest.raises(engine.EngineError) as caught:
        signature({"in000": floats(2)})
    assert caught.value.code == "INTERNAL" and "TypeError" in caplog.text
