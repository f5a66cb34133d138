"""JPEG, on libjpeg-turbo as in TensorFlow."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_deadline
from engine.ops.image.codecs import turbojpeg
from engine.ops.image.codecs.checks import check_channels, check_size
from engine.ops.image.codecs.jpeg_edges import edge_columns, edge_pixels

_CHANNELS = {"Gray": 1, "CMYK": 4, "YCCK": 4}
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # of a segment, or of the end
_END, _SCAN, _JFIF, _ADOBE = 0xD9, 0xDA, 0xE0, 0xEE
_STORED_AS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"  # a segment that says so
_CUT_SHORT = "Premature end of JPEG file"
_WARNINGS = (
    _CUT_SHORT, "Corrupt JPEG data", "Inconsistent progression", "Invalid SOS parameters",
    "Unknown Adobe", "Warning",
)  # fmt: skip


@dataclass(frozen=True)
class JpegOptions:
    ratio: int = 1
    fancy_upscaling: bool = True
    recover_truncated: bool = False
    fast_dct: bool = True
    window: tuple[int, ...] | None = None  # y, x, height and width, after scaling


def jpeg_shape(data: bytes) -> tuple[int, int, int]:
    return _header(data)[1]


def read_jpeg(data: bytes, channels: int, options: JpegOptions) -> Array:
    data, (height, width, stored), is_regular = _header(data)
    check_channels("JPEG", channels, *((3,) if stored == 4 else (1, 3)))
    channels = 4 if stored == 4 else channels or stored
    check_size(height, width, max(stored, channels))
    size = -(-height // options.ratio), -(-width // options.ratio)
    # simplejpeg finds the ratio from the size, which a tiny image leaves in doubt.
    is_simple = is_regular and (options.ratio == 1 or min(size) > 8)
    if is_simple and options.window is None:
        pixels, warning = _whole(data, size, channels, options)
    elif is_simple and stored < 4 and not turbojpeg.is_installed():
        pixels, warning = _cut_from_whole(data, size, channels, options)
    else:
        pixels, warning = _cropped(data, _window(options, size), channels, options)
    if warning and not warning.startswith(_WARNINGS):  # after a warning, a failure passes for one
        raise ValueError(warning)
    # Of libjpeg's warnings TensorFlow minds only this one, but only the first is reported.
    if warning and not options.recover_truncated and not _has_end(data, warning):
        raise ValueError(_CUT_SHORT)
    if stored < 4:
        return pixels
    is_adobe = any(
        m == _ADOBE and data.startswith(b"Adobe", at + 4) for m, at, _ in _segments(data)
    )
    light = (pixels if is_adobe else ~pixels).astype(np.uint16)
    return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)


def _header(data: bytes) -> tuple[bytes, tuple[int, int, int], bool]:
    """The file to decode, its shape, and whether simplejpeg takes it."""
    if shape := _regular_shape(data):
        return data, shape, True
    if shape := _regular_shape(mended := _without_stray_bytes(data)):
        return mended, shape, True
    with turbojpeg.opened(data) as decoder:
        return data, decoder.shape, False


def _regular_shape(data: bytes) -> tuple[int, int, int] | None:
    import simplejpeg

    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    return height, width, _CHANNELS.get(space, 3)


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each one's marker, start and end."""
    end = 2
    while found := _MARKER.search(data, end):
        check_deadline()
        marker, start = found[0][1], found.start()
        end = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        yield marker, start, end
        if marker == _END:
            return


def _without_stray_bytes(data: bytes) -> bytes:
    pieces = [data[:2]]
    for marker, start, end in _segments(data):
        if marker == _SCAN:
            return b"".join([*pieces, data[start:]])
        pieces.append(data[start:end])
    raise ValueError("it ends before its pixels")


def _has_end(data: bytes, warning: str) -> bool:
    return _CUT_SHORT not in warning and any(marker == _END for marker, *_ in _segments(data))


def _window(options: JpegOptions, size: tuple[int, int]) -> tuple[int, ...]:
    window = (0, 0, *size) if options.window is None else options.window
    starts, lengths = window[:2], window[2:]
    if len(window) != 4 or not all(
        start >= 0 < length <= whole - start
        for start, length, whole in zip(starts, lengths, size, strict=True)
    ):
        raise InvalidInput(
            f"The crop window {list(window[:8])} must be [y, x, height, width] within an image "
            f"of {list(size)} pixels."
        )
    return window


def _whole(
    data: bytes, size: tuple[int, int], channels: int, options: JpegOptions
) -> tuple[Array, str]:
    import simplejpeg

    settings: dict[str, Any] = {
        "colorspace": {1: "GRAY", 3: "RGB", 4: "CMYK"}[channels],
        "fastdct": options.fast_dct,
        "fastupsample": not options.fancy_upscaling,
    }
    if options.ratio > 1:
        settings["min_height"], settings["min_width"] = size
    try:
        return simplejpeg.decode_jpeg(data, **settings), ""
    except ValueError as error:
        # If it gives up half way, the rest must not be whatever the memory held.
        blank = np.zeros((*size, channels), np.uint8)
        return simplejpeg.decode_jpeg(data, strict=False, buffer=blank, **settings), str(error)


def _cut_from_whole(
    data: bytes, size: tuple[int, int], channels: int, options: JpegOptions
) -> tuple[Array, str]:
    """As `_cropped`, but slower. It is for ARM, where pylibjxl has no wheel."""
    import simplejpeg

    top, left, height, width = _window(options, size)
    pixels, warning = _whole(data, size, channels, options)
    _, _, space, sampling = simplejpeg.decode_jpeg_header(data)
    # At the other ratios, colour is decoded at the size that it is needed, or just repeated.
    is_halved = options.ratio in {"420": (1,), "422": (1, 2, 4)}.get(sampling, ())
    block = 16 // options.ratio
    if is_halved and options.fancy_upscaling and channels == 3 and size[1] > 4:
        if space != "YCbCr":
            return _cropped(data, (top, left, height, width), channels, options)
        plain = replace(options, fancy_upscaling=False)
        if left % block + width <= 2:  # one stored colour wide, so not interpolated at all
            pixels, _ = _whole(data, size, channels, plain)
        elif columns := edge_columns(left, width, block):
            planes, _ = _whole(_without_colour_conversion(data), size, channels, plain)
            pixels[:, columns] = edge_pixels(planes, columns, half_height=sampling == "420")
    return pixels[top : top + height, left : left + width], warning


def _without_colour_conversion(data: bytes) -> bytes:
    pieces = [data[:2], _STORED_AS_RGB]
    for marker, start, end in _segments(data):
        if marker == _SCAN:
            return b"".join([*pieces, data[start:]])
        if marker not in (_JFIF, _ADOBE):
            pieces.append(data[start:end])
    raise ValueError("it ends before its pixels")


def _cropped(
    data: bytes, window: tuple[int, ...], channels: int, options: JpegOptions
) -> tuple[Array, str]:
    """Not the same as cutting the whole: colour is not interpolated across the window's sides."""
    with turbojpeg.opened(data) as decoder:
        settings = options.ratio, options.fancy_upscaling, options.fast_dct
        return decoder.decode(window, channels, *settings), decoder.warning
