"""`python -m tests.gpu` itself."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from engine.backends.cuda import kernels
from tests.gpu import __main__ as command
from tests.gpu import planted
from tests.gpu.stand_in import stand_in
from tests.support.processes import has_ended
from tests.support.serving import eventually


def test_the_limits_add_up_to_under_ten_minutes():
    assert command.SETUP_SECONDS + sum(seconds for seconds, _ in command.stages()) <= 580


def test_the_steps_name_what_exists():
    words = [word for _, steps in command.stages() for step in steps for word in step.command]
    assert all(word.exists() for word in words if isinstance(word, Path))
    assert f"--kernel-name=kne={kernels.NAME}" in words


def run(step, seconds=60):
    return command.run(step, seconds, dict(os.environ), command.Log(io.StringIO()))


def script(text):
    return command.Step("s", [sys.executable, "-uc", text])


def test_a_step_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(command, "GRACE_SECONDS", 0.1)
    deaf = command.Step("s", ["sh", "-c", "trap '' INT; sleep 60"])
    assert run(deaf, 0.2).fault == "stopped at its limit"


def test_a_failed_step_leaves_its_log_and_no_process():
    result = run(script("import subprocess as s; print(s.Popen(['sleep', '60']).pid); exit(3)"))
    assert result.fault == "status 3"
    eventually(lambda: has_ended(int(result.lines[0])), 30)


CLEAR = "echo ERROR SUMMARY: 0 errors; echo 'RACECHECK SUMMARY: 0 hazards displayed'"
ALARM = "echo Invalid __global__ write of size 4; echo Error: Race reported between; exit 1"
SHARP = f'case "$*" in *planted) {ALARM};; esac; {CLEAR}'


@pytest.mark.parametrize("tool", command.SANITIZERS)
@pytest.mark.parametrize(
    ("behaviour", "passes"),
    [
        pytest.param(SHARP, [True, True], id="finds only the planted fault"),
        pytest.param(ALARM, [False, True], id="finds faults in our kernels"),
        pytest.param(CLEAR, [True, False], id="checks no kernel"),
        pytest.param("exit 0", [False, False], id="says nothing"),
        pytest.param("echo Device not supported; exit 1", [False, False], id="refuses the device"),
        pytest.param(None, [False, False], id="is missing"),
    ],
)
def test_only_a_sanitizer_that_works_can_pass(tmp_path, monkeypatch, tool, behaviour, passes):
    program = tmp_path / "bin" / "compute-sanitizer"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\n{behaviour}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    steps = command.sanitised(tool)
    if behaviour is None:
        program.unlink()
    assert [not run(step).fault for step in steps] == passes


def test_the_planted_kernel_builds_and_runs():
    with stand_in() as machine:
        planted.launch()
    assert machine.devices[0].launches == 1


def test_the_summary_joins_tables_and_names_failures():
    results = [
        command.Result("a", "", 1, ["noise", "| Model | ms |", "| x | 1 |", "WARNING slow"]),
        command.Result("b", "status 1", 2, ["| Model | ms |", "| y | 2 |", "FAILED z: why", "end"]),
        command.Result("c", "status 2", 3, ["Traceback", "KeyError: 1", ""]),
    ]
    assert [line for line in command.summary(results) if line] == [
        "| Model | ms |",
        "| x | 1 |",
        "| y | 2 |",
        "a: passed in 1 s",
        "    WARNING slow",
        "b: FAILED (status 1) in 2 s",
        "    FAILED z: why",
        "c: FAILED (status 2) in 3 s",
        "    KeyError: 1",
    ]


def test_with_no_gpu_it_says_so_and_runs_nothing(tmp_path):
    done = subprocess.run(
        command.module("tests.gpu", f"--log={tmp_path / 'log'}", f"--kit={tmp_path / 'none'}"),
        cwd=command.ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "FAILED to find a GPU" in (log := (tmp_path / "log").read_text()) and "ops" not in log
