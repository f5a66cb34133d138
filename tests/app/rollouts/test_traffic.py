"""A model's table divides its requests among versions."""

from collections import Counter

import pytest

from tests.support.clients import (
    answer,
    as_windows_saves,
    entry,
    failed_start,
    get,
    metric,
    model_config,
    output,
    post,
    predict_request,
    prediction,
    write,
)
from tests.support.serving import DIGITS, eventually, serve
from tests.support.traffic import publish, serving, traffic

QUICKLY = "--file_system_poll_wait_seconds=0.1"
KEYS = [f"user-{number}" for number in range(60)]


def versions_by_key(operator):
    return {key: operator.factor(**{"X-Routing-Key": key}) for key in KEYS}


def is_refused(operator):
    return metric(operator.server, "savedserve_config_refused", file="settings_file")


def test_a_key_keeps_its_version_on_every_protocol_and_a_raise_only_gains_keys(operator):
    operator.start(1, "traffic = { 1 = 70, 2 = 30 }")
    operator.publish(2)
    operator.await_versions(1, 2)
    before = versions_by_key(operator)
    assert 8 <= Counter(before.values())[2] <= 30
    stub, request = prediction(operator.server), predict_request(operator.name, x=[1.0])
    infer = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]}
    for key, version in list(before.items())[:20]:
        reply = stub.Predict(request, metadata=[("x-routing-key", key)])
        assert (output(reply), reply.model_spec.version.value) == ([version], version)
        path, headers = f"/v2/models/{operator.name}/infer", {"X-Routing-Key": key}
        reply = post(operator.server, path, infer, headers=headers)
        assert reply.json()["outputs"][0]["data"] == [version]
        assert int(reply.headers["X-Model-Version"]) == version
    for version in (1, 2):
        eventually(lambda version=version: operator.factor() == version)
    assert {operator.factor("/versions/2") for _ in range(10)} == {2}

    operator.set("traffic = { 1 = 30, 2 = 70 }")
    after = versions_by_key(operator)
    assert {(before[key], after[key]) for key in KEYS} == {(1, 1), (1, 2), (2, 2)}
    share = metric(operator.server, "savedserve_traffic_share", model=operator.name, version="2")
    assert share == pytest.approx(0.7)


def test_a_version_outside_the_split_takes_no_traffic(operator):
    operator.start(1, "traffic = { 1 = 100 }")
    operator.publish(3)
    operator.await_versions(1, 3)
    assert {operator.factor() for _ in range(20)} == {1}
    operator.set("rollout = 'immediate'")
    operator.await_versions(3)
    assert operator.factor() == 3


def test_an_error_and_a_status_name_their_version_too(operator):
    operator.start()
    reply = operator.ask("text")
    assert (reply.status_code, reply.headers["X-Model-Version"]) == (400, "1")
    for path, version in [
        ("", "1"),
        ("/versions/1", "1"),
        ("/versions/2", None),
        ("/labels/x", None),
    ]:
        reply = get(operator.server, f"/v1/models/{operator.name}{path}")
        assert reply.headers.get("X-Model-Version") == version


def test_a_bad_edit_changes_nothing(operator):
    operator.start(1, "traffic = { 1 = 1 }")
    operator.publish(2)
    operator.await_versions(1, 2)
    for line, cause in [
        ("traffic = { 2 = -1 }", "line 2: the traffic of '2' must be a number"),
        ("traffic = { stable = 1 }", "names the label 'stable'"),
        ("traffic = { 2 = 1, 9 = 1 }", "has no version 9"),
    ]:
        operator.edit(f"[models.{operator.name}]\n{line}")
        eventually(lambda cause=cause: cause in operator.server.log())
        assert is_refused(operator)
        assert {operator.factor() for _ in range(10)} == {1}
    operator.edit(as_windows_saves(f"[models.{operator.name}]\ntraffic = {{ 2 = 1 }}\n"))
    eventually(lambda: operator.factor() == 2 and not is_refused(operator))


def test_a_canary_and_its_rollback_lose_no_request(tmp_path):
    """By labels, whose versions the policy would not load."""
    config = f"""model_config_list {{ config {{ name: "digits" base_path: "{DIGITS}"
        model_platform: "tensorflow" model_version_policy {{ specific {{ versions: 1 }} }}
        version_labels {{ key: "stable" value: 1 }} }} }}"""
    settings = tmp_path / "savedserve.toml"

    def divide(weights):
        write(settings, f"[models.digits]\ntraffic = {{ {weights} }}")

    divide("stable = 1")
    flags = f"--model_config_file={write(tmp_path / 'models', config)}", "--processes=2"
    with (
        serve(*flags, f"--settings_file={settings}", QUICKLY) as server,
        traffic(server.url, server.address) as clients,
    ):
        divide("stable = 1, 2 = 1")
        clients.flows(2)
        clients.flows(1)
        divide("stable = 1")
        eventually(lambda: serving(server) == {1})
        rolled_back = len(clients.answers) + clients.clients
        clients.flows(1)
        after_rollback = {export for _, export in clients.answers[rolled_back:]}
        assert get(server, "/v1/models/digits/labels/stable").headers["X-Model-Version"] == "1"
    assert not clients.failures
    assert after_rollback == {1}


def test_a_label_that_has_lost_its_version_blocks_no_edit_and_no_unload(tmp_path, exports):
    for name in "ab":
        publish(exports / "1", tmp_path / name / "1")
    label = 'version_labels { key: "stable" value: 1 }'
    config = model_config(entry("a", tmp_path / "a", label), entry("b", tmp_path / "b"))
    settings = write(tmp_path / "savedserve.toml", "[models.a]\ntraffic = { stable = 1 }")
    flags = f"--model_config_file={write(tmp_path / 'models', config)}", "--processes=1"
    with serve(*flags, f"--settings_file={settings}", QUICKLY) as server:
        publish(exports / "2", tmp_path / "a" / "2")
        write(settings, "")
        eventually(lambda: serving(server, "a") == {2})
        answer(post(server, "/v2/repository/models/b/unload", {}))
        write(settings, "[models.a]\npinned = true")
        eventually(lambda: server.log().count("Applied the changes") == 2)


def test_a_bad_table_stops_the_start(tmp_path):
    settings = write(tmp_path / "s.toml", "[models.digits]\ntraffic = { 1 = 1 }\nshadow = 1")
    said = failed_start(f"--settings_file={settings}", f"--model_repository={DIGITS.parent}")
    assert "gives traffic to its shadow" in said
