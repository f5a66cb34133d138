"""Proves the GPU path on a real GPU, in under ten minutes: python -m tests.gpu

It needs NumPy, CuPy, cuDNN, PyTorch, pytest, psutil, requests and compute-sanitizer, and what
`python -m tests.gpu.gather` has put in build/gpu-kit, but no network. It goes on after a failure,
unless there is no GPU, and exits with 1 if there was any. It ends with a summary.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.gpu.gather import KIT, ROOT

HERE = Path(__file__).parent
KERNEL_NAME = "store"  # of all that we generate
SETUP_SECONDS = 50  # a new machine's disk is cold
GRACE_SECONDS = 3  # in which an interrupted step says what it has found
_SHARDS = 6
_TIMED = {"resnet50": 70, "bert_base": 70, "encoder": 45}  # seconds
_SHOWN_LINES = 3  # of each step, in the summary
_running = set()


@dataclass(frozen=True)
class Step:
    name: str
    command: list
    environment: dict = field(default_factory=dict)
    must_print: str = ""  # a pattern
    may_fail: bool = False  # then only what it prints counts


@dataclass(frozen=True)
class Sanitizer:
    tests: str
    all_clear: str
    alarm: str


SANITIZERS = {
    "memcheck": Sanitizer(
        "Gather or index or Pad or Resize or Pool or Depthwise or rows or borders",
        "ERROR SUMMARY: 0 errors",
        "Invalid __global__ write",
    ),
    "racecheck": Sanitizer(
        "rows or reduction or Softmax", "RACECHECK SUMMARY: 0 hazards", "Race reported between"
    ),
}


def module(name, *arguments, stand_in=False):
    return [sys.executable, "-m", *["tests.gpu.stand_in"] * stand_in, name, *arguments]


def tests(*files):
    options = [f"--confcutdir={HERE}", "-oaddopts=-q", "--tb=short", "-pno:cacheprovider"]
    return module("pytest", *options, *(HERE / file for file in files))


def sanitised(tool, stand_in=False):
    """Our kernels, which must pass, and a faulty one under the same flags, which must not."""
    sanitizer = SANITIZERS[tool]
    ours = [*tests("test_ops.py"), "-k", sanitizer.tests]
    planted = module("tests.gpu.planted", stand_in=stand_in)
    if stand_in:
        return [Step(tool, ours), Step(f"{tool}-planted", planted)]
    toolkits = filter(None, [os.environ.get("CUDA_HOME"), *Path("/usr/local").glob("cuda*")])
    path = os.pathsep.join([os.environ.get("PATH", ""), *(f"{each}/bin" for each in toolkits)])
    prefix = [shutil.which("compute-sanitizer", path=path) or "compute-sanitizer", f"--tool={tool}"]
    prefix += ["--error-exitcode=1", "--report-api-errors=no", f"--kernel-name=kne={KERNEL_NAME}"]
    prefix += ["--launch-timeout=0"]  # imports on a busy machine may outlast its own limit
    return [
        Step(tool, [*prefix, *ours], must_print=sanitizer.all_clear),
        Step(f"{tool}-planted", [*prefix, *planted], must_print=sanitizer.alarm, may_fail=True),
    ]


def stages(stand_in=False):
    """Each stage's seconds, and its steps, which run side by side. What is timed runs alone.

    A step is a process of its own, since a fatal error ends a process's use of the GPU.
    """
    small = ["--torch_device=cpu", "--rows=1"] if stand_in else []

    def compiling(name):
        """Ahead of its timing, which then finds the result in PyTorch's cache."""
        command = module("benchmarks.gpu_baselines", name, *small)
        return Step(f"compile-{name}", command, {"TORCHINDUCTOR_COMPILE_THREADS": "4"})

    def timing(name, *options):
        brief = [*small, "--calls=1", "--warm_up_calls=1", "--compiled_rows=1"] if stand_in else []
        return Step(f"speed-{name}", module("benchmarks.gpu", *brief, *options, stand_in=stand_in))

    shards = [
        Step(f"ops-{n}", tests("test_ops.py"), {"SAVEDSERVE_SHARD": f"{n}/{_SHARDS}"})
        for n in range(_SHARDS)
    ]
    untimed = [
        *shards,
        Step("models", tests("test_models.py")),
        Step("sizes", [*tests("test_sizes.py"), "-k", "not test_op"]),
        Step("libraries", tests("test_layers.py", "test_planner.py")),
        Step("large", [*tests("test_limits.py"), "-k", "large"]),
        *(step for tool in SANITIZERS for step in sanitised(tool, stand_in)),
        *map(compiling, _TIMED),
    ]
    return [
        (170, untimed),
        (15, [Step("memory", [*tests("test_limits.py"), "-k", "memory"])]),
        (45, [Step("server", module("tests.gpu.under_load", "answers"))]),
        *((seconds, [timing(name, f"--models={name}")]) for name, seconds in _TIMED.items()),
        (40, [Step("processes", module("tests.gpu.under_load", "processes"))]),
        (75, [timing("tf32", "--precisions=tf32", "--compiled_rows")]),
    ]


class Log:
    """Written line by line, so that it is whole even if this process is killed."""

    def __init__(self, file):
        self._file, self._lock = file, threading.Lock()

    def __call__(self, line):
        with self._lock:
            for target in (self._file, sys.stdout):
                print(line, file=target, flush=True)


@dataclass(frozen=True)
class Result:
    name: str
    fault: str  # empty if it passed
    seconds: float
    lines: list


def signal_group(process, number):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def run(step, seconds, environment, log):
    started, lines, fault = time.monotonic(), [], ""
    try:
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=environment | step.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,  # so that the servers that it starts end with it
        )
    except OSError as error:
        return Result(step.name, str(error), 0, lines)

    def relay():
        for line in process.stdout:
            lines.append(line.rstrip())
            log(f"[{step.name}] {lines[-1]}")

    _running.add(process)
    (reader := threading.Thread(target=relay, daemon=True)).start()
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        fault = "stopped at its limit"
        signal_group(process, signal.SIGINT)  # pytest names its failures only at the end
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    finally:
        signal_group(process, signal.SIGKILL)
        _running.discard(process)
    reader.join(1)
    if not fault and process.returncode and not step.may_fail:
        fault = f"status {process.returncode}"
    if not fault and not re.search(step.must_print, "\n".join(lines)):
        fault = f"it never printed {step.must_print!r}"
    return Result(step.name, fault, time.monotonic() - started, lines)


def run_together(steps, seconds, environment, log):
    with ThreadPoolExecutor(len(steps) or 1) as threads:
        try:
            return list(threads.map(lambda step: run(step, seconds, environment, log), steps))
        finally:  # Ctrl-C reaches only this process's group
            for process in list(_running):
                signal_group(process, signal.SIGKILL)


def summary(results):
    """The tables and the verdicts, since a remote machine may return only the end of the output."""
    rows = (line for result in results for line in result.lines if line.startswith("|"))
    tables = {}
    for row in dict.fromkeys(rows):
        tables.setdefault(row.count("|"), []).append(row)
    for table in tables.values():
        yield from ["", *table]
    yield ""
    for result in results:
        verdict = f"FAILED ({result.fault})" if result.fault else "passed"
        yield f"{result.name}: {verdict} in {result.seconds:.0f} s"
        shown = [line for line in result.lines if line.startswith(("FAILED ", "ERROR "))]
        if result.fault and not shown:
            shown = [line for line in result.lines if line][-1:]
        shown += [line for line in result.lines if line.startswith("WARNING ")]
        yield from (f"    {line[:160]}" for line in shown[:_SHOWN_LINES])


def unpacking(kit, target):
    """Into a folder of this run's own. The compiled parts go where the checkout lacks them."""
    for library in kit.glob("*.so"):
        if not (ROOT / "native" / library.name).exists():
            shutil.copy(library, ROOT / "native")
    (record := Path(target, "savedserve-0.dist-info")).mkdir()  # the server asks for its version
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: savedserve\nVersion: 0\n")
    options = ["-q", "--no-index", "--no-deps", "--no-compile", f"--target={target}"]
    return Step("kit", module("pip", "install", *options, *kit.glob("*.whl")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help="run only those whose names start like this")
    parser.add_argument("--log", type=Path, default=ROOT / "build" / "gpu.log")
    parser.add_argument("--kit", type=Path, default=KIT, help="unused if it does not exist")
    parser.add_argument("--stand-in", action="store_true", help="rehearse without a GPU")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    options = parser.parse_args()
    wanted, planned = tuple(options.steps) or ("",), stages(options.stand_in)
    names = [step.name for _, steps in planned for step in steps]
    if unknown := [start for start in wanted if not any(n.startswith(start) for n in names)]:
        parser.error(f"No step is called {unknown[0]!r}. There are {', '.join(names)}.")
    # A shell's background job ignores this signal, and the steps would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options.log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as site, options.log.open("w") as file:
        paths = filter(None, [str(ROOT), site, os.environ.get("PYTHONPATH")])
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "COLUMNS": "160",  # or pytest cuts the reasons off its list of failures
            "PYTHONFAULTHANDLER": "1",
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "ORT_DISABLE_TELEMETRY": "1",
            "SAVEDSERVE_REAL_GPU": "" if options.stand_in else "1",
        }
        log = Log(file)
        setup = [unpacking(options.kit.resolve(), site)] if options.kit.exists() else []
        setup += [Step("preflight", module("tests.gpu.preflight", stand_in=options.stand_in))]
        # A stage may use the time that those before it have left.
        deadline, results = time.monotonic() + SETUP_SECONDS * options.patience, []
        for step in setup:
            results += run_together([step], deadline - time.monotonic(), environment, log)
        if any(result.fault.startswith("status") for result in results):  # not merely slow
            planned = []
        for seconds, steps in planned:
            chosen = [step for step in steps if step.name.startswith(wanted)]
            deadline += seconds * options.patience
            results += run_together(chosen, deadline - time.monotonic(), environment, log)
        for line in summary(results):
            log(line)
        if options.stand_in:
            log("This was a rehearsal, with no GPU and no sanitizer. Its times mean nothing.")
    print(f"The log is {options.log}")
    return any(result.fault for result in results)


if __name__ == "__main__":
    sys.exit(main())
