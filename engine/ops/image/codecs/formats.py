"""WebP, JPEG XL and BMP."""

import io
import struct
from functools import cache
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.errors import Unimplemented
from engine.limits import check_deadline
from engine.ops.image.codecs.checks import check_channels, check_size


def read_webp(data: bytes, channels: int, animated: bool) -> Array:
    from PIL.WebPImagePlugin import WebPImageFile

    image = WebPImageFile(io.BytesIO(data))
    mode = "RGBA" if image.n_frames > 1 else image.mode
    check_channels("WebP", channels, len(mode))
    shape = image.n_frames if animated else 1, image.height, image.width, len(mode)
    check_size(*shape)
    frames = np.zeros(shape, np.uint8)
    for number, frame in enumerate(frames):
        check_deadline()
        image.seek(number)
        frame[...] = image.convert(mode)
    return frames


@cache
def _jxl_codec() -> Any:
    try:
        import pylibjxl
    except ModuleNotFoundError as error:
        raise Unimplemented("JPEG XL needs the pylibjxl package on this processor.") from error
    return pylibjxl.JXL(threads=1)


def read_jxl(data: bytes, channels: int) -> Array:
    """The first frame, in the channels that it was stored with."""
    try:
        header = _jxl_codec().probe(data)
        check_channels("JPEG XL", channels, header["channels"])
        check_size(header["height"], header["width"], header["channels"])
        return np.atleast_3d(_jxl_codec().decode(data))
    except RuntimeError as error:
        raise ValueError(error) from error


def read_bmp(data: bytes, channels: int) -> Array:
    """TensorFlow takes the stored bytes as they are, with no regard to palettes or bit masks."""
    check_channels("BMP", channels, 3, 4)
    start, width, height, bits = struct.unpack_from("<10xi4xii2xh", data)
    stored = bits // 8
    if stored not in (1, 3, 4) or width <= 0 or not height:
        raise ValueError(f"it has {width} by {height} pixels of {bits} bits")
    row_size = (stored * width + 3) // 4 * 4
    if len(data) != start + row_size * abs(height):
        raise ValueError(f"it has {len(data)} bytes, not {start + row_size * abs(height)}")
    rows = np.frombuffer(data, np.uint8, offset=start).reshape(-1, row_size)
    samples = rows[:: -1 if height > 0 else 1, : width * stored].reshape(-1, width, stored)
    pixels = np.full((abs(height), width, channels or stored), 255, np.uint8)
    pixels[..., :3] = samples[..., 2::-1]
    if stored == 4:
        pixels[..., 3:] = samples[..., 3:]
    return pixels
