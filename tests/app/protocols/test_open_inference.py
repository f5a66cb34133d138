"""The Open Inference Protocol: Triton's own clients, then what they cannot send."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import tritonclient.http
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.support.clients import (
    answer,
    channel,
    connect,
    fails,
    get,
    post,
    raw_post,
    raw_reply,
    refusal,
)
from tests.support.served_models import DTYPES
from tests.support.serving import DIGITS
from tests.support.triton import as_json, tensor

case = pytest.param
LENGTH = "Inference-Header-Content-Length"
X = {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}


def sample(dtype, shape):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 100
    if dtype == "string":
        return np.array([b"\xc3\xa9" * n for n in values.flat], object).reshape(shape)
    return np.asarray(values).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def test_health(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("times") and client.is_model_ready("times", "1")
    assert not client.is_model_ready("times", "4") and not client.is_model_ready("absent")


def test_metadata(triton, client):
    assert "binary_tensor_data" in client.get_server_metadata(**as_json(triton))["extensions"]
    metadata = client.get_model_metadata("digits", "2", **as_json(triton))
    tensors = {
        each["name"]: (each["datatype"], list(map(int, each["shape"])))
        for each in metadata["inputs"] + metadata["outputs"]
    }
    assert (metadata["platform"], metadata["versions"]) == ("tensorflow_savedmodel", ["2"])
    assert tensors == {
        "pixels": ("FP32", [-1, 64]),
        "digit": ("INT64", [-1]),
        "probabilities": ("FP32", [-1, 10]),
    }


def test_a_label_stands_for_a_version(triton, client):
    result = client.infer("times", [tensor(triton, "x", np.float32([5]))], "stable")
    assert result.as_numpy("y") == [10]
    assert result.get_response(**as_json(triton))["model_version"] == "2"
    assert client.is_model_ready("times", "stable") and not client.is_model_ready("times", "canary")
    assert client.get_model_metadata("times", "stable", **as_json(triton))["name"] == "times"
    with pytest.raises(InferenceServerException, match="no label 'canary'"):
        client.get_model_metadata("times", "canary")


def test_a_label_may_be_percent_encoded(server):
    model = "/v2/models/times/versions/st%61ble"
    with connect(server) as connection:  # requests would decode it
        connection.sendall(f"GET {model}/ready HTTP/1.1\r\n\r\n".encode())
        assert raw_reply(connection)[0] == 200
        connection.sendall(raw_post(f"{model}/infer", {"inputs": [X]}))
        assert raw_reply(connection)[2]["model_version"] == "2"


def test_repository_index(triton, client):
    index = client.get_model_repository_index(**as_json(triton))
    entries = index["models"] if isinstance(index, dict) else index
    listed = {(each["name"], each["version"], each["state"]) for each in entries}
    assert {("times", "1", "READY"), ("times", "3", "READY"), ("echo", "1", "READY")} <= listed


def test_a_trained_model_answers_as_in_tensorflow(triton, client):
    pixels = sample("float32", (3, 64)) % 17
    expected = tf.saved_model.load(DIGITS / "2").signatures["serving_default"](pixels=pixels)
    result = client.infer("digits", [tensor(triton, "pixels", pixels)])
    for name, values in expected.items():
        np.testing.assert_allclose(result.as_numpy(name), values, atol=1e-5)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3), (100, 700)], ids=str)
@pytest.mark.parametrize("dtype", [name for name in DTYPES if "complex" not in name])
def test_every_datatype_as_bytes(triton, client, dtype, shape):
    values = sample(dtype, (100, 30) if dtype == "string" and 700 in shape else shape)
    inputs = [tensor(triton, "x", values)]
    got = client.infer("echo", inputs, parameters={"signature_name": dtype}).as_numpy("y")
    assert (got.shape, got.tolist()) == (values.shape, values.tolist())


def test_version_id_and_chosen_outputs(triton, client):
    result = client.infer("times", [tensor(triton, "x", np.float32([5]))], "2", request_id="r1")
    response = result.get_response(**as_json(triton))
    assert (response["model_name"], response["model_version"], response["id"]) == (
        "times",
        "2",
        "r1",
    )
    assert result.as_numpy("y") == [10]
    inputs = [tensor(triton, "n", np.float32([5])), tensor(triton, "s", sample("string", (2,)))]
    result = client.infer(
        "echo",
        inputs,
        outputs=[triton.InferRequestedOutput("half")],
        parameters={"signature_name": "mixed"},
        priority=1,
        timeout=60_000_000,
    )
    assert (result.as_numpy("half"), result.as_numpy("s_bytes")) == ([2.5], None)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(triton, client, algorithm):
    option = "request_" * (triton is tritonclient.http) + "compression_algorithm"
    result = client.infer("times", [tensor(triton, "x", np.float32([1]))], **{option: algorithm})
    assert result.as_numpy("y") == [3]


def test_errors_reach_the_client(triton, client):
    inputs = [tensor(triton, "x", np.float32([1]))]
    for call, mention in [
        (lambda: client.infer("absent", inputs), "no model 'absent'"),
        (lambda: client.infer("times", inputs, "latest"), "no label 'latest', only .'stable'"),
        (lambda: client.infer("times", inputs, "9" * 19), "64-bit number"),
        (lambda: client.infer("times", [tensor(triton, "x", np.int32([1]))]), "must be FP32"),
        (lambda: client.infer("times", inputs, sequence_id=1), "sequence_id"),
    ]:
        with pytest.raises(InferenceServerException, match=mention):
            call()


@pytest.mark.parametrize("triton", ["http"], indirect=True)
@pytest.mark.parametrize("binary", [(False, False), (True, False), (False, True)], ids=str)
def test_json_and_binary_tensors_mix(triton, client, binary):
    number, text = np.float32([[2, 3]]), sample("string", (3,))
    inputs = [
        tensor(triton, "n", number, binary_data=binary[0]),
        tensor(triton, "s", text, binary_data=binary[1]),
    ]
    outputs = list(map(triton.InferRequestedOutput, ["half", "s_bytes"], binary))
    result = client.infer("echo", inputs, outputs=outputs, parameters={"signature_name": "mixed"})
    assert result.as_numpy("half").tolist() == [[1, 1.5]]
    assert list(map(tf.compat.as_bytes, result.as_numpy("s_bytes"))) == text.tolist()
    assert ["data" not in each for each in result.get_response()["outputs"]] == list(binary)


def test_nested_data_nulls_and_extra_keys(server):
    given = X | {"shape": [2, 1], "data": [[1], [2]], "parameters": None}
    body = {"inputs": [given], "id": None, "outputs": None, "model_name": "echo"}
    assert answer(post(server, "/v2/models/echo/infer", body))["outputs"] == [
        {"name": "y", "datatype": "FP32", "shape": [2, 1], "data": [1, 2]}
    ]


def test_a_body_without_json_is_the_only_input(server):
    response = post(
        server, "/v2/models/times/infer", struct.pack("<2f", 1, 2), headers={LENGTH: "0"}
    )
    length = int(response.headers[LENGTH])
    assert json.loads(response.content[:length])["outputs"][0]["shape"] == [2]
    assert response.content[length:] == struct.pack("<2f", 3, 6)


@pytest.mark.parametrize(
    ("inputs", "binary", "mention"),
    [
        case([X | {"shape": [3]}], b"", "needs 3 values", id="too few values"),
        case([X | {"shape": [-1]}], b"", "negative", id="negative size"),
        case([X | {"shape": [2**40]}], b"", "max_tensor_bytes", id="huge"),
        case([X | {"name": "z"}], b"", "not 'z'", id="unknown input"),
        case([X, X], b"", "twice", id="repeated input"),
        case([], b"", "missing ['x']", id="no input"),
        case([X | {"data": None}], b"", "exactly one", id="no data"),
        case([X], b"ab", "no input", id="bytes left over"),
        case([X | {"data": None, "parameters": {"binary_data_size": 8}}], b"ab", "left", id="cut"),
    ],
)
def test_bad_rest_request(server, inputs, binary, mention):
    text = json.dumps({"inputs": inputs}).encode()
    headers = {LENGTH: str(len(text))}
    assert mention in refusal(post(server, "/v2/models/echo/infer", text + binary, headers=headers))


def test_metadata_of_another_signature(server):
    body = answer(get(server, "/v2/models/echo?signature_name=dot"))
    assert body["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}]


def typed(server, dtype, datatype, raw=(), **contents):
    request = service_pb2.ModelInferRequest(
        model_name="echo",
        parameters={"signature_name": {"string_param": dtype}},
        inputs=[{"name": "x", "datatype": datatype, "shape": [2], "contents": contents}],
        raw_input_contents=raw,
    )
    stub = service_pb2_grpc.GRPCInferenceServiceStub(channel(server))
    return stub.ModelInfer(request).raw_output_contents[0]


@pytest.mark.parametrize(
    ("dtype", "datatype", "contents", "raw"),
    [
        ("bool", "BOOL", {"bool_contents": [True, False]}, b"\1\0"),
        ("int8", "INT8", {"int_contents": [-1, 2]}, b"\xff\2"),
        ("uint16", "UINT16", {"uint_contents": [1, 65535]}, b"\1\0\xff\xff"),
        ("uint64", "UINT64", {"uint64_contents": [1, 2**63]}, struct.pack("<2Q", 1, 2**63)),
        ("float64", "FP64", {"fp64_contents": [0.1, 2]}, struct.pack("<2d", 0.1, 2)),
        ("string", "BYTES", {"bytes_contents": [b"a", b""]}, b"\1\0\0\0a\0\0\0\0"),
    ],
)
def test_typed_contents_are_answered_raw(server, dtype, datatype, contents, raw):
    assert typed(server, dtype, datatype, **contents) == raw


def test_bad_typed_contents(server):
    with fails("INVALID_ARGUMENT", "outside -128 to 127"):
        typed(server, "int8", "INT8", int_contents=[1, 128])
    with fails("INVALID_ARGUMENT", "raw_input_contents"):
        typed(server, "int8", "INT8", [b"ab"], int_contents=[1, 2])
    with fails("INVALID_ARGUMENT", "raw_input_contents"):
        typed(server, "float16", "FP16", fp32_contents=[1, 2])
