"""What packaged models hold while idle, and once nobody can call them."""

import gc
import mmap
import threading
import weakref

import numpy as np
import psutil
import pytest
import tensorflow as tf

import engine
from engine.backends.cpu import elastic
from engine.backends.litert import pool
from engine.compile import remains
from engine.compile.isolation import Nursery
from engine.system import idle
from tests.support import tflite
from tests.support.oracle import assert_same, floats
from tests.support.serving import eventually

IMAGE, FILTERS, THREADS = floats(1, 16, 16, 32), floats(5, 5, 32, 32), 3


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    """A model that is worth a pool of threads, and TensorFlow's answer."""

    @tf.function(input_signature=[tf.TensorSpec([None, 16, 16, 32])])
    def convolved(x):
        return {"y": tf.nn.conv2d(x, FILTERS, 1, "SAME")}

    tf.saved_model.save(tf.Module(), str(folder := tmp_path_factory.mktemp("model")), convolved)
    package = (nursery := Nursery()).compile(folder, engine.Options(device="cpu", threads=THREADS))
    nursery.rest()
    return package, convolved(IMAGE)["y"].numpy()


@pytest.fixture
def holders(monkeypatch):
    """Only one idle model keeps its threads, and none counts as idle until the test says so."""
    monkeypatch.setattr(idle, "_MOST_KEPT", 1)
    monkeypatch.setattr(idle, "_LOOK_SECONDS", 0.01)
    monkeypatch.setattr(idle, "_IDLE_SECONDS", 1e6)
    monkeypatch.setattr(elastic, "_POOLS", idle.Holders())
    monkeypatch.setattr(pool, "_STARTED", idle.Holders())


def native_threads():
    known = {thread.native_id for thread in threading.enumerate()}
    return {thread.id for thread in psutil.Process().threads()} - known


@pytest.mark.usefixtures("holders")
def test_a_pool_of_threads_follows_the_traffic(packaged, monkeypatch):
    (package, expected), before = packaged, native_threads()

    def has_pools(count):
        return len(native_threads() - before) == count * (THREADS - 1)

    def answers(model):
        assert_same(model.predict({"x": IMAGE})["y"], expected, 1e-3)
        return True

    models = [package.open() for _ in range(4)]
    eventually(lambda: has_pools(1))
    eventually(lambda: all(answers(models[3]) for _ in range(20)) and has_pools(2))
    monkeypatch.setattr(idle, "_IDLE_SECONDS", 0)
    eventually(lambda: has_pools(1))
    assert all(map(answers, models))


@pytest.mark.usefixtures("holders")
def test_an_idle_tflite_model_gives_up_its_process(tmp_path, monkeypatch):
    def workers():
        return set(filter(tflite.is_worker, psutil.Process().children()))

    before, content = workers(), tflite.doubling().finish()
    models = [tflite.load(tmp_path / name, content) for name in "ab"]
    assert len(workers() - before) == 2
    monkeypatch.setattr(idle, "_IDLE_SECONDS", 0)
    eventually(lambda: len(workers() - before) == 1)
    for model in models:
        assert tflite.call(model, np.float32([4]))[0].tolist() == [8]


@pytest.mark.parametrize("falls_back", [False, True])
def test_a_model_is_freed_without_a_collection_and_only_once_unused(
    packaged, monkeypatch, falls_back
):
    (package, expected), files, watch = packaged, weakref.WeakSet[mmap.mmap](), remains.watch
    monkeypatch.setattr(remains, "watch", lambda *given: (files.update(given[2]), watch(*given)))
    gc.disable()
    try:
        signature = package.open().signature()
        remains.clear_away()
        assert_same(signature({"x": IMAGE})["y"], expected, 1e-3)
        if falls_back:
            assert signature({"x": IMAGE[:, :8]})["y"].shape == (1, 8, 16, 32)
        assert len(files) == 2
        del signature
        eventually(lambda: remains.clear_away() or not files)
    finally:
        gc.enable()
