"""Gathers what `python -m tests.gpu` needs on a machine with no network: python -m tests.gpu.gather

Run it in a built checkout on x86-64 Linux, then take the checkout there with build/gpu-kit.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
KIT = ROOT / "build" / "gpu-kit"
MAX_BYTES = 64 << 20  # with the project
# What the engine and the server import for models on numbers. FastAPI serves /metrics.
WHEELS = """
cityhash click cloudpickle cramjam google-crc32c grpcio h11 httptools ml-dtypes<0.7
nvidia-cudnn-frontend==1.18.* onnxruntime orjson prometheus-client protobuf siphashc
threadpoolctl typing-extensions uvicorn uvloop
annotated-doc annotated-types anyio fastapi idna opentelemetry-api pydantic pydantic-core starlette
typing-inspection
""".split()  # noqa: SIM905
_PLATFORMS = ["manylinux1", "manylinux2014", *(f"manylinux_2_{n}" for n in range(17, 36))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="that machine's version")
    parser.add_argument("--kit", type=Path, default=KIT)
    options = parser.parse_args()
    if not (libraries := list((ROOT / "native").glob("*.so"))):
        sys.exit("The compiled parts are missing. Build them with: pip install -e .")
    options.kit.mkdir(parents=True, exist_ok=True)
    for old in options.kit.glob("*.whl"):  # two versions of one would stop the install
        old.unlink()
    command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
    command += [f"--python-version={options.python}", f"--dest={options.kit}"]
    command += [f"--platform={name}_x86_64" for name in _PLATFORMS]
    subprocess.run([*command, "-c", ROOT / "constraints.txt", *WHEELS], check=True)
    for library in libraries:
        shutil.copy(library, options.kit)
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    files = [*options.kit.iterdir(), *(ROOT / name for name in tracked)]
    size = sum(file.stat().st_size for file in files if file.is_file())
    print(f"{options.kit} and the project take {size / 2**20:.0f} of {MAX_BYTES >> 20} MiB")
    return size > MAX_BYTES


if __name__ == "__main__":
    sys.exit(main())
