"""Ops that encode images."""

import io
import struct
import zlib
from typing import Any

import numpy as np

from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ops.operands import check_min_rank
from engine.ops.registry import op
from engine.ops.rules.shapes import one_string_shape
from engine.ops.sparse.tensor import check_ranks

_JPEG_CHANNELS = {"": [1, 3], "grayscale": [1], "rgb": [3]}
_JFIF_UNIT_OFFSET, _JFIF_UNITS = 13, {"in": 1, "cm": 2}
_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by number of channels
_PNG_UP_FILTER = 2


def _jpeg(image: Array, channels: list[int], quality: int, **settings: Any) -> bytes:
    from PIL import Image

    if image.ndim != 3 or image.shape[2] not in channels or not image.size:
        raise InvalidInput(f"A JPEG needs shape [height, width, {channels}], not {image.shape}.")
    if not 0 <= quality <= 100:
        raise InvalidInput(f"quality must be in [0, 100], but is {quality}.")
    encoded = io.BytesIO()
    picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    try:
        picture.save(encoded, "JPEG", quality=quality, **settings)
    except OSError as error:
        raise InvalidInput(f"Cannot encode shape {image.shape} as a JPEG: {error}") from error
    return encoded.getvalue()


@op("EncodeJpeg", shape=one_string_shape)
def encode_jpeg(
    image: Array,
    *,
    format: str,
    quality: int,
    progressive: bool,
    optimize_size: bool,
    chroma_downsampling: bool,
    density_unit: str,
    x_density: int,
    y_density: int,
    xmp_metadata: str,
) -> bytes:
    encoded = bytearray(
        _jpeg(
            image,
            _JPEG_CHANNELS[format],
            quality,
            progressive=progressive,
            optimize=optimize_size,
            subsampling=-1 if chroma_downsampling else 0,
            dpi=(x_density, y_density),
            xmp=xmp_metadata.encode("utf-8", "surrogateescape"),
        )
    )
    encoded[_JFIF_UNIT_OFFSET] = _JFIF_UNITS[density_unit]  # Pillow writes only inches
    return bytes(encoded)


@op("EncodeJpegVariableQuality")
def encode_jpeg_variable_quality(image: Array, quality: Array) -> bytes:
    check_ranks(0, quality=quality)
    return _jpeg(image, _JPEG_CHANNELS[""], int(quality), dpi=(300, 300))


def _png(image: Array, compression: int) -> bytes:
    """Written here because Pillow cannot write 16-bit colour."""
    height, width, channels = image.shape
    big_endian = np.ascontiguousarray(image, image.dtype.newbyteorder(">"))
    rows = big_endian.view(np.uint8).reshape(height, -1)
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, _PNG_UP_FILTER, axis=1)
    header = struct.pack(">IIBB3x", width, height, 8 * image.itemsize, _PNG_COLOUR_TYPES[channels])
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(filtered.tobytes(), compression), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


@op("EncodePng")
def encode_png(images: Array, *, compression: int) -> Array:
    check_min_rank(images, 3, "image")
    if images.shape[-1] not in _PNG_COLOUR_TYPES or not images.size:
        raise InvalidInput(f"A PNG needs pixels of 1 to 4 channels, not shape {images.shape}.")
    if not -1 <= compression <= 9:
        raise InvalidInput(f"compression must be in [-1, 9], but is {compression}.")
    encoded = [_png(image, compression) for image in images.reshape(-1, *images.shape[-3:])]
    return np.array(encoded, STRING).reshape(images.shape[:-3])
