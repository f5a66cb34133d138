"""The parts of libjpeg-turbo that simplejpeg does not offer: crops, and rare sampling factors.

pylibjxl's module links the library and exports its interface, so pyproject.toml pins that package.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.errors import Unimplemented

# From turbojpeg.h.
_DECOMPRESS, _FATAL = 1, 1
_SAMPLING, _WIDTH, _HEIGHT, _COLOUR_SPACE, _FAST_UPSAMPLING, _FAST_DCT = 4, 5, 6, 8, 9, 10
_CHANNELS = (3, 3, 1, 4, 4)  # by colour space
_PIXEL_FORMATS = {1: 6, 3: 0, 4: 11}  # by channels
_BLOCK_WIDTHS = (8, 16, 16, 8, 8, 32, 8)  # by sampling


class _Pair(ctypes.Structure):
    _fields_ = (("numerator", ctypes.c_int), ("denominator", ctypes.c_int))


class _Region(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in ("x", "y", "width", "height"))


@cache
def is_installed() -> bool:
    return find_spec("pylibjxl") is not None


@cache
def _library() -> Any:
    spec = find_spec("pylibjxl")
    if spec is None or spec.origin is None:
        raise Unimplemented("This JPEG needs the pylibjxl package on this processor.")
    library = ctypes.CDLL(str(next(Path(spec.origin).parent.glob("_pylibjxl*.so"))))
    library.tj3Init.restype, library.tj3GetErrorStr.restype = ctypes.c_void_p, ctypes.c_char_p
    return library


class Decoder:
    def __init__(self, handle: ctypes.c_void_p, data: bytes) -> None:
        self._handle, self._data = handle, (data, ctypes.c_size_t(len(data)))
        self.warning = ""  # the first of the last call
        self._call("DecompressHeader", *self._data)
        get = _library().tj3Get
        height, width, space = (get(handle, name) for name in (_HEIGHT, _WIDTH, _COLOUR_SPACE))
        if min(height, width) < 1 or space < 0:
            raise ValueError(self.warning or "it has no frame")
        self.shape = height, width, _CHANNELS[space]
        self._sampling = get(handle, _SAMPLING)

    def decode(
        self, window: tuple[int, ...], channels: int, ratio: int, fancy: bool, fast: bool
    ) -> Array:
        """`window` is [y, x, height, width], within the image as `ratio` scales it."""
        top, left, height, width = window
        self._call("Set", _FAST_UPSAMPLING, not fancy)
        self._call("Set", _FAST_DCT, fast)
        self._call("SetScalingFactor", _Pair(1, ratio))
        if self._sampling < 0:  # it cannot crop these
            shape = [-(-size // ratio) for size in self.shape[:2]]
        else:
            start = left - left % (_BLOCK_WIDTHS[self._sampling] // ratio)
            shape = [height, left - start + width]
            self._call("SetCroppingRegion", _Region(start, top, shape[1], height))
            top, left = 0, left - start
        pixels = np.zeros((*shape, channels), np.uint8)
        self._call("Decompress8", *self._data, pixels.ctypes, 0, _PIXEL_FORMATS[channels])
        return pixels[top : top + height, left : left + width]

    def _call(self, name: str, *arguments: Any) -> None:
        library, self.warning = _library(), ""
        if getattr(library, f"tj3{name}")(self._handle, *arguments):
            is_fatal = library.tj3GetErrorCode(self._handle) == _FATAL
            self.warning = library.tj3GetErrorStr(self._handle).decode(errors="replace")
            if is_fatal:
                raise ValueError(self.warning)


@contextmanager
def opened(data: bytes) -> Iterator[Decoder]:
    if not (address := _library().tj3Init(_DECOMPRESS)):
        raise MemoryError
    handle = ctypes.c_void_p(address)
    try:
        yield Decoder(handle, data)
    finally:
        _library().tj3Destroy(handle)
