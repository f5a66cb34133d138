"""Starts on models that are absent or broken, and edits that change what a version means."""

import shutil

import grpc
import pytest
import requests
import tensorflow as tf
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from engine.errors import LoadError
from engine.serving.lifecycle import VersionPolicy
from engine.serving.lifecycle.status import without_paths
from engine.serving.sources.copies import is_unfinished_text, refuse_unfinished_assets
from engine.serving.sources.storage import list_models, numbered, why_no_version, why_not_models
from tests.support.clients import entry, get, model_config, post, write
from tests.support.serving import DIGITS, eventually, serve
from tests.support.traffic import ask_rest, fails, publish, serving, statuses

POLLING = ["--model_config_file_poll_wait_seconds=0.1", "--file_system_poll_wait_seconds=0.1"]
WORDS = b"".join(b"word%d\n" % number for number in range(300))


def readiness(server):
    """By REST, which gRPC's health service must agree with."""
    try:
        is_ready = get(server, "/health/ready").ok
    except requests.ConnectionError:
        return None
    with grpc.insecure_channel(server.address) as channel:
        status = HealthStub(channel).Check(HealthCheckRequest(), timeout=60).status
    return is_ready if is_ready == (status == HealthCheckResponse.SERVING) else None


def break_version(folder):
    folder.mkdir(parents=True)
    (folder / "saved_model.pb").write_bytes((DIGITS / "1" / "saved_model.pb").read_bytes()[:999])


def configured(tmp_path, *entries):
    return f"--model_config_file={write(tmp_path / 'config', model_config(*entries))}"


@pytest.mark.parametrize("relaxed", [False, True])
def test_models_that_cannot_serve_hold_up_readiness_but_not_the_others(tmp_path, relaxed):
    (tmp_path / "empty").mkdir()
    break_version(tmp_path / "broken" / "1")
    names = ["absent", "empty", "broken"]
    config = configured(tmp_path, entry("digits", DIGITS), *(entry(n, tmp_path / n) for n in names))
    with serve(config, *POLLING, f"--ready_needs_all_models={not relaxed}", wait=False) as server:
        eventually(lambda: readiness(server) is not None)
        assert (readiness(server), ask_rest(server.url)) == (relaxed, 2)
        for name in names[:2]:
            publish(DIGITS / "1", tmp_path / name / "2")
        configured(tmp_path, entry("digits", DIGITS), *(entry(n, tmp_path / n) for n in names[:2]))
        eventually(lambda: readiness(server))
        configured(tmp_path, entry("digits", DIGITS), entry("broken", tmp_path / "broken"))
        eventually(lambda: serving(server, "absent") == set())
        assert readiness(server)


def test_a_server_that_has_lost_its_last_version_is_unready(tmp_path):
    publish(DIGITS / "1", tmp_path / "digits" / "1")
    with serve(f"--model_repository={tmp_path}", *POLLING) as server:
        shutil.rmtree(tmp_path / "digits" / "1")
        eventually(lambda: readiness(server) is False)
        publish(DIGITS / "1", tmp_path / "digits" / "+2")
        eventually(lambda: readiness(server))
        assert serving(server) == {2}


def test_a_restart_serves_the_newest_good_version_and_hides_paths(tmp_path):
    base = tmp_path / "my models" / "digits"
    for version in (1, 2):
        publish(DIGITS / str(version), base / str(version))
    for version in (3, 4):
        break_version(base / str(version))
    admins = f"--admin_keys_file={write(tmp_path / 'keys', 'key')}"
    with serve(f"--model_repository={base.parent}", admins) as server:
        assert (serving(server), ask_rest(server.url)) == ({2}, 2)
        assert "OLDER version 2, because [3, 4]" in server.log()
        assert statuses(server)[4] == ("END", "4/saved_model.pb is truncated.")
        for headers in ({}, {"x-api-key": "key"}):
            status = get(server, "/v1/models/digits", headers=headers)
            index = post(server, "/v2/repository/index", {}, headers=headers)
            assert [str(tmp_path) in reply.text for reply in (status, index)] == [bool(headers)] * 2


def test_a_new_base_path_serves_its_own_files_and_an_overwrite_is_reported(tmp_path):
    for export in (1, 2):
        publish(DIGITS / str(export), tmp_path / f"at{export}" / "7")
    with serve(configured(tmp_path, entry("digits", tmp_path / "at1")), *POLLING) as server:
        configured(tmp_path, entry("digits", tmp_path / "at2"))
        eventually(lambda: ask_rest(server.url) == 2)
        shutil.copytree(DIGITS / "1", tmp_path / "at2" / "7", dirs_exist_ok=True)
        fails(server, 7, "overwritten")
        assert (serving(server), ask_rest(server.url)) == ({7}, 2)


def test_a_moved_label_keeps_its_version_until_the_new_one_serves(tmp_path):
    base = tmp_path / "digits"
    for version in (1, 5):
        publish(DIGITS / "1", base / str(version))

    def edit(version):
        policy = f"model_version_policy {{ specific {{ versions: [{version}, 5] }} }}"
        label = f'version_labels {{ key: "live" value: {version} }}'
        return configured(tmp_path, entry("digits", base, policy + label))

    with serve(edit(1), *POLLING, "--allow_version_labels_for_unavailable_models") as server:
        eventually(lambda: serving(server) == {1, 5})
        break_version(base / "2")
        edit(2)
        fails(server, 2, "truncated")
        assert ask_rest(server.url, model="digits/labels/live") == 1
        shutil.copytree(DIGITS / "2", base / "2", dirs_exist_ok=True)
        eventually(lambda: ask_rest(server.url, model="digits/labels/live") == 2)
        eventually(lambda: serving(server) == {2, 5})


def test_a_version_may_not_disable_a_signature_that_is_being_answered(tmp_path):
    def export(version, **others):
        spec = [tf.TensorSpec([None], tf.string)]
        functions = {"serving_default": tf.strings.length, **others}
        signatures = {n: tf.function(lambda x, f=f: f(x), spec) for n, f in functions.items()}
        tf.saved_model.save(tf.Module(), str(tmp_path / f"{version}"), signatures)
        publish(tmp_path / f"{version}", tmp_path / "m" / str(version))

    export(1, other=tf.strings.upper, train=tf.io.matching_files)
    with serve("--model_name=m", f"--model_base_path={tmp_path / 'm'}", *POLLING) as server:
        export(2, other=tf.io.matching_files)
        fails(server, 2, "'other' needs ops .* MatchingFiles", "m")
        export(3, other=tf.strings.lower, train=tf.io.matching_files)
        eventually(lambda: serving(server, "m") == {3})


@pytest.mark.parametrize(
    ("policy", "stalled", "wanted"),
    [
        (VersionPolicy(), set(), {4}),
        (VersionPolicy(), {4, 3}, {4, 3, 2}),
        (VersionPolicy(latest=2), {4}, {4, 3}),
        (VersionPolicy(specific=frozenset({4})), {4}, {4}),
    ],
)
def test_what_stands_in_while_nothing_serves(policy, stalled, wanted):
    assert policy.wanted_at_first([1, 2, 3, 4], stalled) == wanted


def test_a_known_model_survives_a_failed_read_of_its_folder(tmp_path):
    (tmp_path / "m").symlink_to(tmp_path / "m")
    assert (list_models(tmp_path), list(list_models(tmp_path, {"m", "gone"}))) == ({}, ["m"])


def test_version_names():
    assert numbered(["+2", "007", "v1", "-1", "1.5", "1_0", "+"]) == {2: "+2", 7: "007"}


@pytest.mark.parametrize(
    ("names", "hint"),
    [
        (["saved_model.pb", "variables"], "saved_model.pb itself"),
        (["v0.1"], "['v0.1']"),
        (["3"], "only [3]"),
        ([], "/base/1"),
    ],
)
def test_hints_for_a_base_path(names, hint):
    assert hint in why_no_version("/base", names)


def test_hints_for_a_folder_of_models(tmp_path):
    shutil.copytree(DIGITS / "1", tmp_path / "flat")
    assert "saved_model.pb itself" in why_not_models(str(tmp_path))[0]
    assert "model_base_path" in why_not_models(str(DIGITS))[0]
    assert why_not_models(str(DIGITS.parent)) == []


@pytest.mark.parametrize(
    ("message", "public"),
    [
        ("/srv/my models/m/2/assets/a is missing.", "2/assets/a is missing."),
        ("/srv/my models/m cannot be listed.", "The base path cannot be listed."),
        ("No such file: '/var/cache/x/y' (at 'a/b')", "No such file: 'y' (at 'a/b')"),
        ("GET https://store.example/bucket/key failed", "GET key failed"),
    ],
)
def test_paths_are_taken_out(message, public):
    assert without_paths(message, "/srv/my models/m") == public


@pytest.mark.parametrize(
    ("data", "stays_out"),
    [
        pytest.param(WORDS[:1000], True, id="cut in mid-line"),
        pytest.param(WORDS[:1001], False, id="cut before a line break"),
        pytest.param(WORDS[:1002], False, id="fewer words"),
        pytest.param(WORDS + b"new", False, id="more words"),
        pytest.param(b"other" + WORDS[5:1000], False, id="other words"),
    ],
)
def test_a_vocabulary_that_is_the_start_of_the_served_one(tmp_path, data, stays_out):
    assert WORDS[1001:1002] == b"\n"
    for version, content in (("1", WORDS), ("2", data)):
        (tmp_path / version / "assets").mkdir(parents=True)
        (tmp_path / version / "assets" / "words").write_bytes(content)
    try:
        refuse_unfinished_assets(tmp_path / "2", tmp_path / "1")
    except LoadError as error:
        assert stays_out and "mid-line" in str(error)
    else:
        assert not stays_out


@pytest.mark.parametrize("length", [4, 500, 5000])
def test_a_run_of_nuls_in_a_vocabulary(length):
    assert is_unfinished_text(WORDS[:900] + bytes(length) + b"\1" + WORDS[900:])
    assert not is_unfinished_text(WORDS.decode().encode("utf-32"))
