"""`python -m tests.gpu` itself."""

import io
import os
import sys
from pathlib import Path

import psutil

from engine.backends.cuda import kernels
from tests.gpu import __main__ as command
from tests.support.serving import eventually


def test_the_limits_add_up_to_under_ten_minutes():
    assert command._INSTALL_SECONDS + sum(seconds for seconds, _ in command.stages()) < 590


def test_the_steps_name_what_exists():
    words = [word for _, steps in command.stages() for step in steps for word in step.command]
    assert all(word.exists() for word in words if isinstance(word, Path))
    assert f"kns={kernels.NAME}" in words


def run(script, seconds):
    step, file = command.Step("s", [sys.executable, "-uc", script]), io.StringIO()
    return command.run(step, seconds, dict(os.environ), command.Log(file)), file.getvalue()


def test_a_step_that_hangs_is_stopped():
    assert run("import time; time.sleep(60)", 0.1)[0].startswith("FAILED: stopped at its limit")


def test_a_failed_step_leaves_its_log_and_no_process():
    script = "import subprocess; print(subprocess.Popen(['sleep', '60']).pid); exit(3)"
    verdict, log = run(script, 60)
    assert verdict.startswith("FAILED with status 3")

    def has_ended():
        try:
            return psutil.Process(int(log.removeprefix("[s] "))).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(has_ended, 30)
