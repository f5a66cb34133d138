"""Proves the GPU path on a real GPU, in under ten minutes: python -m tests.gpu

It needs NumPy, CuPy, cuDNN, PyTorch, pytest, requests and compute-sanitizer, and what
`python -m tests.gpu.gather` has put in build/gpu-kit, but no network. It goes on after a failure,
and exits with 1 if there was any.
"""

import argparse
import os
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
_INSTALL_SECONDS = 20
_SHARDS = 6
_SANITISED = {
    "memcheck": "Gather or index or Pad or Resize or Pool or Depthwise or rows or borders",
    "racecheck": "rows or reduction or Softmax",
}


@dataclass(frozen=True)
class Step:
    name: str
    command: list
    environment: dict = field(default_factory=dict)


def stages(stand_in=False):
    """Each stage's seconds, and its steps, which run side by side. What is timed runs alone.

    A step is a process of its own, since a fatal error ends a process's use of the GPU.
    """
    python = [sys.executable, "-m"]

    def tests(*files):
        options = [f"--confcutdir={HERE}", "-oaddopts=-q", "--tb=short", "-pno:cacheprovider"]
        return [*python, "pytest", *options, *(HERE / file for file in files)]

    def sanitised(tool):
        path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
        program = shutil.which("compute-sanitizer", path=path) or "compute-sanitizer"
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        prefix = [] if stand_in else [program, *options, "--kernel-name", f"kns={KERNEL_NAME}"]
        return Step(tool, [*prefix, *tests("test_ops.py"), "-k", _SANITISED[tool]])

    def benchmark(name, *options):
        command = [*python, "benchmarks.gpu", *options]
        if stand_in:
            command[2:2] = ["tests.gpu.stand_in"]
            command += ["--torch_device=cpu", "--rows=1", "--calls=1", "--precisions=float16"]
        return [Step(name, command)]

    shards = [
        Step(f"ops-{n}", tests("test_ops.py"), {"SAVEDSERVE_SHARD": f"{n}/{_SHARDS}"})
        for n in range(_SHARDS)
    ]
    answers = [
        *shards,
        Step("models", tests("test_models.py")),
        Step("libraries", tests("test_layers.py")),
        Step("large", [*tests("test_limits.py"), "-k", "large"]),
        *map(sanitised, _SANITISED),
    ]
    return [
        (130, answers),
        (25, [Step("memory", [*tests("test_limits.py"), "-k", "memory"])]),
        (60, [Step("server", [*python, "tests.gpu.under_load", "answers"])]),
        (130, benchmark("eager", "--precisions", "float16", "tf32")),
        (170, benchmark("compile", "--compile", "--precisions=float16", "--rows=64")),
        (45, [Step("processes", [*python, "tests.gpu.under_load", "processes"])]),
    ]


class Log:
    """Written line by line, so that it is whole even if this process is killed."""

    def __init__(self, file):
        self._file, self._lock = file, threading.Lock()

    def __call__(self, line):
        with self._lock:
            for target in (self._file, sys.stdout):
                print(line, file=target, flush=True)


def run(step, seconds, environment, log):
    """Returns a verdict."""
    started, expired = time.monotonic(), threading.Event()
    try:
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=environment | step.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,  # so that the servers that it starts end with it
        )
    except OSError as error:
        return f"FAILED: {error}"

    def end():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def relay():
        for line in process.stdout:
            log(f"[{step.name}] {line.rstrip()}")

    (reader := threading.Thread(target=relay, daemon=True)).start()
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        expired.set()
    finally:
        end()
    reader.join(1)
    if expired.is_set():
        return f"FAILED: stopped at its limit of {seconds:.0f} s"
    verdict = f"FAILED with status {process.returncode}" if process.returncode else "passed"
    return f"{verdict} in {time.monotonic() - started:.0f} s"


def unpacking(kit, target):
    """Into a folder of this run's own. The compiled parts go where the checkout lacks them."""
    for library in kit.glob("*.so"):
        if not (ROOT / "native" / library.name).exists():
            shutil.copy(library, ROOT / "native")
    (record := Path(target, "savedserve-0.dist-info")).mkdir()  # the server asks for its version
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: savedserve\nVersion: 0\n")
    options = ["-q", "--no-index", "--no-deps", "--no-compile", f"--target={target}"]
    return Step("kit", [sys.executable, "-m", "pip", "install", *options, *kit.glob("*.whl")])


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
    options.log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as site, options.log.open("w") as file:
        paths = filter(None, [str(ROOT), site, os.environ.get("PYTHONPATH")])
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "ORT_DISABLE_TELEMETRY": "1",
            "SAVEDSERVE_REAL_GPU": "" if options.stand_in else "1",
        }
        log, verdicts, spare = Log(file), {}, 0.0
        if options.kit.exists():
            step = unpacking(options.kit.resolve(), site)
            verdicts[step.name] = run(step, _INSTALL_SECONDS * options.patience, environment, log)
        for seconds, steps in planned:
            chosen = [step for step in steps if step.name.startswith(wanted)]
            # A stage may use the time that those before it have left.
            limit, started = seconds * options.patience + spare, time.monotonic()
            with ThreadPoolExecutor(len(steps)) as threads:
                jobs = {s.name: threads.submit(run, s, limit, environment, log) for s in chosen}
            verdicts |= {name: job.result() for name, job in jobs.items()}
            spare = limit - (time.monotonic() - started)
        for name, verdict in verdicts.items():
            log(f"{name}: {verdict}")
    print(f"The log is {options.log}")
    return any(verdict.startswith("FAILED") for verdict in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
