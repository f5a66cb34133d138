"""int8 through a real server, and `verify` and `inspect` on the same model."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from app.config.settings import read_settings
from engine.backends.cpu import narrow
from tests.support.clients import answer, metric, post, write
from tests.support.precision_models import WIDTH, classifier, export, matrix, rows, write_requests
from tests.support.serving import COMMAND, ROOT, serve

needs_int8 = pytest.mark.skipif(not narrow.instructions_for("int8"), reason="int8 gains nothing")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("precision")
    export(folder / "models/narrow/1", classifier)
    for name in ("pairs", "unchecked"):
        (folder / "models" / name).symlink_to(folder / "models/narrow")
    write_requests(folder / "requests.json", rows(40))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    """`pairs` runs two requests at a time, and never one."""
    batching = "max_batch_size { value: 2 } batch_timeout_micros { value: 600000000 }"
    settings = f"""
        precision = "int8"
        calibration_file = "{folder / "requests.json"}"
        models.unchecked.calibration_file = ""
        models.pairs.enable_batching = true
        batching_parameters_file = "{write(folder / "batching", batching)}"
    """
    file = write(folder / "settings.toml", settings)
    models = folder / "models"
    with serve(f"--settings_file={file}", f"--model_repository={models}", "--processes=2") as it:
        yield it


def logits(server, model, batch):
    reply = answer(post(server, f"{model}:predict", {"inputs": batch.tolist()}))
    return np.array(reply["outputs"]["logits"])


@needs_int8
def test_an_answer_does_not_depend_on_its_batch_mates(server):
    row = rows(1, seed=9)
    alone = logits(server, "narrow", row)
    assert 1e-3 < np.abs(alone - classifier(tf.constant(row))["logits"]).max() < 0.1
    for mate in (rows(1, 8) * 1e6, np.full((1, WIDTH), np.nan)):
        with ThreadPoolExecutor() as pool:
            joined, _ = pool.map(lambda batch: logits(server, "pairs", batch), (row, mate))
        np.testing.assert_array_equal(joined, alone)
    for count in (1, 2, 7, 70):  # each connection may reach either process
        batch = np.concatenate([rows(count) * 100, row])
        np.testing.assert_array_equal(logits(server, "narrow", batch)[-1:], alone)


@needs_int8
def test_the_log_and_the_metrics_tell_the_precision(server):
    name = "savedserve_model_precision"
    assert metric(server, name, model="narrow", wanted="int8", precision="int8") == 1
    assert metric(server, name, model="unchecked", wanted="int8", precision="float32") == 1
    error = metric(server, "savedserve_precision_error", model="narrow", output="logits")
    assert 1e-3 < error < 0.05
    assert f"{error:.2g} in 'logits'" in server.log()
    assert "float32, not int8: there are no requests" in server.log()


def command(name, folder, *flags):
    arguments = [*COMMAND, name, folder / "models/narrow", "--precision=int8", *flags]
    return subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, timeout=300)


@needs_int8
def test_verify_needs_no_tensorflow(folder, tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text("raise ModuleNotFoundError('no tensorflow')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = command("verify", folder, f"--requests={folder / 'requests.json'}", "--seconds=0")
    assert done.returncode == 0, done.stdout + done.stderr
    for part in ("float32, on 20 examples", "Top class agrees", "Speed-up: ", "PASSED"):
        assert part in done.stdout


@needs_int8
def test_verify_fails_on_requests_that_are_unlike_the_calibration(folder, tmp_path):
    odd = rows(4, seed=9) + 300 * np.linalg.svd(matrix(1))[0][:, -1]  # the first layer cancels it
    flags = f"--requests={write_requests(tmp_path / 'odd.json', odd)}", "--seconds=0"
    done = command("verify", folder, f"--calibration_file={folder / 'requests.json'}", *flags)
    assert done.returncode == 1 and "OUTSIDE" in done.stdout


@needs_int8
def test_inspect_tells_the_precision(folder):
    done = command("inspect", folder, f"--calibration_file={folder / 'requests.json'}", "--json")
    found = json.loads(done.stdout)["signatures"]["serving_default"]["precision"]
    assert (found["in_use"], found["narrowed_layers"], found["checked_examples"]) == ("int8", 3, 20)
    assert 0 < found["errors"]["logits"]["error"] < found["errors"]["logits"]["tolerance"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--mixed_precision=bfloat16"], "bfloat16"),
        (["--mixed_precision=bfloat16", "--precision=int8"], "int8"),
        (["--mixed_precision=float8"], "tf32"),
    ],
)
def test_mixed_precision(flags, expected):
    assert read_settings(flags, {}).precision == expected
