"""TensorFlow Serving's conventions, and the ops of TensorFlow's that a model may start with."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef, TensorInfo

import engine
from engine import InvalidInput, LoadError, UnsupportedOps
from tests.support import tflite
from tests.support.serving import DIGITS
from tests.support.tflite import schema, spec

FLEX = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]}


def sum_and_difference():
    writer = tflite.Writer()
    operands = [writer.input("a:0", [None]), writer.input("b", [None])]
    writer.add("SUB", operands, [writer.output("call:1", [None])])
    writer.add("ADD", operands, [writer.output("call:0", [None])])
    return writer


def definition(inputs, outputs):
    inputs, outputs = ({k: TensorInfo(name=v) for k, v in n.items()} for n in (inputs, outputs))
    return SignatureDef(inputs=inputs, outputs=outputs)


def lists(answer):
    return {alias: array.tolist() for alias, array in answer.items()}


def test_a_made_up_signature_loses_an_output_that_the_files_own_keeps(tmp_path):
    writer = sum_and_difference()
    named = [
        schema.TensorMapT(name, index) for index, name in enumerate(["p", "q", "less", "more"])
    ]
    writer.model.signatureDefs = [schema.SignatureDefT(named[:2], named[2:], "serving_default", 0)]
    model = tflite.load(tmp_path, writer.finish())
    assert lists(model.predict({"a": [5.0], "b": [3.0]})) == {"call": [2]}
    own = model.predict({"p": [5.0], "q": [3.0]}, "tflite_serving_default")
    assert lists(own) == {"less": [2], "more": [8]}
    stored = SignatureDef.FromString(model.signature_defs["serving_default"])
    assert stored.method_name == "tensorflow/serving/predict"
    shape = tf.TensorShape([1]).as_proto()
    assert stored.inputs["a"] == TensorInfo(name="a:0", dtype=1, tensor_shape=shape)


def test_stored_signatures(tmp_path):
    content = tflite.with_signatures(
        sum_and_difference().finish(),
        both=definition({"u": "a:0", "v": "b:0"}, {"minus": "call:1", "plus": "call:0"}),
        half=definition({"u": "a:0"}, {"plus": "call:0"}),
    )
    model, request = tflite.load(tmp_path, content), {"u": [5.0], "v": [3.0]}
    assert sorted(model.signatures) == ["both", "half"]
    assert lists(model.predict(request, "both")) == {"minus": [2], "plus": [8]}
    assert lists(model.predict(request, "both", ["plus"])) == {"plus": [8]}
    assert lists(model.predict({"u": [5.0]}, "half")) == {"plus": [5]}, "it saw the last caller's"


def test_a_stored_signature_with_an_unknown_tensor(tmp_path):
    stored = definition({"u": "c:0"}, {})
    with pytest.raises(LoadError, match="'c:0'"):
        tflite.load(tmp_path, tflite.with_signatures(sum_and_difference().finish(), one=stored))


@pytest.mark.parametrize(("prefers", "alias"), [(False, "pixels"), (True, "x")])
def test_beside_a_savedmodel(tmp_path, prefers, alias):
    folder = tflite.store(shutil.copytree(DIGITS / "1", tmp_path / "1"), tflite.doubling().finish())
    model = engine.load(folder, engine.Options(prefer_tflite_model=prefers))
    assert list(model.signature().inputs) == [alias]


def test_declared_shapes_are_not_enforced(tmp_path):
    model = tflite.load(tmp_path, tflite.doubling().finish())
    for x in (3.0, [[1.0, 2.0]], []):
        np.testing.assert_array_equal(model.predict({"x": x})["y"], np.float32(x) * 2, strict=True)


def scored(records):
    features = {
        "pair": tf.io.FixedLenFeature([2], tf.float32),
        "count": tf.io.FixedLenFeature([], tf.int64, 3),
        "more": tf.io.VarLenFeature(tf.float32),
    }
    parsed = tf.io.parse_example(tf.reshape(records, [-1]), features)
    more = tf.reduce_sum(tf.sparse.to_dense(parsed["more"]), 1) + tf.cast(
        parsed["count"], "float32"
    )
    return parsed["pair"] * more[:, None]


def example(**features):
    message = tf.train.Example()
    for name, values in features.items():
        feature = message.features.feature[name]
        (feature.int64_list if name == "count" else feature.float_list).value[:] = values
    return message.SerializeToString()


@pytest.mark.parametrize("settings", [{"allow_custom_ops": True}, FLEX], ids=["custom", "Flex"])
def test_parsing_examples(tmp_path, settings):
    model = tflite.load(
        tmp_path, tflite.convert(scored, spec(None, 1, dtype=tf.string), **settings)
    )
    records = [[example(pair=[1, 2], more=[0.5, 4])], [example(pair=[3, 4], count=[-1])]]
    np.testing.assert_array_equal(tflite.call(model, records)[0], scored(records))
    assert model.signature().float_features == {"pair", "more"}
    with pytest.raises(InvalidInput, match="pair"):
        tflite.call(model, [[example(count=[1])]])


def test_flex_ops_at_the_start_are_served_and_later_ones_named(tmp_path):
    def hashed(x):
        return {"y": tf.gather([1.0, 2, 3], tf.strings.to_hash_bucket_fast(tf.strings.lower(x), 3))}

    signatures = {
        "early": (hashed, spec(None, dtype=tf.string)),
        "late": (lambda x: {"y": tf.linalg.det(tf.sin(x))}, spec(2, 2)),
    }
    model = tflite.load(tmp_path, tflite.convert_module(signatures, **FLEX))
    words = [b"A", b"b", b"Cc", b"d"]
    assert lists(model.predict({"x": words}, "early")) == lists({"y": hashed(words)["y"].numpy()})
    assert model.signature("early").unbatchable_reason is None
    with pytest.raises(
        UnsupportedOps, match=r"'late' needs .* FlexMatrixDeterminant. Serve the SavedModel"
    ):
        model.signature("late")


@pytest.mark.parametrize("op", ["Mystery", "FlexWriteFile", "FlexPyFunc"])
def test_an_op_that_is_not_served_is_named(tmp_path, op):
    writer = tflite.Writer()
    writer.add(op, [writer.input("x", (), "string")], [writer.output("y", (), "string")])
    with pytest.raises(UnsupportedOps, match=op):
        tflite.load(tmp_path, writer.finish())
