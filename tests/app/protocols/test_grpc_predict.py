"""gRPC Predict through the official stubs. TensorFlow encodes and decodes the tensors."""

import grpc
import numpy as np
import pytest
import tensorflow as tf

from tests.support.clients import channel, fails, output, predict_request, prediction, proto
from tests.support.served_models import DTYPES

case = pytest.param
PREDICT = "/tensorflow.serving.PredictionService/Predict"


def sample(dtype, count):
    if dtype == "string":
        return np.array([b"", b"a\0", b"\xff" * 200] * count, object).reshape(count, 3)
    values = np.arange(-1, count * 3 - 1).reshape(count, 3) % 251 - 100
    return (values * (1 + 2j) if "complex" in dtype else values).astype(
        tf.as_dtype(dtype).as_numpy_dtype
    )


@pytest.mark.parametrize("rows", [0, 2, 50_000])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_in_both_forms(server, dtype, rows):
    values = sample(dtype, rows // 10 if dtype == "string" and rows > 2 else rows)
    stub, request = prediction(server), predict_request("echo", dtype)
    request.inputs["x"].ParseFromString(tf.io.serialize_tensor(values).numpy())
    for _ in ("as tensor_content", "in the typed field"):
        reply = stub.Predict(request).outputs["y"]
        assert not reply.tensor_content
        decoded = tf.io.parse_tensor(reply.SerializeToString(), tf.as_dtype(dtype))
        np.testing.assert_array_equal(decoded.numpy(), values, strict=True)
        request.inputs["x"].CopyFrom(reply)


@pytest.mark.parametrize(
    ("dtype", "shape", "values"),
    [
        case("float32", [2, 2], {"float_val": [1, 2]}, id="last value repeats"),
        case("float32", [300, 300], {"float_val": [1] * 50_000}, id="the same when large"),
        case("float32", [], {}, id="scalar without a value"),
        case("string", [3], {"string_val": [b"a", b"bc"]}, id="last string repeats"),
        case("string", [2], {}, id="no strings"),
        case("bfloat16", [3], {"half_val": [0x3F80]}, id="bit pattern repeats"),
        case("complex64", [2], {"scomplex_val": [1, 2]}, id="pair repeats"),
        case("int32", [1], {"int_val": [1, 2, 3]}, id="surplus"),
        case("int64", [2], {"int_val": [1, 2]}, id="field of another dtype"),
        case("uint8", [2], {"tensor_content": b"ab", "int_val": [1, 2]}, id="content wins"),
        case("string", [2], {"tensor_content": b"\x01\x02abc"}, id="strings as content"),
    ],
)
def test_odd_protos_mean_what_they_do_to_tensorflow(server, dtype, shape, values):
    request = predict_request("echo", dtype, x=proto(dtype, shape, **values))
    expected = tf.io.parse_tensor(request.inputs["x"].SerializeToString(), tf.as_dtype(dtype))
    assert output(prediction(server).Predict(request)) == np.asarray(expected).tolist()


@pytest.mark.parametrize(
    ("tensor", "mention"),
    [
        case({}, "no dtype", id="empty"),
        case(proto("float32", [-1]), "negative", id="negative size"),
        case(proto("float32", [-1, -1]), "negative", id="two negative sizes"),
        case(proto("float32", [2**62, 2**62]), "max_tensor_bytes", id="overflow"),
        case(proto("float32", [0, 2**62, 2**62]), "too large", id="empty, but overflows"),
        case(proto("float32", [2**40, 0]), "max_tensor_bytes", id="empty, but endless rows"),
        case(proto("float32", [1] * 65), "dimensions", id="rank"),
        case(proto("float32", [2], tensor_content=b"abc"), "need 8", id="content too short"),
        case(proto("string", [2], tensor_content=b"\x05\x05a"), "need 12", id="strings cut"),
        case(proto("resource", []), "resource", id="resource"),
        case(proto("int32", [1]), "must be float32", id="other dtype"),
    ],
)
def test_bad_tensor(server, tensor, mention):
    with fails("INVALID_ARGUMENT", mention) as caught:
        prediction(server).Predict(predict_request("echo", x=tensor))
    assert "'x'" in caught.value.details()


def test_output_filter(server):
    stub, request = prediction(server), predict_request("echo", "mixed", n=[4.0], s=b"a")
    request.output_filter.append("half")
    assert list(stub.Predict(request).outputs) == ["half"]
    request.output_filter.append("half")
    with fails("INVALID_ARGUMENT", "distinct"):
        stub.Predict(request)


def test_inputs_may_be_left_to_defaults_or_be_none(server):
    stub = prediction(server)
    assert output(stub.Predict(predict_request("echo", "add", a=1.0)), "sum") == 101
    assert output(stub.Predict(predict_request("echo", "constant"))) == 7


def test_the_reply_names_the_version_and_not_the_label(server):
    request = predict_request("times", x=[1.0])
    request.model_spec.version_label = "stable"
    spec = prediction(server).Predict(request).model_spec
    assert (spec.version.value, spec.version_label) == (2, "")
    assert spec.signature_name == "serving_default"


def test_version_zero_is_a_version(server):
    request = predict_request("times", x=[1.0])
    request.model_spec.version.SetInParent()
    with fails("NOT_FOUND", "Version 0"):
        prediction(server).Predict(request)


def test_a_message_is_cut_at_1024_bytes(server):
    with fails("NOT_FOUND") as caught:
        prediction(server).Predict(predict_request("é" * 5000, x=[1.0]))
    assert 1000 < len(caught.value.details().encode()) <= 1024


def test_compressed_request(server):
    request = predict_request("times", x=[1.0] * 1000)
    response = prediction(server).Predict(request, compression=grpc.Compression.Gzip)
    assert output(response) == [3.0] * 1000


def test_what_is_no_request(server):
    with fails("INVALID_ARGUMENT", "PredictRequest"):
        channel(server).unary_unary(PREDICT)(b"\xff\xff")
    with fails("INVALID_ARGUMENT", "without a message"):
        channel(server).stream_unary(PREDICT)(iter([]))
