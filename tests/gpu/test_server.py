"""What an operator sees."""

import asyncio
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
import requests
import tensorflow as tf
from prometheus_client.parser import text_string_to_metric_families

from app.config.settings import Settings
from app.server.loading import VersionLoader
from app.telemetry.metrics import Metrics
from engine.backends.base import STREAMS_PER_GPU
from engine.compile.isolation import Nursery
from tests.gpu.recordings import read
from tests.gpu.stand_in import stand_in
from tests.support import serving
from tests.support.exports import export_function

RANKER = read("models")["ranker"]


def test_models_on_the_gpu_and_off_it(tmp_path, monkeypatch):
    for name in ("on", "off"):
        RANKER.export(tmp_path / "models" / name / "1")
    read("ops")["host ops in between"].export(tmp_path / "models" / "mixed" / "1")
    (tmp_path / "settings.toml").write_text('[models.off]\ndevice = "cpu"\n')
    monkeypatch.setattr(serving, "COMMAND", [sys.executable, "-m", "tests.gpu.stand_in", "app"])
    flags = [
        f"--model_repository={tmp_path / 'models'}",
        f"--settings_file={tmp_path / 'settings.toml'}",
    ]
    with serving.serve(*flags, "--device=cuda", "--precision=float32") as server:

        def predict(row):
            inputs = {alias: array.tolist() for alias, array in RANKER.rows([row]).items()}
            reply = requests.post(f"{server.url}/v1/models/on:predict", json={"inputs": inputs})
            RANKER.check({"output": np.float32(reply.json()["outputs"])}, [row])

        with ThreadPoolExecutor(8) as threads:
            list(threads.map(predict, range(24)))
        text = requests.get(f"{server.url}/metrics").text

    def series(name, label):
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return {(s.labels["model"], s.labels[label]): s.value for s in samples if s.name == name}

    devices = series("savedserve_model_device", "device")
    assert devices == {("on", "cuda:0"): 1, ("mixed", "cuda:0"): 1, ("off", "cpu"): 1}
    assert series("savedserve_gpu_fallbacks_total", "reason") == {("mixed", "op"): 1}
    assert series("savedserve_gpu_calls_total", "version")["on", "1"] > 1


def brightness(images):
    return tf.tanh(tf.reduce_mean(tf.cast(images, tf.float32), (1, 2)) / 255)


def brightness_of_jpegs(files):
    def decode(file):
        return tf.ensure_shape(tf.io.decode_jpeg(file, 3), (224, 224, 3))  # as made-up inputs are

    return brightness(tf.map_fn(decode, files, fn_output_signature=tf.uint8))


@pytest.mark.parametrize("decodes", [True, False], ids=["JPEGs", "pixels"])
def test_only_work_on_the_host_gets_a_worker_for_each_core_too(tmp_path, decodes):
    function, batch = brightness, np.full((1, 224, 224, 3), 128, np.uint8)
    if decodes:
        function, batch = brightness_of_jpegs, np.array([tf.io.encode_jpeg(batch[0]).numpy()], "O")
    export_function(tmp_path, function, batch)
    metrics = Metrics(monitoring_path=None, max_unknown_models=0, is_model=bool)
    with stand_in(), patch("engine.backends.cuda.batches.USUAL_ROWS", (1,)):
        loader = VersionLoader(Settings(device="cuda"), metrics, Nursery())
        scheduler = loader.load("m", 1, tmp_path).schedulers["serving_default"]
        (answer,) = asyncio.run(scheduler.run({"in0": batch})).values()
    for pool in (loader.pool, scheduler._pool):
        pool.close()
    np.testing.assert_allclose(answer, function(batch), 1e-3)
    assert scheduler.signature.placement.gpu_calls
    assert scheduler._pool.workers == STREAMS_PER_GPU + (loader.pool.workers if decodes else 0)


BREAKABLE = """
import runpy, signal
from tests.gpu.stand_in import stand_in
with stand_in() as machine:
    signal.signal(signal.SIGUSR1, lambda *_: setattr(machine.devices[0], "is_broken", True))
    runpy.run_module("app", run_name="__main__")
"""


def test_losing_a_demanded_gpu_fails_liveness_in_every_process(tmp_path, monkeypatch):
    RANKER.export(tmp_path / "1")
    monkeypatch.setattr(serving, "COMMAND", [sys.executable, "-c", BREAKABLE])
    flags = [f"--model_base_path={tmp_path}", "--model_name=m", "--device=cuda", "--processes=2"]
    with serving.serve(*flags) as server:

        def answers_and_probes():
            inputs = {alias: array.tolist() for alias, array in RANKER.rows([0]).items()}
            reply = requests.post(f"{server.url}/v1/models/m:predict", json={"inputs": inputs})
            RANKER.check({"output": np.float32(reply.json()["outputs"])}, [0], 1e-2)
            paths = ["health/live", "v2/health/live", "health/ready"] * 4
            return {requests.get(f"{server.url}/{path}").status_code for path in paths}

        assert answers_and_probes() == {200}
        server.process.send_signal(signal.SIGUSR1)
        serving.eventually(lambda: answers_and_probes() == {503})
        assert "Liveness fails" in server.log()


def run(*command):
    return subprocess.run(command, cwd=serving.ROOT, capture_output=True, text=True, timeout=60)


def test_insisting_on_an_absent_gpu_exits_without_waiting_for_a_model(tmp_path):
    flags = ["--device=cuda:99", f"--model_base_path={tmp_path}", "--model_name=m"]
    done = run(*serving.COMMAND, "serve", "--host=127.0.0.1", *flags)
    assert done.returncode == 1
    assert "The device is 'cuda:99', but" in done.stderr


def test_without_a_driver_nothing_of_cuda_is_imported():
    script = f"""
import sys, engine
engine.compile.devices.DRIVER = "libabsent.so.1"
engine.load({str(serving.DIGITS / "2")!r})
print([name for name in sys.modules if "cuda" in name or "cupy" in name])
"""
    assert run(sys.executable, "-c", script).stdout == "[]\n"
