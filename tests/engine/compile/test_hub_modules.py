"""A TF1 Hub module: graphs without the tag "serve", a saver or a main op, and `tfhub_module.pb`."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

import engine
from engine import LoadError
from tests.support.oracle import assert_same, floats, strings

tf1 = tf.compat.v1
describe = tf1.saved_model.build_tensor_info
WORDS = strings(["b", "unseen", "a"])


def add_graph(saved_model, directory, tags):
    path = tf.constant("SAVEDMODEL-ASSET")  # as Hub leaves it
    initialiser = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)
    words = tf1.placeholder(tf.string, [None])
    ids = tf.lookup.StaticHashTable(initialiser, 2).lookup(words)
    parts = {"partitioner": tf1.fixed_size_partitioner(2), "use_resource": False}
    embedding = tf1.get_variable(
        "embedding", [3, 2], initializer=tf1.random_normal_initializer(seed=1), **parts
    )
    bias = tf1.get_variable("head/bias", initializer=floats(2), use_resource=True)
    outputs = {
        "default": tf.nn.embedding_lookup(embedding, ids) + bias + len(tags),
        "file": tf.io.read_file(path),
    }
    exported = tf1.train.export_meta_graph()
    exported.meta_info_def.tags.extend(tags)
    for name, tensor in outputs.items():
        exported.signature_def[name].outputs["default"].CopyFrom(describe(tensor))
    exported.signature_def["default"].inputs["default"].CopyFrom(describe(words))
    asset = meta_graph_pb2.AssetFileDef(filename="words", tensor_info={"name": path.name})
    exported.collection_def["saved_model_assets"].any_list.value.add().Pack(asset)
    saved_model.meta_graphs.append(exported)
    with tf1.Session() as session:
        session.run(tf1.global_variables_initializer())
        session.run(bias.assign([5, 7]))  # so that its initialiser is not its value
        prefix = str(directory / "variables/variables")
        tf1.train.Saver().save(session, prefix, write_meta_graph=False, write_state=False)


@pytest.fixture
def module(tmp_path):
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets/words").write_text("a\nb\n")
    (tmp_path / "tfhub_module.pb").write_bytes(b"\x08\x03")
    saved_model = saved_model_pb2.SavedModel()
    for tags in ["train"], []:
        with tf.Graph().as_default():
            add_graph(saved_model, tmp_path, tags)
    (tmp_path / "saved_model.pb").write_bytes(saved_model.SerializeToString())
    return tmp_path


@pytest.mark.parametrize(
    ("options", "tags"),
    [({}, []), ({"tags": ("train",)}, ["train"]), ({"runtime": "tensorflow"}, [])],
)
def test_a_module_answers_as_when_tensorflow_loads_it(module, options, tags):
    wanted = tf.saved_model.load(str(module), tags).signatures["default"](tf.constant(WORDS))
    model = engine.load(module, engine.Options(**options))
    for name in "default", "serving_default":
        assert_same(
            model.predict({"default": WORDS}, name)["default"], np.asarray(wanted["default"])
        )
    assert model.predict({}, "file")["default"] == b"a\nb\n"


def test_a_module_without_its_checkpoint_is_refused(module):
    (module / "variables/variables.index").unlink()
    with pytest.raises(LoadError, match=r"variables\.index is missing"):
        engine.load(module)


def test_other_tags_are_not_replaced(module):
    with pytest.raises(LoadError, match="no graph tagged"):
        engine.load(module, engine.Options(tags=("serve", "gpu")))
