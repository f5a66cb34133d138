"""The repository's decisions, without a server."""

import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.errors import InvalidInput, LoadError
from engine.serving.lifecycle import VersionPolicy
from engine.serving.lifecycle.policy import next_action
from engine.serving.sources.candidates import Candidate, examine
from engine.serving.sources.copies import (
    FileState,
    Fingerprint,
    fingerprint,
    is_unfinished_text,
    refuse_unfinished_assets,
)
from engine.serving.sources.storage import LocalStorage, checked_base_path, list_models, numbered

VERSIONS = st.sets(st.integers(0, 5))
TEXT = "".join(f"wörd{number}\r\n" for number in range(2000)).encode()


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        pytest.param(VersionPolicy(), {10}, id="latest, as numbers"),
        pytest.param(VersionPolicy(latest=2), {10, 9}, id="latest two"),
        pytest.param(VersionPolicy(latest=None), {10, 9, 0}, id="all"),
        pytest.param(VersionPolicy(specific=frozenset({0, 4})), {0}, id="specific, one absent"),
    ],
)
def test_wanted_versions(policy, expected):
    assert policy.wanted([9, 0, 10]) == expected


@pytest.mark.parametrize(
    ("wanted", "available", "held_back", "expected"),
    [
        pytest.param({2, 3}, set(), set(), ("load", 3), id="highest loads first"),
        pytest.param({2}, {1}, set(), ("load", 2), id="load before the last goes"),
        pytest.param({3}, {1, 2}, set(), ("unload", 1), id="lowest unloads first"),
        pytest.param({2}, {1}, {2}, None, id="a broken version leaves the old one"),
        pytest.param(set(), {1}, set(), ("unload", 1), id="nothing wanted"),
    ],
)
def test_next_action(wanted, available, held_back, expected):
    assert next_action(wanted, available, held_back) == expected


@given(wanted=VERSIONS.filter(bool), available=VERSIONS.filter(bool), held_back=VERSIONS)
def test_actions_reach_the_wanted_set_and_always_leave_a_version(wanted, available, held_back):
    reachable = wanted - (held_back - available)
    while action := next_action(wanted, available, held_back):
        available = available ^ {action[1]}
        assert available
    assert available == reachable if reachable else len(available) == 1


def test_version_names():
    names = ["v7", "8.tmp", "00000123", "123", "0", "٣", str(2**63), str(2**63 - 1), "9" * 5000]
    assert numbered(names) == {123: "123", 0: "0", 2**63 - 1: str(2**63 - 1)}


def test_a_model_is_a_visible_folder_with_a_version(tmp_path):
    for folder in ("a/1", ".hidden/1", "empty", "notes/drafts"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "README").touch()
    assert list_models(str(tmp_path)) == {"a": str(tmp_path / "a")}


@pytest.mark.parametrize(
    ("given_path", "expected"),
    [
        ("file:///models/m/", "/models/m"),
        ("s3://bucket/models/m/", "s3://bucket/models/m"),
        ("gs://bucket", "gs://bucket"),
    ],
)
def test_base_paths(given_path, expected):
    assert checked_base_path("m", given_path) == expected


@pytest.mark.parametrize(
    "path", ["", "hdfs://a/m", "s3://", "s3://b/../m", "s3://b//m", "gs://b@c"]
)
def test_bad_base_paths(path):
    with pytest.raises(InvalidInput, match="'m'"):
        checked_base_path("m", path)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        pytest.param(bytes(30), True, id="only allocated"),
        pytest.param(TEXT[:-1] + b"\0", True, id="all but the last byte"),
        pytest.param(TEXT[:2] + bytes(99), True, id="cut within a character"),
        pytest.param(TEXT[:4096] + bytes(4096) + TEXT[8192:], True, id="chunks out of order"),
        pytest.param(TEXT, False, id="whole"),
        pytest.param(b"", False, id="empty"),
        pytest.param(b"a\n\0\nb\n", False, id="a zero byte as a token"),
        pytest.param("a\nb\n".encode("utf-16-le"), False, id="UTF-16"),
        pytest.param(b"\0\0\x80?" + bytes(9000), False, id="one-hot floats"),
        pytest.param(b"\x08\x01" + bytes(9000), False, id="binary"),
    ],
)
def test_unfinished_text(data, expected):
    assert is_unfinished_text(data) == expected


def files(age=0.0, has_holes=False, is_doubtful=False, **sizes):
    paths = {"graph": "saved_model.pb", "asset": "assets/words.txt", "notes": "README"}
    paths["extra"] = "assets.extra/tf_serving_warmup_requests"
    changed = time.time_ns() - int(age * 1e9) if age else 0
    states = {paths[k]: FileState(n, changed, 0) for k, n in sizes.items()}
    return Fingerprint(states, has_holes, is_doubtful)


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        pytest.param(files(graph=1, asset=9), True, id="the asset grew"),
        pytest.param(files(graph=1, asset=9, notes=1), True, id="and other files came"),
        pytest.param(files(graph=1, asset=5, notes=1), False, id="only other files came"),
        pytest.param(files(graph=1, asset=5, extra=1), True, id="warm-up requests came"),
        pytest.param(files(graph=2, asset=9), False, id="another model was put in its place"),
        pytest.param(files(graph=1), False, id="it is being deleted"),
    ],
)
def test_a_stalled_copy_resumes(later, expected):
    assert later.resumes(files(graph=1, asset=5)) == expected


@pytest.mark.parametrize(
    ("first", "name", "second", "expected"),
    [
        pytest.param(b"whole", "saved_model.pb", b"graph", True, id="a SavedModel follows"),
        pytest.param(b"head" + bytes(5000), "model.tflite", b"x" * 5004, True, id="zeros fill"),
        pytest.param(b"whole", "model.tflite", b"other", False, id="a loaded version stays"),
    ],
)
def test_a_tflite_copy_resumes(tmp_path, first, name, second, expected):
    (tmp_path / "model.tflite").write_bytes(first)
    os.utime(tmp_path / "model.tflite", (0, 0))
    earlier = fingerprint(tmp_path)
    (tmp_path / name).write_bytes(second)
    assert fingerprint(tmp_path).resumes(earlier) == expected


def test_a_tflite_file_that_is_being_written_is_held_back(tmp_path):
    with (tmp_path / "model.tflite").open("wb"), pytest.raises(LoadError, match="not whole"):
        refuse_unfinished_assets(tmp_path, None)


@pytest.mark.parametrize(
    ("found", "urgent", "expected"),
    [
        pytest.param({"age": 0.1}, True, 0, id="start-up does not wait"),
        pytest.param({"age": 0.1, "asset": 1}, True, 0.4, id="except for fresh assets"),
        pytest.param({"age": 20}, False, 0.5, id="the file server's clock may be behind"),
        pytest.param({"age": -20}, False, 0.5, id="or ahead"),
        pytest.param({"age": 3600}, False, 0, id="a rollback does not wait"),
        pytest.param({"age": 10, "has_holes": True}, True, 20, id="holes"),
        pytest.param({"age": 3, "is_doubtful": True}, False, 7, id="doubt"),
        pytest.param({"age": 3, "is_doubtful": True}, True, 0, id="unless nothing serves"),
    ],
)
def test_quiet_time(monkeypatch, found, urgent, expected):
    monkeypatch.setattr(time, "time", lambda: 1e6)
    monkeypatch.setattr(time, "time_ns", lambda: 10**15)
    assert files(graph=1, **found).quiet_seconds(urgent=urgent) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        pytest.param("assets/a", b"a\nb", False, id="no last line end"),
        pytest.param("assets/a", b"", True, id="just created"),
        pytest.param("assets/a", b"a" * 8192, True, id="whole blocks"),
        pytest.param("assets/a", b"\1\2" + bytes(5000), True, id="preallocated"),
        pytest.param("assets/a", b"\1\2" + bytes(9), False, id="a few zeros"),
        pytest.param("saved_model.pb", b"a" * 8192, False, id="the loader judges a graph"),
        pytest.param("assets.extra/a", b"a", False, id="extras"),
    ],
)
def test_signs_of_a_stalled_copy(tmp_path, name, data, expected):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(data)
    assert fingerprint(tmp_path).is_doubtful == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        pytest.param({}, False, id="the same files"),
        pytest.param({"assets/a": TEXT[:11]}, True, id="a short start"),
        pytest.param({"assets/a": (TEXT * 999)[:-1]}, True, id="a long start"),
        pytest.param({"assets/a": TEXT * 1001}, False, id="more words"),
        pytest.param({"assets/a": b"fewer\nand others\n"}, False, id="other words"),
        pytest.param({"assets/b": TEXT[:11]}, False, id="another asset"),
    ],
)
def test_a_version_that_falls_short_of_the_served_one(tmp_path, change, expected):
    whole = {"assets/a": TEXT * 999}
    for folder, contents in {"1": whole, "2": whole | change}.items():
        for name, data in contents.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_bytes(data)
    storage = LocalStorage(str(tmp_path))
    served = Candidate(storage, "1", storage.fingerprint("1"), 0)
    assert examine(storage, "2", served).is_doubtful == expected
    assert not examine(storage, "2", None).is_doubtful


def test_a_graph_with_a_chunk_missing_has_holes(tmp_path):
    with (tmp_path / "saved_model.pb").open("wb", buffering=0) as file:
        file.seek(1 << 20)
        file.write(TEXT)
        if os.fstat(file.fileno()).st_blocks * 512 > 1 << 20:
            pytest.skip("this file system has no holes")
        assert fingerprint(tmp_path).has_holes
        file.seek(0)
        file.write(b"x" * (1 << 20))
    assert not fingerprint(tmp_path).has_holes


def test_links_are_followed_inside_the_version_only(tmp_path):
    version, outside = tmp_path / "1", tmp_path / "outside"
    (version / "..data" / "assets").mkdir(parents=True)
    outside.write_bytes(bytes(9))
    (version / "assets").symlink_to("..data/assets")  # as Kubernetes mounts a volume
    for name, target in {"a": version, "b": version, "up": tmp_path, "file": outside}.items():
        (version / "assets" / name).symlink_to(target)
    assert fingerprint(version).assets.keys() == {f"assets/{n}" for n in ("a", "b", "up", "file")}
    refuse_unfinished_assets(version, None)
    (version / "assets" / "words").write_bytes(bytes(9))
    with pytest.raises(LoadError, match="assets/words is not whole"):
        refuse_unfinished_assets(version, None)


def test_a_version_that_links_to_itself_has_no_files(tmp_path):
    (tmp_path / "1").symlink_to("1")
    assert fingerprint(tmp_path / "1").files == {}
