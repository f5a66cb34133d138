"""Says where a lower precision is faster on this machine."""

import ctypes
import platform

import numpy as np

from engine.dtypes import Array
from engine.ir.decline import Attempt, require
from engine.ir.facts import constant, shape
from engine.ir.graph import Node
from engine.ops.core.window_geometry import window_of
from native.binding import Library, best_library

MAX_DEPTH = 1 << 16  # a longer sum of bytes' products could overflow 32 bits
# With less, narrowing the input and widening the result cost what the products save.
_LEAST_DEPTH, _LEAST_COLUMNS, _LEAST_WEIGHTS = 32, 16, 4096
_LEAST_CHANNELS = 3  # a pixel is padded to four bytes
_LEAST_POINTWISE = 64  # narrower ones wait for memory, and in float32 they fuse with depthwise ones
_LEAST_UNFUSED = 128  # ONNX Runtime makes a pass over the input or the result for each step
_FASTEST_FIRST = {"int8": ("AMX_INT8", "VNNI", "BYTE_PAIRS"), "bfloat16": ("AMX_BF16", "BF16")}
_TITLES = {
    "avx2": {"BYTE_PAIRS": "AVX2", "VNNI": "AVX-VNNI"},
    "avx512": {
        "BYTE_PAIRS": "AVX-512",
        "VNNI": "AVX-512 VNNI",
        "BF16": "AVX-512 BF16",
        "AMX_INT8": "AMX",
        "AMX_BF16": "AMX",
    },
}
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


def instructions_for(kind: str) -> str | None:
    """What this machine would use, or None if it gains nothing over float32."""
    if library := best_library():
        name = best_instructions(library, kind)
        return name and _TITLES[library.name][name]
    return "ARM dot products" if kind == "int8" and _has_arm_dot_products() else None


def best_instructions(library: Library, kind: str) -> str | None:
    """As interface.h calls them."""
    return next(filter(library.can_use, _FASTEST_FIRST[kind]), None)


def _has_arm_dot_products() -> bool:
    is_arm = (platform.system(), platform.machine()) == ("Linux", "aarch64")
    return is_arm and bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)


def may_saturate(integers: Array) -> bool:
    """Whether two neighbouring channels' products with bytes can pass 16 bits."""
    pairs = np.add(integers[..., :-1:2, :], integers[..., 1::2, :], dtype=np.int16)
    return bool(max(pairs.max(initial=0), -pairs.min(initial=0)) > 128)


def gains(node: Node, kind: str) -> bool:
    """Whether a float32 Dot or Convolution is worth narrowing."""
    with Attempt():
        weights = constant(node.inputs[1])
        if node.op == "Dot":
            require(weights.ndim == 2 and not node.attrs["transposes"][0])
            columns = weights.shape[0 if node.attrs["transposes"][1] else 1]
        else:
            require(weights.ndim == 4 and window_of(node).channels_last)
            require(not node.attrs["depthwise"] and shape(node.inputs[0])[-1] == weights.shape[2])
            *taps, channels, columns = weights.shape
            require(channels >= _LEAST_CHANNELS)
            require(taps != [1, 1] or min(channels, columns) >= _LEAST_POINTWISE)
        require(weights.size >= _LEAST_WEIGHTS and columns >= _LEAST_COLUMNS)
        depth = weights.size // columns
        require(best_library() or min(depth, columns) >= _LEAST_UNFUSED)
        return bool(depth >= _LEAST_DEPTH and (kind != "int8" or depth <= MAX_DEPTH))
    return False
