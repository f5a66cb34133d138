"""Open Inference under a traffic split and with loading on demand, on two processes."""

import numpy as np
import pytest
import tritonclient.http

from tests.support.clients import answer, entry, get, metric, model_config, post, write
from tests.support.serving import eventually, serve
from tests.support.triton import as_json, connected, tensor

pytestmark = pytest.mark.slow
LOADING_CALLS = "get_model_metadata", "get_model_config", "infer"
DORMANT = [f"{transport}-{call}" for transport in ("http", "grpc") for call in LOADING_CALLS]
ONE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]}


@pytest.fixture(scope="module")
def pair(models, tmp_path_factory):
    """Each model multiplies by its version."""
    folder = tmp_path_factory.mktemp("config")
    config = model_config(
        *[entry(name, models / "times") for name in ("split", *DORMANT)],
        entry("shadowed", models / "count"),  # its only version is the shadow
    )
    settings = "[models.split]\ntraffic = { 1 = 55, 2 = 45 }\n[models.shadowed]\nshadow = 1\n"
    with serve(
        f"--model_config_file={write(folder / 'models', config)}",
        f"--settings_file={write(folder / 'settings.toml', settings)}",
        "--load_on_demand",
        "--ready_needs_all_models=false",
        "--processes=2",
    ) as running:
        eventually(lambda: get(running, "/v1/models/split").text.count("AVAILABLE") == 3)
        yield running


def infer(triton, client, model, version="", headers=()):
    """The version that the reply names, which must be the one that computed it."""
    inputs = [tensor(triton, "x", np.float32([1]))]
    result = client.infer(model, inputs, version, headers=dict(headers))  # it adds to them
    version = result.get_response(**as_json(triton))["model_version"]
    assert result.as_numpy("y").tolist() == [int(version)]
    return version


@pytest.mark.parametrize("call", LOADING_CALLS)
def test_only_calls_that_need_the_model_load_it(triton, pair, call):
    name = f"{'http' if triton is tritonclient.http else 'grpc'}-{call}"
    with connected(triton, pair) as client:
        assert client.is_model_ready(name) and client.is_model_ready(name, "3")
        index = client.get_model_repository_index(**as_json(triton))
        entries = index if triton is tritonclient.http else index["models"]
        assert [each["state"] for each in entries if each["name"] == name] == ["READY"]
        for asked in (name, ""):
            listed = client.get_inference_statistics(asked, **as_json(triton))["model_stats"]
            assert [each["version"] for each in listed if each["name"] == name] == ["3"]
        assert metric(pair, "savedserve_loads_total", model=name) == 0
        if call == "infer":
            assert infer(triton, client, name) == "3"
        else:
            assert "FP32" in str(getattr(client, call)(name))
    assert metric(pair, "savedserve_loads_total", model=name) == 1


def test_a_key_reaches_the_same_version_on_every_protocol_and_process(triton, pair):
    reached = set()
    for number in range(12):
        headers = {"x-routing-key": f"user {number}"}
        with connected(triton, pair) as client:
            reached.add(version := infer(triton, client, "split", headers=headers))
            assert infer(triton, client, "split", "3", headers) == "3"
        for reply in (
            post(pair, "split:predict", headers=headers),
            post(pair, "/v2/models/split/infer", ONE, headers=headers),
            get(pair, "/v2/models/split", headers=headers),
            get(pair, "/v2/models/split/config", headers=headers),
            get(pair, "/v2/models/split/ready", headers=headers),
            get(pair, f"/v2/models/split/versions/{version}/stats"),
        ):
            assert (reply.status_code, reply.headers["x-model-version"]) == (200, version)
    assert reached == {"1", "2"}


def test_requests_without_a_key_are_divided_too(triton, pair):
    with connected(triton, pair) as client:
        assert {infer(triton, client, "split") for _ in range(60)} == {"1", "2"}


def test_metadata_without_a_key_is_of_the_largest_share(pair):
    reply = get(pair, "/v2/models/split")
    assert (answer(reply)["versions"], reply.headers["x-model-version"]) == (["1", "2", "3"], "1")


def test_a_shadow_alone_does_not_make_a_model_ready(triton, pair):
    with connected(triton, pair) as client:
        eventually(lambda: client.is_model_ready("shadowed", "1"))
        assert not client.is_model_ready("shadowed")


def test_an_error_names_the_version_that_gave_it(pair):
    reply = post(pair, "/v2/models/split/versions/2/infer", {"inputs": []})
    assert (reply.status_code, reply.headers["x-model-version"]) == (400, "2")
    assert "x-model-version" not in post(pair, "/v2/models/split/versions/9/infer", ONE).headers
