"""Ops that decode images. Most take other formats than the one in their name."""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.dims import Dim, Shape
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.image.codecs.formats import read_bmp, read_jxl, read_webp
from engine.ops.image.codecs.gif import read_gif
from engine.ops.image.codecs.jpeg import JpegOptions, jpeg_shape, read_jpeg
from engine.ops.image.codecs.png import read_png
from engine.ops.registry import op
from engine.ops.sparse.tensor import check_ranks

_MAGIC = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<GIF>GIF8)|(?P<BMP>BM)"
    rb"|(?P<WebP>RIFF....WEBP)|(?P<JXL>\xff\n|\0\0\0\x0cJXL \r\n\x87\n)",
    re.DOTALL,
)
_INTERCHANGEABLE = ("JPEG", "PNG", "GIF", "WebP", "JXL")
_UINT8, _DEFAULT_JPEG = np.dtype(np.uint8), JpegOptions()


def _identify(contents: Array, accepted: Sequence[str]) -> tuple[str, bytes]:
    check_ranks(0, contents=contents)
    data = contents.item()
    match = _MAGIC.match(data)
    name = match and match.lastgroup
    if not name or name not in accepted:
        found = f"are a {name} image" if name else f"start with {data[:12]!r}"
        raise InvalidInput(f"The image must be {' or '.join(accepted)}, but the bytes {found}.")
    return name, data


@contextmanager
def _reading(name: str) -> Iterator[None]:
    from PIL.Image import DecompressionBombError

    try:
        yield
    except (
        DecompressionBombError,
        EOFError,
        LookupError,
        OSError,
        SyntaxError,  # Pillow's word for a malformed header
        ValueError,
        struct.error,
    ) as error:
        raise InvalidInput(f"The {name} image cannot be decoded: {error}") from error


def _decode(
    contents: Array,
    accepted: Sequence[str],
    channels: int,
    dtype: DType = _UINT8,
    jpeg: JpegOptions = _DEFAULT_JPEG,
    animated: bool = True,
) -> tuple[str, Array]:
    """The format and the pixels. GIF and WebP images have an axis of frames."""
    if channels not in (0, 1, 3, 4):
        raise InvalidInput(f"channels must be 0, 1, 3 or 4, not {channels}.")
    name, data = _identify(contents, accepted)
    with _reading(name):
        if name == "JPEG":
            pixels = read_jpeg(data, channels, jpeg)
        elif name == "PNG":
            pixels = read_png(data, channels, deep=dtype != _UINT8)
        elif name == "GIF":
            pixels = read_gif(data, channels, animated)
        elif name == "BMP":
            pixels = read_bmp(data, channels)
        elif dtype != _UINT8:
            raise InvalidInput(f"{name} images decode only to uint8, not to {dtype}.")
        elif name == "WebP":
            pixels = read_webp(data, channels, animated)
        else:
            pixels = read_jxl(data, channels)
    if pixels.dtype == dtype:
        return name, pixels
    check_allocation(pixels.shape, dtype)
    if dtype == np.uint16:
        return name, pixels * np.uint16(256)
    return name, pixels * np.float32(1 / np.iinfo(pixels.dtype).max)


def _still(name: str, pixels: Array) -> Array:
    if name != "GIF":
        return pixels
    if len(pixels) != 1:
        raise InvalidInput(f"The GIF image has {len(pixels)} frames, but the model takes one.")
    return pixels[0]


def _channels(node: Node) -> Dim:
    return node.attrs["channels"] or dims.unknown()


def _decode_still_shape(node: Node) -> Shape:
    """As TensorFlow declares it, though DecodeJpeg gives a WebP image an axis of frames."""
    if node.attrs.get("expand_animations"):
        raise Decline
    return (*dims.unknowns(2), _channels(node))


@op("DecodeJpeg", "DecodeAndCropJpeg", shape=_decode_still_shape)
def decode_jpeg(
    contents: Array,
    window: Array | None = None,
    *,
    channels: int,
    ratio: int,
    fancy_upscaling: bool,
    try_recover_truncated: bool,
    dct_method: str,
) -> Array:
    if ratio not in (1, 2, 4, 8):
        raise InvalidInput(f"ratio must be 1, 2, 4 or 8, not {ratio}.")
    if dct_method not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise InvalidInput(f"dct_method must be INTEGER_FAST or INTEGER_ACCURATE: {dct_method!r}.")
    is_fast = dct_method != "INTEGER_ACCURATE"
    options = JpegOptions(ratio, fancy_upscaling, try_recover_truncated, is_fast)
    if window is None:
        return _still(*_decode(contents, _INTERCHANGEABLE, channels, jpeg=options))
    check_ranks(1, crop_window=window)
    options = replace(options, window=tuple(window.tolist()))
    return _decode(contents, ["JPEG"], channels, jpeg=options)[1]


@op("DecodePng", shape=_decode_still_shape)
def decode_png(contents: Array, *, channels: int, dtype: DType) -> Array:
    return _still(*_decode(contents, _INTERCHANGEABLE, channels, dtype))


def _decode_animation_shape(_node: Node) -> Shape:
    return (*dims.unknowns(3), 3)


@op("DecodeGif", shape=_decode_animation_shape)
def decode_gif(contents: Array) -> Array:
    name, pixels = _decode(contents, _INTERCHANGEABLE, 3)
    return pixels if pixels.ndim == 4 or name == "JXL" else pixels[None]


@op("DecodeBmp")
def decode_bmp(contents: Array, *, channels: int) -> Array:
    return _decode(contents, ["BMP", "WebP", "JXL"], channels)[1]


@op("DecodeWebP")
@op("DecodeJxl", shape=_decode_still_shape)
def decode_webp_or_jxl(contents: Array, *, channels: int) -> Array:
    return _decode(contents, ["WebP", "JXL", "JPEG", "PNG"], channels)[1]


@op("DecodeImage", shape=_decode_still_shape)
def decode_image(contents: Array, *, channels: int, dtype: DType, expand_animations: bool) -> Array:
    accepted = (*_INTERCHANGEABLE, "BMP")
    _, pixels = _decode(contents, accepted, channels, dtype, animated=expand_animations)
    return pixels if expand_animations or pixels.ndim == 3 else pixels[0]


def _jpeg_shape(_node: Node) -> Shape:
    return (3,)


@op("ExtractJpegShape", shape=_jpeg_shape)
def extract_jpeg_shape(contents: Array) -> tuple[int, int, int]:
    name, data = _identify(contents, ["JPEG"])
    with _reading(name):
        return jpeg_shape(data)
