"""Short ways to call a server: `requests`, a bare socket, and the official gRPC stubs."""

import json
import socket
import subprocess
from contextlib import contextmanager
from http.client import HTTPResponse

import grpc
import pytest
import requests
import tensorflow as tf
from prometheus_client.parser import text_string_to_metric_families
from tensorflow_serving.apis import predict_pb2
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.support.serving import COMMAND, ROOT, free_port

SECONDS = 60
ONE = {"instances": [1.0]}


def get(server, path, **options):
    return requests.get(server.url + path, timeout=SECONDS, **options)


def post(server, path, body=ONE, **options):
    """A path without a leading slash is under /v1/models/."""
    url = server.url + (path if path.startswith("/") else f"/v1/models/{path}")
    data = json.dumps(body) if isinstance(body, dict) else body
    return requests.post(url, data, **{"timeout": SECONDS} | options)


def answer(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response, status=400):
    """The message of an error with that status."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    return response.json()["error"]


def connect(server):
    return socket.create_connection(("127.0.0.1", server.rest_port), SECONDS)


def head(path, length, *more):
    lines = [f"POST {path} HTTP/1.1", "Host: test", f"Content-Length: {length}", *more]
    return "\r\n".join([*lines, "", ""]).encode()


def raw_post(path, body=ONE, *more):
    data = json.dumps(body).encode()
    return head(path, len(data), *more) + data


def raw_reply(connection):
    """The status, headers and JSON of the next answer."""
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.headers, json.loads(response.read())


def channel(server):
    return grpc.insecure_channel(server.address, [("grpc.max_receive_message_length", -1)])


def prediction(server):
    return PredictionServiceStub(channel(server))


def management(server):
    return ModelServiceStub(channel(server))


def predict_request(model, signature="", **inputs):
    """Inputs are TensorProtos, their fields as a dict, or values."""
    protos = {
        alias: value if isinstance(value, dict) else tf.make_tensor_proto(value)
        for alias, value in inputs.items()
    }
    spec = {"name": model, "signature_name": signature}
    return predict_pb2.PredictRequest(model_spec=spec, inputs=protos)


def proto(dtype, shape, **values):
    dims = [{"size": size} for size in shape]
    return {"dtype": tf.as_dtype(dtype).as_datatype_enum, "tensor_shape": {"dim": dims}, **values}


def output(response, alias="y"):
    return tf.make_ndarray(response.outputs[alias]).tolist()


@contextmanager
def fails(code, mention=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code().name == code, caught.value.details()
    assert mention in caught.value.details()


def metric(server, name, path="/metrics", **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(get(server, path).text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def in_flight(server):
    return metric(server, "savedserve_requests_in_flight")


def failed_start(*flags):
    """What a server that must not start says."""
    ports = ["--host=127.0.0.1", f"--port={free_port()}", f"--rest_api_port={free_port()}"]
    command = [*COMMAND, "serve", *ports, *map(str, flags)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=SECONDS)
    assert done.returncode > 0
    assert "Traceback" not in done.stderr
    return done.stderr


def entry(name, base_path, more=""):
    return (
        f'config {{ name: "{name}" base_path: "{base_path}" model_platform: "tensorflow" {more} }}'
    )


def model_config(*entries):
    return "\n".join(["model_config_list {", *entries, "}", ""])


def write(path, text):
    """In one step, so that a polling server never reads half of it."""
    draft = path.with_name("draft")
    draft.write_bytes(text.encode())
    return draft.replace(path)


def as_windows_saves(text):
    return "\ufeff" + text.replace("\n", "\r\n")
