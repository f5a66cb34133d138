"""Seeded fuzzing of the readers: a damaged request is understood rightly, or refused cleanly."""

import json
import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tritonclient.grpc import service_pb2

from engine import limits
from engine.protos import message_class
from engine.protos.tensors import to_array
from tests.support.clients import channel, connect, head, predict_request, proto, raw_reply
from tests.support.fuzzing import TOKENS, damaged, outcome
from tests.support.served_models import DTYPES
from tests.support.serving import serve

VALUES = [None, True, -1, 0, 3, 2**63, 10**400, 1.5, "", "\ud800", [], {}, [[]], [1, "a"], [0] * 70]
VALUES += [{"b64": "/w=="}, {"x": 1}, [[1] * 3000], "FP32", "BYTES", "string", "x"]
X = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2.5]}
BODIES = [
    ("/v1/models/echo:predict", {"instances": [[1.5, 2], [3, -4e2]]}),
    ("/v1/models/echo:predict", {"signature_name": "int8", "inputs": {"x": [[1] * 70] * 50}}),
    ("/v1/models/echo:predict", {"signature_name": "complex64", "inputs": [[1, 2]]}),
    ("/v1/models/echo:predict", {"signature_name": "mixed", "instances": [{"n": 1, "s": "a"}] * 2}),
    ("/v1/models/prices:classify", {"context": {"tax": 1}, "examples": [{"price": [1.5]}]}),
    ("/v2/models/echo/infer", {"id": "a", "inputs": [X], "outputs": [{"name": "y"}]}),
    ("/v2/models/echo/infer", {"parameters": {"timeout": 0}, "inputs": [X | {"parameters": {}}]}),
    ("/v2/repository/index", {"ready": True}),
]


def with_one_value_replaced(rng, value):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(VALUES)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[key] = with_one_value_replaced(rng, copy[key])
    return copy


def random_tensor(rng):
    dtype = rng.choice(DTYPES)
    shape = [rng.choice([0, 1, 1, 2, 2, 3, 3, -1, 2**40]) for _ in range(rng.randrange(4))]
    tensor = TensorProto(**proto(dtype, shape))
    for field in tensor.DESCRIPTOR.fields:
        if field.is_repeated and not field.message_type and rng.random() < 0.7:
            count = 2 * rng.randrange(3) if "complex" in field.name else rng.randrange(5)
            numbers = [rng.choice([0, 1, 200, 70000]) for _ in range(count)]
            make = {"string_val": lambda n: b"a" * (n % 3), "bool_val": bool}.get(field.name, int)
            getattr(tensor, field.name).extend(map(make, numbers))
    if dtype != "bool" and rng.random() < 0.3:
        tensor.tensor_content = bytes(rng.choices([0, 1, 2], k=rng.choice([1, 2, 4, 8, 12, 16])))
    return dtype, tensor


@pytest.fixture(autouse=True)
def small_tensors(monkeypatch):
    monkeypatch.setattr(limits, "max_tensor_bytes", 1 << 20)


@pytest.fixture(scope="module")
def target(models):
    with serve(f"--model_repository={models}", f"--max_tensor_bytes={1 << 20}") as server:
        yield server
        assert "Traceback" not in server.log()


def test_rest_bodies(target):
    rng, statuses = random.Random(1), set()
    with connect(target) as connection:
        for _ in range(4000):
            path, document = rng.choice(BODIES)
            if rng.random() < 0.5:
                body = damaged(rng, json.dumps(document).encode(), TOKENS)
            else:
                body = json.dumps(with_one_value_replaced(rng, document)).encode()
            connection.sendall(head(path, len(body)) + body)
            status, _, reply = raw_reply(connection)
            assert status == 200 or (status in (400, 504) and reply["error"]), (body[:300], reply)
            statuses.add(status)
    assert {200, 400} <= statuses


def test_grpc_messages(target):
    rng, connected, codes = random.Random(2), channel(target), set()
    predict = connected.unary_unary("/tensorflow.serving.PredictionService/Predict")
    infer = connected.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    text = service_pb2.ModelInferRequest(
        model_name="echo",
        parameters={"signature_name": {"string_param": "string"}},
        inputs=[{"name": "x", "datatype": "BYTES", "shape": [1, 2]}],
        raw_input_contents=[b"\1\0\0\0a\2\0\0\0bc"],
    )
    for _ in range(1500):
        dtype, tensor = random_tensor(rng)
        request = predict_request("echo", dtype)
        request.inputs["x"].CopyFrom(tensor)
        method, message = rng.choice([(predict, request), (predict, request), (infer, text)])
        data = message.SerializeToString(deterministic=True)
        codes.add(method.future(rng.choice([data, damaged(rng, data)])).code().name)
    assert codes == {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"}


def test_tensor_protos_mean_what_they_do_to_tensorflow():
    rng, decoded = random.Random(3), 0
    for _ in range(2000):
        dtype, tensor = random_tensor(rng)
        data = tensor.SerializeToString()
        ours = outcome(to_array, message_class("tensorflow.TensorProto").FromString(data))
        sizes = [dim.size for dim in tensor.tensor_shape.dim]
        if not all(0 < size < 2**40 for size in sizes):  # TensorFlow might try to allocate these
            assert ours == "refused" or 0 in sizes
            continue
        try:
            theirs = tf.io.parse_tensor(data, tf.as_dtype(dtype)).numpy()
        except tf.errors.InvalidArgumentError:
            assert ours == "refused", tensor
        else:
            assert ours == outcome(np.asarray, theirs, object if dtype == "string" else None), (
                tensor
            )
            decoded += 1
    assert decoded > 500
