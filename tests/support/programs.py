"""Runs other projects' servers on loopback. `.ci/install-programs` installs them."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import requests

from tests.support.serving import ROOT, eventually

CONFIG = ROOT / "config"


def program(name):
    if path := shutil.which(name):
        return path
    if os.environ.get("SAVEDSERVE_REQUIRE_PROGRAMS") == "1":
        pytest.fail(f"{name} is not on PATH")
    pytest.skip(f"{name} is not on PATH")


def free_ports(count):
    """All different, unlike those of several calls."""
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def make_certificate(folder):
    """Writes key.pem and cert.pem, for 127.0.0.1."""
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run([program("openssl"), *request.split()], cwd=folder, check=True)


@contextmanager
def running(name, *arguments, folder, probe, **request):
    """Start a program in `folder`, with none of our environment, and wait until `probe` answers."""
    log = folder / f"{name}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [program(name), *map(str, arguments)],
            stdout=output,
            stderr=output,
            cwd=folder,
            env={"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"},
            start_new_session=True,
        )

    def answers():
        assert process.poll() is None, log.read_text()[-3000:]
        try:
            return requests.get(probe, timeout=10, **request).ok
        except requests.RequestException:
            return False

    try:
        eventually(answers, seconds=120)
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # with its workers
        process.wait()
