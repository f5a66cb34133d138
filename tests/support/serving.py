"""Runs a real server on loopback.

with serve(f"--model_base_path={base}", "--model_name=m") as server:
    requests.post(f"{server.url}/v1/models/m:predict", json={"instances": [1.0]})
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "models" / "digits"
COMMAND = [sys.executable, "-m", "app"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=60):
    """Poll until `condition()` is true, and return its value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


@dataclass
class Server:
    process: subprocess.Popen
    rest_port: int
    grpc_port: int
    log_file: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.rest_port}"

    @property
    def address(self):
        return f"127.0.0.1:{self.grpc_port}"

    def log(self):
        return self.log_file.read_text(errors="replace")

    def is_ready(self):
        assert self.process.poll() is None, f"the server exited:\n{self.log()}"
        try:
            return requests.get(f"{self.url}/health/ready", timeout=10).ok
        except requests.ConnectionError:
            return False


@contextmanager
def serve(*flags, wait=True, environment=None, rest_port=None, grpc_port=None):
    rest_port, grpc_port = rest_port or free_port(), grpc_port or free_port()
    ports = ["--host=127.0.0.1", f"--rest_api_port={rest_port}", f"--port={grpc_port}"]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [*COMMAND, "serve", *ports, *map(str, flags)],
            stdout=log,
            stderr=log,
            cwd=ROOT,
            env=os.environ | (environment or {}),
        )
        try:
            server = Server(process, rest_port, grpc_port, Path(log.name))
            if wait:
                eventually(server.is_ready)
            yield server
        finally:
            process.kill()
            process.wait()
