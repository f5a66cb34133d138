"""PNG. Pillow unpacks the samples, and sees no optional chunk that libpng would pass over."""

import io
import struct
import zlib
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.limits import check_deadline
from engine.ops.image.codecs.checks import check_size
from engine.ops.image.codecs.png_gray import gamma_of, to_gray

_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # by colour type
_PALETTE = 3
_SIGNATURE_BYTES = 8
_HEAD = struct.Struct(">I4s")
_CRITICAL = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
_BEFORE_PALETTE = (b"gAMA", b"sRGB", b"iCCP", b"sBIT")


def _read_chunks(data: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    """The file with only what decides its samples, and the first chunk of each kind that counts."""
    kept, found = [memoryview(data)[:_SIGNATURE_BYTES]], dict[bytes, bytes]()
    start, kind = _SIGNATURE_BYTES, b""
    while kind != b"IEND":
        check_deadline()
        size, kind = _HEAD.unpack_from(data, start)
        chunk = memoryview(data)[start : (start := start + size + 12)]
        if start > len(data) or not kind.isalpha():
            raise ValueError("a chunk is cut short or has no name")
        is_whole, body = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]), chunk[8:-4]
        if kind[:1].isupper():
            if not is_whole or kind not in _CRITICAL:
                raise ValueError(f"its {kind.decode()} chunk is damaged or unknown")
            kept.append(chunk)
            found.setdefault(kind, b"" if kind == b"IDAT" else bytes(body))
        elif is_whole and kind not in found and b"IDAT" not in found:
            if kind in _BEFORE_PALETTE and b"PLTE" not in found:
                found[kind] = bytes(body)
            elif kind == b"tRNS" and _fits_as_transparency(size, found):
                found[kind] = bytes(body)
                kept.append(chunk)
    return b"".join(kept), found


def _fits_as_transparency(size: int, found: dict[bytes, bytes]) -> bool:
    colour_type = found[b"IHDR"][9]
    if colour_type == _PALETTE:
        return 0 < 3 * size <= len(found.get(b"PLTE", b""))
    return size == {0: 2, 2: 6}.get(colour_type)


def _open_png(data: bytes, raw_mode: str = "") -> Any:
    from PIL.PngImagePlugin import PngImageFile

    image = PngImageFile(io.BytesIO(data))
    if raw_mode:
        image.tile = [image.tile[0]._replace(args=raw_mode)]
    return image


def _deep_png_samples(data: bytes, channels: int) -> Array:
    """Pillow keeps one byte of a 16-bit colour sample, so each half is asked for in turn."""
    if channels == 2:
        return np.asarray(_open_png(data, "RGBA")).view(">u2").astype(np.uint16)
    high, low = (np.asarray(_open_png(data, f"{'RGBA'[:channels]};16{end}")) for end in "BL")
    return high.astype(np.uint16) << 8 | low


def read_png(data: bytes, channels: int, deep: bool) -> Array:
    """The result is uint16 if `deep`, or else uint8."""
    data, chunks = _read_chunks(data)
    image, (depth, colour_type) = _open_png(data), data[24:26]
    stored, key = _CHANNELS[colour_type], image.info.get("transparency")
    has_palette_alpha = colour_type == _PALETTE and key is not None
    channels = channels or (4 if has_palette_alpha else stored)
    check_size(image.height, image.width, max(stored, channels))
    if colour_type == _PALETTE:
        image, key = image.convert("RGBA" if has_palette_alpha else "RGB"), None
    elif depth == 1:
        image = image.convert("L")
    elif depth < 8 and key is not None:
        key *= 255 // ((1 << depth) - 1)
    is_deep_colour = depth == 16 and stored > 1
    samples = np.atleast_3d(_deep_png_samples(data, stored) if is_deep_colour else image)
    if channels == 1 and stored >= 3:
        bits = chunks.get(b"sBIT", b"")
        is_valid = len(bits) == stored and 0 < min(bits) <= max(bits) <= depth
        pixels = to_gray(
            samples[..., :3], gamma_of(chunks), max(bits[:3]) if is_valid else 16, deep
        )
    else:
        pixels = _with_channels(samples, channels, depth, key)
    if deep:
        return pixels if depth == 16 else pixels * np.uint16(257)
    return (pixels >> 8).astype(np.uint8) if depth == 16 else pixels


def _with_channels(samples: Array, channels: int, depth: int, transparent: Any) -> Array:
    stored = samples.shape[2]
    if channels == stored:
        return samples
    colour = samples[..., : 1 if stored < 3 else 3]
    if channels == 1:
        return colour
    pixels = np.empty((*samples.shape[:2], channels), samples.dtype)
    pixels[..., :3] = colour
    if channels == 3:
        return pixels
    if stored == 2:
        pixels[..., 3] = samples[..., 1]
    elif transparent is None:
        pixels[..., 3] = (1 << depth) - 1  # TensorFlow does not scale this up to 8 bits
    else:
        pixels[..., 3] = (colour != transparent).any(axis=2) * np.iinfo(samples.dtype).max
    return pixels
