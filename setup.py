"""Builds the compiled parts. Each is optional: without it, the same answers come more slowly."""

import platform
import sys
from glob import glob

from setuptools import Extension, setup

KERNEL_FLAGS = ["-std=gnu11", "-ffp-contract=fast", "-mavx2", "-mfma"]
BUILDS = {"avx2": [], "avx512": ["-mavx512f"]}


def library(name: str, sources: str, flags: list[str]) -> Extension:
    return Extension(
        f"native.{name}",
        sorted(glob(f"native/{sources}")),
        depends=sorted(glob("native/**/*.h", recursive=True)),
        extra_compile_args=["-O2", "-g0", "-fvisibility=hidden", *flags],
        optional=True,
        py_limited_api=True,
    )


libraries = [library("json_reader", "json/*.cc", ["-std=c++17"])]
if (sys.platform, platform.machine()) == ("linux", "x86_64"):
    libraries += [library(name, "kernels/*.c", KERNEL_FLAGS + own) for name, own in BUILDS.items()]

setup(ext_modules=libraries, options={"bdist_wheel": {"py_limited_api": "cp311"}})
