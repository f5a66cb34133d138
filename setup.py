"""Builds the compiled parts. Each is optional: without it, the same answers come more slowly."""

import platform
import sys
from glob import glob

from setuptools import Extension, setup

KERNELS = "engine/backends/cpu/native/c"
KERNEL_FLAGS = ["-std=gnu11", "-ffp-contract=fast", "-fvisibility=hidden", "-mavx2", "-mfma"]
BUILDS = {"avx2": [], "avx512": ["-mavx512f"]}


def library(name: str, sources: list[str], flags: list[str]) -> Extension:
    """It uses nothing of Python's, so one build suits every version."""
    flags = ["-O2", "-g0", *flags]
    return Extension(name, sources, extra_compile_args=flags, optional=True, py_limited_api=True)


libraries = [library("app.codecs.number_lists", ["app/codecs/number_lists.cc"], ["-std=c++17"])]
if (sys.platform, platform.machine()) == ("linux", "x86_64"):
    sources = sorted(glob(f"{KERNELS}/*.c"))
    for build, flags in BUILDS.items():
        libraries.append(
            library(f"engine.backends.cpu.native.{build}", sources, KERNEL_FLAGS + flags)
        )
        libraries[-1].depends = sorted(glob(f"{KERNELS}/*.h"))

setup(ext_modules=libraries, options={"bdist_wheel": {"py_limited_api": "cp311"}})
