"""Colour to grey as libpng does it: in linear light, if the file says what its gamma is."""

import zlib
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from engine.dtypes import Array

_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)  # BT.601, in 32768ths
_HALF = 1 << 14
_ONE, _SRGB = 100_000, 45_455  # gammas, as the file stores them
_NEARLY = 5_000  # a gamma this close to 1 is taken for 1
_LEAST, _MOST = 16, 625_000_000
_KEPT_BITS = 11  # of a 16-bit sample that will be cut to 8
# The lengths and CRC-32s of the profiles that libpng knows to be sRGB.
_SRGB_PROFILES = {
    (3048, 0x3B8772B9), (3052, 0x427EBB21), (60988, 0x306FD8AE), (60960, 0xBBEF7812),
    (3024, 0x5D5129CE), (3144, 0x182EA552), (3144, 0xF29E526D),
}  # fmt: skip


def gamma_of(chunks: Mapping[bytes, bytes]) -> int:
    if chunks.get(b"sRGB") in (b"\0", b"\1", b"\2", b"\3") or _is_srgb(chunks.get(b"iCCP", b"")):
        return _SRGB
    stored = chunks.get(b"gAMA", b"")
    return (
        gamma if len(stored) == 4 and _LEAST <= (gamma := int.from_bytes(stored)) <= _MOST else _ONE
    )


def _is_srgb(chunk: bytes) -> bool:
    with suppress(zlib.error):
        profile = zlib.decompressobj().decompress(chunk.partition(b"\0")[2][1:], 1 << 16)
        return (len(profile), zlib.crc32(profile)) in _SRGB_PROFILES
    return False


def to_gray(colour: Array, gamma: int, significant_bits: int, stays_deep: bool) -> Array:
    is_deep, inverse = colour.dtype == np.uint16, _reciprocal(gamma)
    if _is_linear(gamma) and _is_linear(inverse):
        return ((colour @ _WEIGHTS + _HALF * is_deep) >> 15).astype(colour.dtype)[..., None]
    shift = 0
    if is_deep:  # its tables leave out the lowest bits
        shift = min(16 - min(significant_bits, 16 if stays_deep else _KEPT_BITS), 8)
    to_light, from_light = (_curve(g, colour.dtype, shift) for g in (inverse, _reciprocal(inverse)))
    mixed = from_light[(to_light[colour >> shift] @ _WEIGHTS + _HALF) >> (15 + shift)]
    red = colour[..., 0]
    if is_deep:
        red = (_curve(_ONE, colour.dtype, shift) if stays_deep else _to_bytes(shift))[red >> shift]
    return np.where((colour == colour[..., :1]).all(-1), red, mixed)[..., None]


def _reciprocal(gamma: int) -> int:
    return int(_ONE * _ONE / gamma + 0.5)


def _is_linear(gamma: int) -> bool:
    return abs(gamma - _ONE) <= _NEARLY


def _curve(gamma: int, dtype: np.dtype, shift: int) -> Array:
    most = np.iinfo(dtype).max
    shares = np.arange((most >> shift) + 1) / (most >> shift)
    return (most * shares ** (1 if _is_linear(gamma) else gamma / _ONE) + 0.5).astype(dtype)


def _to_bytes(shift: int) -> Array:
    """The nearest of the 256 levels, as a 16-bit sample."""
    most = 0xFFFF >> shift
    bounds = ((np.arange(255) * 257 + 128) * most + 32768) // 0xFFFF + 1
    return (bounds.searchsorted(np.arange(most + 1), "right") * 257).astype(np.uint16)
