"""Triton's config, statistics, load and unload, with its own clients and on two processes."""

import shutil
import time

import numpy as np
import pytest
from google.protobuf import json_format
from tensorflow_serving.apis.model_management_pb2 import ReloadConfigRequest
from tritonclient.grpc import service_pb2
from tritonclient.grpc.model_config_pb2 import ModelConfig
from tritonclient.utils import InferenceServerException

from app.protos import inference
from tests.support.clients import (
    answer,
    channel,
    connect,
    entry,
    get,
    in_flight,
    management,
    model_config,
    post,
    raw_post,
    refusal,
    write,
)
from tests.support.serving import DIGITS, eventually, serve
from tests.support.triton import as_json, connected, tensor

pytestmark = pytest.mark.slow
case = pytest.param
LOAD, UNLOAD = (f"/v2/repository/models/a/b%20c/{verb}" for verb in ("load", "unload"))


@pytest.fixture(scope="module")
def base(models, tmp_path_factory):
    """Of the model `a/b c`, which the tests unload and load."""
    return shutil.copytree(models / "times/1", tmp_path_factory.mktemp("base") / "1").parent


@pytest.fixture(scope="module")
def pair(models, base, tmp_path_factory):
    """It never polls, so only a load call can find a new version."""
    two = "model_version_policy { specific { versions: [2, 3] } }"
    config = model_config(
        entry("times", models / "times", two + ' version_labels { key: "stable" value: 2 }'),
        entry("a/b c", base),
    )
    with serve(
        f"--model_config_file={write(tmp_path_factory.mktemp('config') / 'models', config)}",
        "--allow_version_labels_for_unavailable_models",
        "--file_system_poll_wait_seconds=0",
        "--max_num_load_retries=0",
        "--processes=2",
    ) as running:
        eventually(lambda: get(running, "/v1/models/times").text.count("AVAILABLE") == 2)
        yield running


@pytest.fixture(scope="module")
def lone(tmp_path_factory):
    """One process, whose model is named `stats`. A request waits there for a batch of 7."""
    parameters = "max_batch_size { value: 7 } batch_timeout_micros { value: 600000000 }"
    file = write(tmp_path_factory.mktemp("batching") / "parameters", parameters)
    with serve(
        "--model_name=stats",
        f"--model_base_path={DIGITS}",
        "--enable_batching",
        f"--batching_parameters_file={file}",
        "--allow_remote_reload",
        "--log_requests",
        "--processes=1",
    ) as running:
        yield running


@pytest.fixture
def admin(triton, pair):
    with connected(triton, pair) as made:
        yield made


def config_of(triton, client, *model):
    """Triton's own schema reads it, and so refuses a name that it lacks."""
    given = client.get_model_config(*model, **as_json(triton))
    return json_format.ParseDict(given.get("config", given), ModelConfig())


def statistics_of(triton, client, *model):
    given = client.get_inference_statistics(*model, **as_json(triton))
    return json_format.ParseDict(given, service_pb2.ModelStatisticsResponse()).model_stats


def test_our_messages_are_a_subset_of_tritons():
    def compare(ours, theirs):
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            for part in ("number", "type", "is_repeated"):
                assert getattr(field, part) == getattr(other, part), field.full_name
            if field.message_type:
                compare(field.message_type, other.message_type)
            for value in field.enum_type.values if field.enum_type else ():
                assert value.number == other.enum_type.values_by_name[value.name].number

    requests = "ModelConfig", "ModelStatistics", "RepositoryModelLoad", "RepositoryModelUnload"
    for name in [f"{n}Request" for n in requests] + [f"{n}Response" for n in requests[:2]]:
        compare(inference(name).DESCRIPTOR, getattr(service_pb2, name).DESCRIPTOR)


def test_the_extensions_are_listed(triton, client):
    listed = client.get_server_metadata(**as_json(triton))["extensions"]
    assert {"model_configuration", "model_repository", "statistics"} <= set(listed)


@pytest.mark.parametrize("version", ["", "2", "stable"])
def test_the_config_of_a_batched_model_leaves_the_batch_axis_out(triton, client, version):
    config = config_of(triton, client, "digits", version)
    config.output.sort(key=lambda each: each.name)
    assert config == ModelConfig(
        name="digits",
        platform="tensorflow_savedmodel",
        backend="savedserve",
        max_batch_size=1024,
        input=[{"name": "pixels", "data_type": "TYPE_FP32", "dims": [64]}],
        output=[
            {"name": "digit", "data_type": "TYPE_INT64", "dims": []},
            {"name": "probabilities", "data_type": "TYPE_FP32", "dims": [10]},
        ],
        dynamic_batching={},
    )


@pytest.mark.parametrize(
    ("model", "data_type"),
    [("times", "TYPE_FP32"), ("prices", "TYPE_STRING"), case("echo", "TYPE_FP32", id="any rank")],
)
def test_other_configs_give_whole_shapes(triton, client, model, data_type):
    config = config_of(triton, client, model)
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (0, False)
    (only,) = json_format.MessageToDict(config)["input"]
    assert (only["dataType"], only["dims"]) == (data_type, ["-1"])


def test_the_config_of_another_signature(server):
    inputs = answer(get(server, "/v2/models/echo/config?signature_name=add"))["input"]
    assert {each["name"]: each["optional"] for each in inputs} == {"a": False, "b": True}


def test_the_config_gives_the_operators_batch_size(lone):
    assert answer(get(lone, "/v2/models/stats/config"))["max_batch_size"] == 7


def test_a_model_may_be_named_stats(lone):
    assert answer(get(lone, "/v2/models/stats"))["versions"] == ["2"]


def test_statistics_add_up_over_processes_and_signatures(triton, pair, admin):
    def counts():
        (own,) = statistics_of(triton, admin, "times", "stable")
        kinds = "success", "fail", "queue", "compute_infer"
        requests = [getattr(own.inference_stats, kind).count for kind in kinds]
        return own, np.array([own.inference_count, own.execution_count, *requests])

    (_, before), started = counts(), time.time()
    for number in range(16):  # the kernel shares the connections out
        with connected(triton, pair) as client:
            parameters = {"signature_name": "rows" if number % 2 else "serving_default"}
            client.infer(
                "times", [tensor(triton, "x", np.float32([1]))], "2", parameters=parameters
            )
    with pytest.raises(InferenceServerException):
        admin.infer("times", [tensor(triton, "x", np.int32([1]))], "2")
    answer(
        post(pair, "times/versions/2:predict", {"instances": [1, 2, 3], "signature_name": "rows"})
    )
    own, after = counts()
    assert (after - before).tolist() == [19, 17, 17, 1, 17, 17]
    assert 0 < own.inference_stats.compute_infer.ns < own.inference_stats.success.ns
    assert int(started * 1000) <= own.last_inference <= time.time() * 1000
    batches = {each.batch_size: each.compute_infer.count for each in own.batch_stats}
    assert sum(size * count for size, count in batches.items()) == own.inference_count
    (idle,) = statistics_of(triton, admin, "times", "3")
    assert (idle.last_inference, idle.inference_count, list(idle.batch_stats)) == (0, 0, [])


def test_statistics_of_a_model_and_of_all(triton, admin):
    def listed(*model):
        return [(each.name, each.version) for each in statistics_of(triton, admin, *model)]

    assert listed("times") == [("times", "2"), ("times", "3")]
    assert listed() == [("a/b c", "1"), *listed("times")]


@pytest.mark.parametrize("call", ["get_model_config", "get_inference_statistics"])
@pytest.mark.parametrize(
    ("model", "mention"),
    [
        (["absent"], "no model 'absent'"),
        (["times", "9"], "[Vv]ersion 9"),
        (["times", "canary"], "no label 'canary'"),
    ],
)
def test_what_is_not_served_has_no_config_and_no_statistics(client, call, model, mention):
    with pytest.raises(InferenceServerException, match=mention):
        getattr(client, call)(*model)


def test_an_unloaded_model_answers_in_no_process_until_it_is_loaded(pair, admin):
    def statuses():
        return {post(pair, "a%2Fb%20c:predict").status_code for _ in range(16)}

    for _ in range(2):  # again, it changes nothing
        admin.unload_model("a/b c")
        assert statuses() == {404} and not admin.is_model_ready("a/b c")
    assert post(pair, "times:predict").ok
    for _ in range(2):
        admin.load_model("a/b c")
        assert statuses() == {200}


def test_a_load_finds_a_new_version_or_says_why_not(models, base, pair, admin):
    try:
        admin.unload_model("a/b c")
        (base / "1").rename(base / "aside")
        shutil.copytree(models / "times/2", base / "2")
        graph = base / "2" / "saved_model.pb"
        whole = graph.read_bytes()
        graph.write_bytes(whole[:50])
        with pytest.raises(InferenceServerException, match=r"saved_model\.pb") as caught:
            admin.load_model("a/b c")
        assert str(base) not in str(caught.value)
        graph.write_bytes(whole)
        admin.load_model("a/b c")
        assert answer(post(pair, "a%2Fb%20c:predict")) == {"predictions": [2]}
    finally:
        shutil.rmtree(base / "2")
        (base / "aside").rename(base / "1")
        admin.load_model("a/b c")
    assert answer(post(pair, "a%2Fb%20c:predict")) == {"predictions": [1]}


def test_refused_loads(admin):
    for call, mention in [
        (lambda: admin.load_model("absent"), "'absent'"),
        (lambda: admin.unload_model("absent"), "'absent'"),
        (lambda: admin.load_model("times", config="{}"), "'config' is not supported"),
        (lambda: admin.load_model("times", files={"file:1/a": b"a"}), "'file:1/a' is not"),
        (lambda: admin.unload_model("times", headers={"x-real-ip": "203.0.113.7"}), "proxy"),
    ]:
        with pytest.raises(InferenceServerException, match=mention):
            call()
    assert admin.is_model_ready("times")


def test_kserves_form_of_the_calls(pair):
    name = b"\n\5a/b c"  # as field 1
    for verb, is_ready in (("Unload", False), ("Load", True)):
        call = channel(pair).unary_unary(f"/inference.GRPCInferenceService/RepositoryModel{verb}")
        assert call(name) == name + b"\x10\1"
        assert get(pair, "/v2/models/a%2Fb%20c/ready").ok == is_ready


@pytest.mark.parametrize(
    ("body", "mention"), [(b"{", "JSON"), (b"[]", "object"), (b'{"parameters": 1}', "parameters")]
)
def test_a_bad_body_unloads_nothing(pair, body, mention):
    assert mention in refusal(post(pair, UNLOAD, body))
    assert post(pair, "a%2Fb%20c:predict").ok


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Forwarded-For": "203.0.113.7"},
        {"Forwarded": "for=203.0.113.7"},
        {"Origin": "https://example.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "example.test:8501"},
    ],
    ids=str,
)
def test_without_a_key_neither_a_proxy_nor_a_web_page_may_call(pair, headers):
    for path in (LOAD, UNLOAD):
        assert "admin_keys_file" in refusal(post(pair, path, b"", headers=headers), 403)
    assert post(pair, "a%2Fb%20c:predict").ok


def test_a_labelled_model_comes_back(lone):
    config = {"name": "stats", "base_path": str(DIGITS), "model_platform": "tensorflow"}
    listed = {"config": [config | {"version_labels": {"stable": 2}}]}
    management(lone).HandleReloadConfigRequest(
        ReloadConfigRequest(config={"model_config_list": listed})
    )
    for verb, status in (("unload", 503), ("load", 200)):
        answer(post(lone, f"/v2/repository/models/stats/{verb}", b""))
        assert get(lone, "/v2/models/stats/versions/stable/ready").status_code == status


def test_allow_remote_reload_admits_a_proxy_but_no_web_page(lone):
    load, page = "/v2/repository/models/stats/load", {"Origin": "https://example.test"}
    assert "web page" in refusal(post(lone, load, b"", headers=page), 403)
    assert answer(post(lone, load, b"", headers={"X-Forwarded-For": "203.0.113.7"})) == {}


def test_an_unload_waits_for_requests_and_ends_though_its_caller_has_left(lone):
    def state():
        return answer(get(lone, "/v1/models/stats"))["model_version_status"][0]["state"]

    with connect(lone) as waiting:
        waiting.sendall(raw_post("/v1/models/stats:predict", {"instances": [[0] * 64]}))
        eventually(lambda: in_flight(lone))
        unload = channel(lone).unary_unary("/inference.GRPCInferenceService/RepositoryModelUnload")
        call = unload.future(b"\x12\5stats")
        eventually(lambda: state() == "UNLOADING")
        assert call.cancel()
        eventually(lambda: "CANCELLED" in lone.log())
    eventually(lambda: state() == "END")
    answer(post(lone, "/v2/repository/models/stats/load", b""))
    assert state() == "AVAILABLE"
