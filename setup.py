"""Builds the native CPU kernels. Without them, ONNX Runtime's own run the same models."""

import platform
import sys
from glob import glob

from setuptools import Extension, setup

SOURCES = "engine/backends/cpu/native/c"
FLAGS = ["-O2", "-g0", "-std=gnu11", "-ffp-contract=fast", "-fvisibility=hidden", "-mavx2", "-mfma"]
BUILDS = {"avx2": [], "avx512": ["-mavx512f"]}

setup(
    ext_modules=[
        Extension(
            f"engine.backends.cpu.native.{name}",
            sorted(glob(f"{SOURCES}/*.c")),
            depends=sorted(glob(f"{SOURCES}/*.h")),
            extra_compile_args=FLAGS + flags,
            optional=True,
            py_limited_api=True,  # they use nothing of Python's
        )
        for name, flags in BUILDS.items()
        if sys.platform == "linux" and platform.machine() == "x86_64"
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
