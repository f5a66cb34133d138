"""API keys, on both protocols."""

import pytest
import requests
import tritonclient.grpc
import tritonclient.http
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tensorflow_serving.apis import model_management_pb2
from tritonclient.grpc import InferenceServerClient

from tests.support.clients import (
    ONE,
    answer,
    as_windows_saves,
    channel,
    connect,
    failed_start,
    fails,
    get,
    head,
    management,
    metric,
    output,
    post,
    predict_request,
    prediction,
    raw_reply,
    refusal,
    write,
)
from tests.support.serving import eventually, serve
from tests.support.triton import connected

USER, OTHER, ADMIN = "user-SECRET", "other-SECRET", "admin-SECRET"


@pytest.fixture(scope="module")
def guarded(times, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    users = as_windows_saves(f"{USER}\n\n# the other team\n  {OTHER} \n")
    with serve(
        *times,
        f"--api_keys_file={write(folder / 'users', users)}",
        f"--admin_keys_file={write(folder / 'admins', ADMIN)}",
        "--rest_api_enable_cors_support",
        "--log_requests",
        "--log_level=debug",
    ) as server:
        yield server
        assert "SECRET" not in server.log()


def predict(server, headers):
    request = predict_request("times", x=[1.0])
    return output(prediction(server).Predict(request, metadata=list(headers.items())))


def reload(server, models, key):
    model = {"name": "times", "base_path": str(models / "times"), "model_platform": "tensorflow"}
    request = model_management_pb2.ReloadConfigRequest(
        config={"model_config_list": {"config": [model]}}
    )
    call = management(server).HandleReloadConfigRequest
    return call(request, metadata=[("x-api-key", key)]).status.error_code


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": f"Bearer {USER}"},
        {"authorization": f"bearer {OTHER}"},
        {"x-api-key": USER},
        {"x-api-key": ADMIN},
    ],
)
def test_a_key_admits(guarded, headers):
    assert answer(post(guarded, "times:predict", headers=headers)) == {"predictions": [3]}
    assert predict(guarded, headers) == [3]


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"x-api-key": ""},
        {"x-api-key": USER[:-1]},
        {"x-api-key": USER + "s"},
        {"x-api-key": "# the other team"},
        {"authorization": USER},
        {"authorization": f"Basic {USER}"},
    ],
)
def test_nothing_else_does(guarded, headers):
    response = post(guarded, "times:predict", headers=headers)
    assert "SECRE" not in refusal(response, 401)
    assert response.headers["WWW-Authenticate"] == "Bearer"
    with fails("UNAUTHENTICATED"):
        predict(guarded, headers)


def test_keys_reach_no_log(guarded):
    for key in (USER, "wrong-SECRET"):
        headers = {"authorization": f"Bearer {key}", "x-request-id": f"{len(key)}-long"}
        post(guarded, f"times:predict?key={key}", headers=headers)
        assert f"{len(key)}-long" in guarded.log()
    assert "SECRET" not in guarded.log()


def test_only_probes_are_open(guarded):
    document = answer(get(guarded, "/openapi.json", headers={"x-api-key": USER}))
    still_open = set()
    for path, operations in document["paths"].items():
        url = guarded.url + path.format(name="times", version=3, label="any")
        for method in operations:
            if requests.request(method, url, json=ONE).status_code != 401:
                still_open.add(path)
            assert (operations[method].get("security", document["security"]) == []) == (
                path in still_open
            )
    probes = {f"{root}/health/{kind}" for root in ("", "/v2") for kind in ("live", "ready")}
    assert still_open == {"/", *probes}
    health = health_pb2_grpc.HealthStub(channel(guarded)).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    triton = InferenceServerClient(guarded.address)
    assert triton.is_server_live() and triton.is_server_ready()
    with pytest.raises(Exception, match="UNAUTHENTICATED"):
        triton.get_model_repository_index()


def test_a_stranger_is_refused_before_its_body_comes(guarded):
    with connect(guarded) as connection:
        connection.sendall(head("/v1/models/times:predict", 1 << 20))
        assert raw_reply(connection)[0] == 401


def test_a_browser_may_ask_to_send_a_key(guarded):
    url = f"{guarded.url}/v1/models/times:predict"
    response = requests.options(url, headers={"Origin": "https://example.test"})
    assert response.ok and "Authorization" in response.headers["Access-Control-Allow-Headers"]
    assert post(guarded, "times:predict").headers["Access-Control-Allow-Origin"] == "*"


def test_reloading_needs_an_admin_key(guarded, models):
    assert reload(guarded, models, ADMIN) == 0
    with fails("PERMISSION_DENIED", "admin_keys_file"):
        reload(guarded, models, USER)
    with fails("UNAUTHENTICATED"):
        reload(guarded, models, "")


@pytest.mark.parametrize("triton", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_loading_and_unloading_need_an_admin_key(guarded, triton):
    with connected(triton, guarded) as client:
        for call in (client.unload_model, client.load_model):
            with pytest.raises(Exception, match=r"401|UNAUTHENTICATED"):
                call("times")
            with pytest.raises(Exception, match="needs a key from admin_keys_file"):
                call("times", headers={"x-api-key": USER})
        anywhere = {"x-api-key": ADMIN, "x-forwarded-for": "203.0.113.7", "origin": "null"}
        client.unload_model("times", headers=anywhere)
        assert not client.is_model_ready("times", headers={"x-api-key": USER})
        client.load_model("times", headers=anywhere)
        for call in (client.get_model_config, client.get_inference_statistics):
            assert call("times", headers={"x-api-key": USER})
            with pytest.raises(Exception, match=r"401|UNAUTHENTICATED"):
                call("times")


def test_admin_keys_alone_leave_inference_open(times, models, tmp_path):
    with serve(*times, f"--admin_keys_file={write(tmp_path / 'admins', ADMIN)}") as server:
        assert predict(server, {}) == [3]
        assert metric(server, "savedserve_requests_total") == 1
        with fails("UNAUTHENTICATED"):
            reload(server, models, USER)


def test_keys_change_without_a_restart(times, models, tmp_path):
    file = write(tmp_path / "users", USER)
    with serve(*times, f"--api_keys_file={file}") as server:

        def admits(key):
            return post(server, "times:predict", headers={"x-api-key": key}).ok

        with fails("PERMISSION_DENIED"):
            reload(server, models, USER)
        write(file, OTHER)
        eventually(lambda: admits(OTHER))
        assert not admits(USER)
        file.unlink()
        eventually(lambda: "The keys stay as they are" in server.log())
        assert admits(OTHER)
        write(file, "")
        eventually(lambda: not admits(OTHER))
        assert not admits("")


@pytest.mark.parametrize(
    ("text", "mention"), [("# none yet\n", "holds no key"), ("a\nname SECRET\n", "line 2")]
)
def test_a_bad_key_file_stops_the_start(times, tmp_path, text, mention):
    said = failed_start(*times, f"--api_keys_file={write(tmp_path / 'users', text)}")
    assert mention in said and str(tmp_path) in said and "SECRET" not in said
