"""Every operation that /openapi.json describes is called with its own example."""

import jsonschema
import pytest
import requests
from fastapi.openapi.models import OpenAPI

from tests.support.clients import answer, get


@pytest.fixture(scope="module")
def document(server):
    return answer(get(server, "/openapi.json"))


def check_schema(document, value, described):
    jsonschema.validate(value, described.get("schema", {}) | {"components": document["components"]})


def example_of(document, described):
    schema = described.get("schema", {})
    if schema.get("type") == "array":
        return [example_of(document, {"schema": schema["items"]})]
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    return schema["examples"][0] if schema else None


def check_form(example, actual):
    """All that the example shows is in the real answer, with the same types."""
    assert type(example) is type(actual), (example, actual)
    if isinstance(example, dict):
        for key, value in example.items():
            check_form(value, actual[key])
    elif isinstance(example, list):
        for pair in zip(example, sorted(actual, key=lambda a: a not in example), strict=False):
            check_form(*pair)


def test_it_is_an_openapi_document(document):
    assert {"/metrics", "/v2/repository/index", "/v1/models/{name}:predict"} <= set(
        OpenAPI.model_validate(document).paths
    )


def test_the_examples_work_and_the_answers_fit(server, document):
    for path, operations in document["paths"].items():
        if path.startswith("/v2/repository/models/"):  # these would change the shared server
            continue
        ((method, operation),) = operations.items()
        if "x-model" in operation:  # test_model_paths.py calls these
            continue
        request = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        body, values = (
            example_of(document, request),
            {"name": "digits", "version": 2, "label": "stable"},
        )
        check_schema(document, body, request)
        if path.endswith((":classify", ":regress")):  # the example model parses no Examples
            values |= {"name": "prices", "version": 1}
            body = body | {"signature_name": "gross" if path.endswith(":regress") else ""}
        response = requests.request(method, server.url + path.format(**values), json=body)
        assert response.status_code == 200, (path, response.text)
        media_type = response.headers["content-type"].partition(";")[0]
        reply = operation["responses"]["200"]["content"][media_type]
        if media_type == "application/json":
            check_form(example_of(document, reply), response.json())
            check_schema(document, response.json(), reply)
            check_schema(document, example_of(document, reply), reply)
        if "{name}" in path:
            url = server.url + path.format(**values | {"name": "absent"})
            response = requests.request(method, url, json=body)
            assert response.status_code in (400, 404)
            error = operation["responses"]["default"]["content"]["application/json"]
            check_schema(document, response.json(), error)
