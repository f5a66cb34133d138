"""Runs the tests that need a real GPU, then the benchmark: python -m tests.gpu

It needs NumPy, protobuf, ml-dtypes, ONNX Runtime, CuPy, PyTorch and pytest, and no network. It
goes on after a failure, and exits with 1 if there was any. Other arguments go to the benchmark.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).parent
# The engine imports these, but uses them only for checkpoints and strings, which no recording has.
_UNUSED = ("cramjam", "farmhash", "google_crc32c", "siphashc")
_PLACEHOLDER = """
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return None
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stand-in", action="store_true", help="rehearse without a GPU")
    parser.add_argument("-k", default="", help="run only the tests that match")
    options, for_benchmark = parser.parse_known_args()
    # Each runs in a process of its own, since a fatal error ends a process's use of the GPU.
    pytest = ["pytest", f"--confcutdir={HERE}", "-oaddopts=-q", "--tb=short", "-k", options.k]
    steps = {
        "ops": [*pytest, HERE / "test_ops.py"],
        "models": [*pytest, HERE / "test_models.py"],
        "benchmark": [*["tests.gpu.stand_in"] * options.stand_in, "benchmarks.gpu", *for_benchmark],
    }
    with tempfile.TemporaryDirectory() as placeholders:
        for name in _UNUSED:
            if find_spec(name) is None:
                Path(placeholders, f"{name}.py").write_text(_PLACEHOLDER)
        paths = filter(None, [placeholders, os.environ.get("PYTHONPATH")])
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "SAVEDSERVE_REAL_GPU": "" if options.stand_in else "1",
        }
        statuses = {
            name: subprocess.call(
                [sys.executable, "-m", *step], cwd=HERE.parents[1], env=environment
            )
            for name, step in steps.items()
        }
    for name, status in statuses.items():
        print(f"{name}: {'FAILED' if status else 'passed'}")
    return any(statuses.values())


if __name__ == "__main__":
    sys.exit(main())
