"""`published_v1` is a stored version of format 1, with sha256sum's checksums. Never change it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from engine.errors import LoadError
from engine.serving.sources import manifest
from engine.serving.sources.copies import fingerprint, refuse_unfinished_assets
from engine.serving.sources.manifest import MANIFEST, encode, measure, read_manifest
from engine.serving.sources.publishing import list_files

STORED = Path(__file__).with_name("published_v1")
WORDS = "assets/words.txt"
ENTRY = json.loads((STORED / MANIFEST).read_text())["files"][WORDS]


@pytest.fixture
def version(tmp_path):
    return shutil.copytree(STORED, tmp_path / "1")


def test_format_1_is_read_and_written_as_stored():
    measured = {name: measure(STORED / name) for name in list_files(STORED)}
    assert read_manifest(STORED) == measured
    assert encode(measured) == (STORED / MANIFEST).read_bytes()
    refuse_unfinished_assets(STORED, None)


def test_an_editors_line_ends_and_unknown_members_do_no_harm(version):
    document = json.loads((STORED / MANIFEST).read_text()) | {"note": "x"}
    document["files"][WORDS]["owner"] = "y"
    (version / MANIFEST).write_text(json.dumps(document, indent=1), "utf-8-sig", newline="\r\n")
    assert read_manifest(version) == read_manifest(STORED)


def replace_with(make):
    return lambda path: (path.unlink(), make(path))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        pytest.param(WORDS, lambda p: os.truncate(p, 10), "has 10 bytes, but .* 15", id="cut"),
        pytest.param(WORDS, lambda p: p.write_text("red\nblue\ngreen\n"), "checksum", id="changed"),
        pytest.param("assets.extra/empty", Path.unlink, "is missing", id="an extra file is late"),
        pytest.param(WORDS, replace_with(os.mkfifo), "not a regular file", id="a pipe"),
        pytest.param(
            WORDS, replace_with(lambda p: p.symlink_to(STORED / WORDS)), "leads out", id="a link"
        ),
        pytest.param(MANIFEST, lambda p: os.truncate(p, 0), "cut short", id="an empty manifest"),
        pytest.param(MANIFEST, lambda p: os.truncate(p, 5 << 20), "limit", id="a huge manifest"),
        pytest.param("assets/more", lambda p: p.write_text("a\n\0\0"), "not whole", id="unlisted"),
    ],
)
def test_a_version_that_is_not_as_published_is_refused(version, name, damage, message):
    damage(version / name)
    with pytest.raises(LoadError, match=message):
        refuse_unfinished_assets(version, None)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"format_version": 2, "files": "anything"}, "format version 2.* up to 1. Upgrade"),
        ({"format_version": True}, "whole number"),
        ({"format_version": "1"}, "whole number"),
        ({"files": {}}, "1 to 10000 members"),
        ({"files": {f"../1/{WORDS}": ENTRY}}, "cannot be one of the files"),
        ({"files": {f"/{WORDS}": ENTRY}}, "cannot be one of the files"),
        ({"files": {"a\0\ud800": ENTRY}}, "cannot be one of the files"),
        ({"files": {WORDS: ENTRY | {"size": -1}}}, 'needs a "size"'),
        ({"files": {WORDS: {"size": 15}}}, 'needs a "size"'),
    ],
)
def test_a_manifest_that_cannot_be_honoured_is_refused(version, members, message):
    (version / MANIFEST).write_text(json.dumps({"format_version": 1} | members))
    with pytest.raises(LoadError, match=message):
        refuse_unfinished_assets(version, None)


def test_a_file_is_read_again_only_if_it_has_changed(version, monkeypatch):
    read = []
    monkeypatch.setattr(manifest, "_TICK_SECONDS", -1)
    monkeypatch.setattr(manifest, "measure", lambda path: read.append(path) or measure(path))
    refuse_unfinished_assets(version, None)
    refuse_unfinished_assets(version, None)
    assert len(read) == 3
    (version / WORDS).write_text("red\nblue\ngreen\n")
    with pytest.raises(LoadError, match="checksum"):
        refuse_unfinished_assets(version, None)


def test_only_a_version_that_is_wholly_recorded_needs_no_wait(version):
    assert fingerprint(version).quiet_seconds(urgent=False) == 0
    assert not fingerprint(version).is_unchecked
    (version / "assets/more").write_text("a\n")
    assert fingerprint(version).is_unchecked
