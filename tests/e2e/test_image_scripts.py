"""The commands that the image adds, run outside it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import requests

from tests.support.programs import CONFIG, free_ports
from tests.support.serving import DIGITS, ROOT, eventually

SCRIPTS = CONFIG / "image"
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
    "MODEL_BASE_PATH": str(DIGITS.parent),
}


def is_healthy(process):
    command = [SCRIPTS / "savedserve-health", str(process.pid)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode == 0


@contextmanager
def started(script, *flags, **variables):
    command = [SCRIPTS / script, "--host=127.0.0.1", *flags]
    with subprocess.Popen(command, env=ENVIRONMENT | variables) as process:
        try:
            eventually(lambda: process.poll() is not None or is_healthy(process))
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("model_name", "flags", "served"),
    [
        pytest.param("digits", ["--model_name=renamed"], "renamed", id="arguments win"),
        pytest.param("", [], "digits", id="no name serves the folder"),
    ],
)
def test_the_entry_point(model_name, flags, served):
    rest_port, grpc_port = free_ports(2)
    flags = [*flags, f"--rest_api_port={rest_port}", f"--port={grpc_port}"]
    flags.append("--shutdown_delay_seconds=60")
    with started("tf_serving_entrypoint.sh", *flags, MODEL_NAME=model_name) as process:
        url = f"http://127.0.0.1:{rest_port}/v1/models/{served}"
        assert requests.get(url).json()["model_version_status"][0]["state"] == "AVAILABLE"
        process.send_signal(signal.SIGTERM)
        eventually(lambda: not is_healthy(process))
        assert requests.get(url).ok  # so the signal reached the server, not a shell


def test_tensorflow_model_server_opens_no_rest_port_unless_asked():
    (port,) = free_ports(1)
    flags = [f"--model_base_path={DIGITS}", f"--port={port}"]
    with started("tensorflow_model_server", *flags) as process:
        sockets = psutil.Process(process.pid).net_connections()
        assert [each.laddr.port for each in sockets if each.status == "LISTEN"] == [port]
    assert not is_healthy(process)
