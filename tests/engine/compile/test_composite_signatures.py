"""Sparse and ragged tensors in the signatures of real exports."""

import numpy as np
import pytest
import tensorflow as tf

import engine
from tests.support.oracle import assert_same, strings

tf1 = tf.compat.v1
SPARSE = {
    "indices": np.int64([[0, 1], [2, 0], [2, 3]]),
    "values": np.float32([1, 2, 3]),
    "dense_shape": np.int64([3, 4]),
}
RAGGED = {
    "values": np.float32([1, 2, 3, 4]),
    "row_splits_0": np.int64([0, 2, 2, 3]),
    "row_splits_1": np.int64([0, 1, 1, 4]),
}


def keyed(alias, components):
    return {f"{alias}/{name}": array for name, array in components.items()}


def components(alias, tensor):
    if isinstance(tensor, tf.SparseTensor):
        return keyed(alias, {name: getattr(tensor, name) for name in SPARSE})
    if isinstance(tensor, tf.RaggedTensor):
        splits = {f"row_splits_{i}": s for i, s in enumerate(tensor.nested_row_splits)}
        return keyed(alias, {"values": tensor.flat_values, **splits})
    return {alias: tensor}


def assert_outputs(got, tensors):
    wanted = {k: v for alias, t in tensors.items() for k, v in components(alias, t).items()}
    assert got.keys() == wanted.keys()
    for key, tensor in wanted.items():
        assert_same(got[key], tensor.numpy(), where=key)


def eager_inputs():
    values, *splits = RAGGED.values()
    return tf.SparseTensor(**SPARSE), tf.RaggedTensor.from_nested_row_splits(values, splits)


def transform(sparse, ragged):
    return {
        "sparse": tf.sparse.concat(0, [sparse, sparse * 2.0]),
        "ragged": tf.gather(ragged, [2, 0]) + 1,
        "dense": tf.sparse.to_dense(sparse),
    }


def save_function(directory, function, *specs):
    module = tf.Module()
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(directory), module.serve)
    return engine.load(directory)


@pytest.fixture(scope="module")
def tf1_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tf1") / "1"
    with tf.Graph().as_default(), tf1.Session() as session:
        sparse = tf1.sparse_placeholder(tf.float32, [None, 4])
        ragged = tf1.ragged.placeholder(tf.float32, ragged_rank=2, value_shape=[])
        inputs = {"s": sparse, "r": ragged}
        tf1.saved_model.simple_save(session, str(directory), inputs, transform(sparse, ragged))
    return engine.load(directory)


def test_tf1_composites_are_fed_and_fetched_by_component(tf1_model):
    got = tf1_model.predict(keyed("s", SPARSE) | keyed("r", RAGGED))
    assert_outputs(got, transform(*eager_inputs()))


def test_components_have_their_own_dtypes_and_shapes(tf1_model):
    specs = {key: (s.dtype.name, s.shape) for key, s in tf1_model.signature().inputs.items()}
    assert specs == {
        "r/values": ("float32", (None,)),
        "r/row_splits_0": ("int64", (None,)),
        "r/row_splits_1": ("int64", (None,)),
        "s/indices": ("int64", (None, 2)),
        "s/values": ("float32", (None,)),
        "s/dense_shape": ("int64", (2,)),
    }


def test_components_are_not_batched(tf1_model):
    assert tf1_model.signature().unbatchable_reason


def test_a_missing_component_is_named(tf1_model):
    inputs = keyed("s", SPARSE) | keyed("r", RAGGED)
    del inputs["s/dense_shape"]
    with pytest.raises(engine.InvalidInput, match=r"missing \['s/dense_shape'\]"):
        tf1_model.predict(inputs)


def test_tf2_composite_inputs_keep_the_names_that_the_exporter_gave(tmp_path):
    specs = tf.SparseTensorSpec([None, 4]), tf.RaggedTensorSpec([None, None, None], tf.float32)
    model = save_function(tmp_path, transform, *specs)
    names = ["sparse", "sparse_1", "sparse_2", "ragged", "ragged_1", "ragged_2"]
    got = model.predict(dict(zip(names, [*SPARSE.values(), *RAGGED.values()], strict=True)))
    assert_outputs(got, transform(*eager_inputs()))


def test_tf2_composite_outputs_from_dense_text(tmp_path):
    def tokenise(text):
        words = tf.strings.split(text)
        return {"words": words, "letters": tf.strings.bytes_split(words), "grid": words.to_sparse()}

    model = save_function(tmp_path, tokenise, tf.TensorSpec([None], tf.string))
    text = strings(["a bc", "", "def"])
    assert_outputs(model.predict({"text": text}), tokenise(tf.constant(text)))
    assert model.signature().unbatchable_reason


def test_other_composites_have_numbered_components(tmp_path):
    def slices(x):
        return {"rows": tf.IndexedSlices(x * 2, tf.range(tf.size(x)))}

    got = save_function(tmp_path, slices, tf.TensorSpec([None])).predict({"x": [1, 2]})
    assert {key: array.tolist() for key, array in got.items()} == {
        "rows/0": [2, 4],
        "rows/1": [0, 1],
    }
