import errno
import os
import pty
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import requests

from app.cli import publish as command
from engine.serving.sources import publishing
from engine.serving.sources.manifest import MANIFEST, measure
from tests.support import command_models as models
from tests.support.serving import DIGITS, eventually, serve
from tests.support.tensorflow_loader import load_status
from tests.support.traffic import fails, serving

WORDS, WARM_UP = "assets/varied.txt", "assets.extra/tf_serving_warmup_requests"
WEIGHTS = "variables/variables.data-00000-of-00001"


@pytest.fixture
def publish(in_process):
    return partial(in_process, "publish")


@pytest.fixture
def source(base_path, tmp_path):
    return shutil.copytree(base_path("varied") / "1", tmp_path / "export")


@pytest.fixture
def base(tmp_path):
    return tmp_path / "models" / "m"


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def left_nothing(done, base, cause):
    assert done.returncode == 1
    assert cause in done.stderr
    assert "Nothing was published" in done.stderr
    assert not base.parent.exists()


def test_it_becomes_the_next_version_which_tensorflow_loads(publish, source, base):
    for name in ("0009", "99.tmp"):
        (base / name).mkdir(parents=True)
    done = publish(source, base)
    assert (done.returncode, done.stdout) == (0, f"Published version 10: {base}/10\n")
    assert "passes 2 warm-up records" in done.stderr
    assert sorted(os.listdir(base)) == ["0009", "10", "99.tmp"]
    copied = contents(base / "10")
    assert copied.pop(MANIFEST)
    assert copied == contents(source)
    assert (base / "10").stat().st_mode == (base / "0009").stat().st_mode
    assert load_status(base / "10") == ("OK", "")


def test_a_terminal_shows_progress(savedserve, without_tensorflow, base):
    ours, theirs = pty.openpty()
    done = savedserve("publish", DIGITS, base, environment=without_tensorflow, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while more := terminal.read(4096):
            shown += more
    assert done.returncode == 0
    assert b"\rReading [" in shown
    assert b"\rCopying [" in shown


def cut(path):
    os.truncate(path, path.stat().st_size - 3)


def failing_record(path):
    models.write_records(path, models.warmup_record("", ids=np.int32([[models.VOCABULARY]])))


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        pytest.param("saved_model.pb", cut, "saved_model.pb", id="a cut graph"),
        pytest.param("saved_model.pb", Path.unlink, "holds no saved_model.pb", id="no graph"),
        pytest.param(WEIGHTS, cut, "variables", id="cut weights"),
        pytest.param(WORDS, Path.unlink, "varied.txt", id="no asset"),
        pytest.param(WORDS, lambda p: os.truncate(p, 99), "not whole", id="a preallocated asset"),
        pytest.param(WARM_UP, failing_record, "Record 1 of", id="a failing warm-up record"),
        pytest.param("pipe", os.mkfifo, "is a pipe", id="a pipe"),
        pytest.param("out", lambda p: p.symlink_to(DIGITS), "leads out", id="a link outwards"),
        pytest.param("loop", lambda p: p.symlink_to("."), "circular", id="a link in a circle"),
        pytest.param("a\nb", Path.touch, "no plain text", id="an odd name"),
    ],
)
def test_a_damaged_model_leaves_nothing(publish, source, base, name, damage, cause):
    damage(source / name)
    left_nothing(publish(source, base), base, cause)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("during", [(command, "warm"), (os, "fsync")], ids=["check", "copy"])
def test_an_interruption_leaves_nothing(publish, base, monkeypatch, during, stop):
    monkeypatch.setattr(*during, lambda _: signal.raise_signal(stop))
    left_nothing(publish(DIGITS, base), base, "Interrupted")


def test_a_full_disk_leaves_nothing(publish, base, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    left_nothing(publish(DIGITS, base), base, "No space left")


@pytest.mark.parametrize("name", [WORDS, "assets/late.txt"])
def test_a_source_that_is_still_being_written(publish, source, base, monkeypatch, name):
    monkeypatch.setattr(command, "warm", lambda _: (source / name).write_text("red\nblue\ngreen\n"))
    left_nothing(publish(source, base), base, "once it is finished")


def test_a_base_path_in_the_wrong_place(publish, source):
    before = contents(source)
    assert "must lie outside the model" in publish(source, source / "versions").stderr
    assert "holds saved_model.pb itself" in publish(DIGITS, source).stderr
    assert publish(DIGITS, "ftp://host/models").returncode == 2
    assert contents(source) == before


def test_an_asset_that_falls_short_of_the_newest_versions(publish, source, base):
    assert publish(source, base).returncode == 0
    (source / WORDS).write_text("red\ngre")
    assert "cut off in mid-line" in publish(source, base).stderr
    (source / WORDS).write_text("red\ngreen\n")
    assert "only the start of the newest version's" in publish(source, base).stderr
    assert sorted(os.listdir(base)) == ["1", "2"]


def test_publishers_that_want_the_same_number_each_get_their_own(base, monkeypatch):
    together, rename = Barrier(2), Path.rename

    def in_step(draft, target):
        if target.name == "1":
            together.wait(60)
        return rename(draft, target)

    def run(source):
        manifest = {name: measure(source / name) for name in publishing.list_files(source)}
        return publishing.publish(source, manifest, publishing.Disk(base), lambda _: None)

    monkeypatch.setattr(Path, "rename", in_step)
    sources = DIGITS / "1", DIGITS / "2"
    with ThreadPoolExecutor() as pool:
        versions = list(pool.map(run, sources))
    assert sorted(os.listdir(base)) == ["1", "2"]
    for source, version in zip(sources, versions, strict=True):
        assert contents(source).items() < contents(base / str(version)).items()


def test_a_killed_publishers_draft_is_cleared_once_it_is_old(publish, base, monkeypatch):
    (draft := base / ".publishing-0123456789abcdef").mkdir(parents=True)
    (draft / MANIFEST).touch()
    publish(DIGITS, base)
    assert draft.exists()
    monkeypatch.setattr(publishing, "_ABANDONED_SECONDS", -1)
    publish(DIGITS, base)
    assert sorted(os.listdir(base)) == ["1", "2"]


def test_a_cut_asset_never_goes_live(publish, source, base, tmp_path):
    """Cut after a whole line, and unlike the served one, it shows no sign of being cut."""
    publish(source, base)
    (source / WORDS).write_text("blue\ngreen\nred\n")
    publish(source, tmp_path / "staging")
    (copy := tmp_path / "staging" / "1").joinpath(WORDS).write_text("blue\n")
    assert "was published with 15" in publish(copy, base).stderr

    def row_of_red():
        body = {"signature_name": "words", "instances": ["red"]}
        return requests.post(f"{server.url}/v1/models/m:predict", json=body).json()["predictions"]

    with serve("--model_name=m", f"--model_base_path={base}") as server:
        copy.rename(base / "2")
        fails(server, 2, "varied.txt has 5 bytes, but was published with 15", "m")
        assert np.allclose(row_of_red(), models.WEIGHTS[0])
        shutil.copy(source / WORDS, base / "2" / WORDS)
        eventually(lambda: serving(server, "m") == {2})
        assert np.allclose(row_of_red(), models.WEIGHTS[2])
