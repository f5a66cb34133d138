"""Compiles kernels through NVRTC, which needs no device."""

from functools import cache

from cupy_backends.cuda.libs import nvrtc

from engine.backends.cuda.errors import LibraryError


@cache
def compile_kernel(source: str, architecture: str) -> bytes:
    # A fused multiply-add rounds once where the graph rounds twice, which a Floor would show.
    options = [f"-arch={architecture}", "--std=c++17", "--fmad=false", "--disable-warnings"]
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        raise LibraryError(f"A kernel does not build: {nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)
