"""Builds the compiled parts with the machine's compilers, or else with Zig's, from PyPI."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

MACHINE = os.environ.get("BUILD_FOR_MACHINE", platform.machine())  # see tools/build_wheels.sh
os.environ["_PYTHON_HOST_PLATFORM"] = f"linux-{MACHINE}"  # names the wheel and the build's folders
# On ARM, a plain char would have no sign.
COMMON = ["-g0", "-fPIC", "-fvisibility=hidden", "-fsigned-char", "-DNDEBUG"]
# The host back end rounds as NumPy does, and its integers wrap.
HOST = ["-O3", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
KERNELS = ["-O2", "-std=gnu11", "-ffp-contract=fast", "-mavx2", "-mfma"]
PROBES = {
    "c": "#include <stdatomic.h>",
    "c++": "#include <charconv>\nvoid f(char *s, double d) { std::from_chars(s, s, d); }",
}
STANDARDS = {"c": [], "c++": ["-std=c++17"]}
ZIG = "ziglang>=0.15,<0.18"
# Any processor of that kind, and the oldest C library that our dependencies' wheels run on.
ZIG_TARGET = ["-target", f"{MACHINE}-linux-gnu.2.28", "-mcpu=baseline"]


@cache
def own_compiler(language: str) -> list[str] | None:
    variable, usual = ("CC", "cc") if language == "c" else ("CXX", "c++")
    command = shlex.split(os.environ.get(variable, usual))
    probe = [*command, *STANDARDS[language], "-fsyntax-only", "-x", language, "-"]
    try:
        subprocess.run(probe, input=PROBES[language].encode(), capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return command


def compiler(language: str) -> list[str]:
    zig = [sys.executable, "-m", "ziglang", "cc" if language == "c" else "c++", *ZIG_TARGET]
    return own_compiler(language) or zig


class Build(build_ext):
    """Compiles all the files at once, which setuptools does not."""

    def build_extensions(self) -> None:
        import numpy

        headers = sysconfig.get_path("include")
        if not Path(headers, "Python.h").exists():
            sys.exit(
                f"savedserve cannot be built: Python's headers are not in {headers}. Install them "
                "(Debian and Ubuntu: python3-dev; Fedora: python3-devel), then try again."
            )
        self._includes = [f"-I{headers}", f"-I{numpy.get_include()}"]
        self._includes += self._debian_includes(Path(headers))
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
            objects = [
                [pool.submit(self._compile, e, s) for s in e.sources] for e in self.extensions
            ]
        for extension, made in zip(self.extensions, objects, strict=True):
            target = Path(self.get_ext_fullpath(extension.name))
            # Zig links its libc++ in, with 8 MB of symbols and debugging data.
            flags = ["-shared"] if own_compiler(extension.language) else ["-shared", "-s"]
            self._run(extension, target, [*flags, *(each.result() for each in made)])

    def _debian_includes(self, headers: Path) -> list[str]:
        """Debian files pyconfig.h by processor. What we use of it is the same for both of ours."""
        multiarch = sysconfig.get_config_var("MULTIARCH") or ""
        config = headers.parent / multiarch / headers.name / "pyconfig.h"
        if not config.exists():
            return []
        folder = Path(self.build_temp, f"{MACHINE}-linux-gnu", headers.name)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(config, folder)
        return [f"-I{self.build_temp}"]

    def _compile(self, extension: Extension, source: str) -> Path:
        target = Path(self.build_temp, extension.name, f"{source}.o")
        flags = [*STANDARDS[extension.language], *COMMON, *extension.extra_compile_args]
        self._run(extension, target, [*flags, *self._includes, "-c", source])
        return target

    def _run(self, extension: Extension, target: Path, arguments: list) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        extra = shlex.split(os.environ.get("CFLAGS", ""))
        subprocess.run(
            [*compiler(extension.language), *arguments, *extra, "-o", target], check=True
        )


def library(name: str, sources: str, flags: list[str]) -> Extension:
    return Extension(
        f"native.{name}",
        sorted(glob(f"native/{sources}", recursive=True)),
        depends=sorted(glob("native/**/*.h", recursive=True)),
        language="c" if sources.endswith(".c") else "c++",
        extra_compile_args=flags,
        py_limited_api=True,
    )


libraries = [
    library("host_ops", "host/**/*.cc", HOST),
    library("json_reader", "json/*.cc", ["-O2", "-ffp-contract=off"]),
]
if MACHINE == "x86_64":
    libraries.append(library("avx2", "kernels/*.c", KERNELS))
    libraries.append(library("avx512", "kernels/*.c", [*KERNELS, "-mavx512f"]))

setup(
    ext_modules=libraries,
    cmdclass={"build_ext": Build},
    setup_requires=[] if all(map(own_compiler, PROBES)) else [ZIG],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
