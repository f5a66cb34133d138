"""The list of models, and what the OpenAPI document says of each one's own calls."""

import json
from collections import Counter

import jsonschema
import pytest
import tensorflow as tf
from fastapi.openapi.models import OpenAPI

from tests.support.clients import answer, get, post, refusal
from tests.support.served_models import export, signature, tf1
from tests.support.serving import eventually, serve


def declared():
    """TensorFlow 1 declares composite tensors in the signature."""
    sparse = tf1.sparse_placeholder("float32", [None, 5])
    ragged = tf1.ragged.placeholder("int64", 1, [])
    product = tf.sparse.sparse_dense_matmul(sparse, tf.ones([5, 2]))
    return {
        "sparse": signature({"x": sparse}, {"y": product, "twice": sparse * 2.0}),
        "ragged": signature({"x": ragged}, {"y": ragged + 1}),
    }


class Flattened(tf.Module):
    """TensorFlow 2 exports their parts as plain inputs."""

    def __init__(self):
        self.total = tf.Variable(0.0)

    @tf.function(input_signature=[tf.SparseTensorSpec([None, 5])])
    def sparse(self, x):
        return {"y": tf.sparse.sparse_dense_matmul(x, tf.ones([5, 2]))}

    @tf.function(input_signature=[tf.RaggedTensorSpec([None, None], tf.int64)])
    def ragged(self, x):
        return {"y": tf.reduce_sum(x, 1)}

    @tf.function(input_signature=[tf.TensorSpec([])])
    def add(self, x):
        return {"total": self.total.assign_add(x + 1)}


@pytest.fixture(scope="module")
def composites(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("composites"), Flattened()
    export(folder / "declared/1", declared)
    signatures = {name: getattr(module, name) for name in ("sparse", "ragged", "add")}
    tf.saved_model.save(module, str(folder / "flattened/1"), signatures)
    with serve(f"--model_repository={folder}", "--processes=1") as server:
        eventually(lambda: all(m["versions"] for m in answer(get(server, "/v1/models"))["models"]))
        yield server


def schemas(server, path):
    """Of the request and of the answer."""
    document = answer(get(server, "/openapi.json"))
    operation = document["paths"][path]["post"]
    return [
        part["content"]["application/json"]["schema"] | {"components": document["components"]}
        for part in (operation["requestBody"], operation["responses"]["200"])
    ]


def check_call(server, path, body):
    request, reply = schemas(server, path)
    jsonschema.validate(body, request)
    jsonschema.validate(answer(post(server, path, body)), reply)


@pytest.mark.parametrize("path", ["/v1/models", "/V1/Models"])
def test_the_list_of_models(server, path):
    assert answer(get(server, path))["models"] == [
        {"name": "a/b+c é", "versions": ["3"], "labels": {}},
        {"name": "digits", "versions": ["2"], "labels": {"stable": "2"}},
        {"name": "echo", "versions": ["1"], "labels": {}},
        {"name": "prices", "versions": ["1"], "labels": {"stable": "1"}},
        {"name": "times", "versions": ["3", "2", "1"], "labels": {"stable": "2"}},
    ]


def test_operations_have_names_of_their_own(server):
    paths = answer(get(server, "/openapi.json"))["paths"]
    names = Counter(each["operationId"] for path in paths.values() for each in path.values())
    assert max(names.values()) == 1


ROW = [0.0] * 64
PIXELS = {"name": "pixels", "datatype": "FP32", "shape": [1, 64], "data": ROW}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/models/digits:predict", {"instances": [ROW]}),
        ("/v1/models/digits:predict", {"inputs": {"pixels": [ROW]}}),
        ("/v2/models/digits/infer", {"inputs": [PIXELS]}),
        ("/v1/models/a%2Fb%2Bc%20%C3%A9:predict", {"inputs": [1.0]}),
        ("/v1/models/times/versions/1:predict", {"signature_name": "rows", "instances": [1.0]}),
        ("/v1/models/echo:predict", {"signature_name": "add", "inputs": {"a": 1}}),
        ("/v1/models/echo:predict", {"signature_name": "string", "inputs": [{"b64": "/w=="}]}),
        ("/v1/models/prices:classify", {"examples": [{"price": 2}]}),
        ("/v1/models/prices:regress", {"signature_name": "gross", "examples": [{"price": 2}]}),
    ],
)
def test_calls_and_their_answers_fit(server, path, body):
    check_call(server, path, body)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/models/digits:predict", {"instances": [ROW[1:]]}),
        ("/v1/models/digits:predict", {"inputs": {"pixel": [ROW]}}),
        ("/v1/models/digits:predict", {"instances": [ROW], "inputs": [ROW]}),
        ("/v2/models/digits/infer", {"inputs": [PIXELS | {"name": "pixel"}]}),
        ("/v1/models/echo:predict", {"signature_name": "uint8", "inputs": 256}),
        ("/v1/models/prices:regress", {"examples": [{"price": 2}]}),
    ],
)
def test_what_the_server_refuses_does_not_fit(server, path, body):
    refusal(post(server, path, body))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(body, schemas(server, path)[0])


@pytest.mark.parametrize("model", ["declared", "flattened"])
@pytest.mark.parametrize(("kind", "count"), [("sparse", 3), ("ragged", 2)])
def test_parts_are_described_and_have_an_example(composites, model, kind, count):
    OpenAPI.model_validate(answer(get(composites, "/openapi.json")))
    path = f"/v1/models/{model}:predict"
    (request,) = (each for each in schemas(composites, path)[0]["anyOf"] if each["title"] == kind)
    parts = request["properties"]["inputs"]["properties"]
    assert [f"of a {kind} tensor" in each["description"] for each in parts.values()] == [
        True
    ] * count

    example = answer(get(composites, f"/ui/data/example?model={model}&version=1&signature={kind}"))
    assert example["untried"] == ""
    inputs = {each["name"]: json.loads(each["json"]) for each in example["fields"]}
    assert inputs.keys() == parts.keys()
    check_call(composites, path, {"signature_name": kind, "inputs": inputs})


def test_making_an_example_changes_no_state(composites):
    example = answer(get(composites, "/ui/data/example?model=flattened&version=1&signature=add"))
    assert "keeps state" in example["untried"]
    x = json.loads(example["fields"][0]["json"])
    reply = answer(post(composites, "flattened:predict", {"signature_name": "add", "inputs": x}))
    assert reply["outputs"] == pytest.approx(x + 1)
