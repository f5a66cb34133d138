"""Evicted versions come back from the cache, and leave nothing behind."""

import shutil
from pathlib import Path

import psutil
import pytest
import requests

from tests.support import tflite
from tests.support.clients import metric
from tests.support.serving import DIGITS, eventually, serve
from tests.support.traffic import ask_rest, publish

FROM_THE_CACHE = "from the cache"
EXPORTS = {"a": 1, "b": 2, "c": 1}


def processes_of(server):
    return [first := psutil.Process(server.process.pid), *first.children(recursive=True)]


def mapped_models(server):
    maps = (Path(f"/proc/{each.pid}/maps").read_text() for each in processes_of(server))
    return sum(text.count("memfd:savedserve-model") for text in maps)


def temporary_files(server, folder):
    return {
        (found := link.stat()).st_ino: found.st_nlink
        for link in Path(f"/proc/{server.process.pid}/fd").iterdir()
        if link.exists() and link.resolve().is_relative_to(folder)
    }


def steadily(measure):
    """None while a file or a process goes away under it."""
    try:
        return measure()
    except (OSError, psutil.Error):
        return None


@pytest.mark.parametrize("processes", [1, 2])
def test_evictions_leave_nothing_behind(tmp_path, processes):
    (temporary := tmp_path / "tmp").mkdir()
    for name, export in EXPORTS.items():
        publish(DIGITS / str(export), tmp_path / "models" / name / "1")
    stored = sorted((tmp_path / "models").rglob("*"))
    budget = processes * 550_000  # for one of them
    flags = f"--max_model_memory_bytes={budget}", f"--processes={processes}", "--load_on_demand"
    where = f"--model_repository={tmp_path / 'models'}"
    with serve(where, *flags, environment={"TMPDIR": str(temporary)}) as server:
        for _ in range(11):
            assert {name: ask_rest(server.url, model=name) for name in EXPORTS} == EXPORTS
        assert server.log().count(FROM_THE_CACHE) == 30
        assert budget / 2 < metric(server, "savedserve_model_bytes") <= budget
        eventually(lambda: steadily(lambda: mapped_models(server)) == processes)
        unnamed = eventually(lambda: steadily(lambda: temporary_files(server, temporary)))
        assert list(unnamed.values()) == [0] * len(EXPORTS)

        shutil.copytree(DIGITS / "2", tmp_path / "models" / "a" / "1", dirs_exist_ok=True)
        assert ask_rest(server.url, model="a") == 2
        assert server.log().count(FROM_THE_CACHE) == 30
    assert not list(temporary.iterdir())
    assert sorted((tmp_path / "models").rglob("*")) == stored


def test_a_tflite_models_process_counts_and_ends_with_its_eviction(tmp_path):
    factors = {"double": 2.0, "triple": 3.0}
    for name, factor in factors.items():
        tflite.store(tmp_path / name / "1", tflite.doubling(factor).finish())
    flags = "--max_model_memory_bytes=25000000", "--load_on_demand", "--processes=1"
    with serve(f"--model_repository={tmp_path}", *flags) as server:
        for name, factor in [*factors.items()] * 2:
            url = f"{server.url}/v1/models/{name}:predict"
            reply = requests.post(url, json={"instances": [5.0]}, timeout=120)
            assert reply.json() == {"predictions": [5 * factor]}
        assert server.log().count(FROM_THE_CACHE) == 2
        eventually(lambda: sum(map(tflite.is_worker, processes_of(server))) == 1)
