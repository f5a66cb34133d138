"""One reader for each image format. Each gives the pixels that TensorFlow's reader gives."""

import io
import math
import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput, Unimplemented
from engine.limits import check_allocation, check_deadline

_MAX_SAMPLES = 1 << 29  # TensorFlow's own bound on a JPEG
_JPEG_CHANNELS = {"Gray": 1, "CMYK": 4, "YCCK": 4}
_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe"
_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # by colour type
_PNG_PALETTE = 3
_PNG_GRAY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)  # BT.601, in 32768ths


def _check_size(*shape: int) -> None:
    check_allocation(shape, np.uint8)
    if math.prod(shape) >= _MAX_SAMPLES:
        raise InvalidInput(
            f"The image has shape {list(shape)}, but must have under {_MAX_SAMPLES} values."
        )


def _check_channels(name: str, channels: int, *allowed: int) -> None:
    if channels not in (0, *allowed):
        raise InvalidInput(f"This {name} image has {list(allowed)} channels, not {channels}.")


@dataclass(frozen=True)
class JpegOptions:
    ratio: int = 1
    fancy_upscaling: bool = True
    recover_truncated: bool = False
    fast_dct: bool = True


def _regular_jpeg_shape(data: bytes) -> tuple[int, int, int] | None:
    """None for what simplejpeg refuses: stray bytes in the header, or rare sampling factors."""
    import simplejpeg

    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    return height, width, _JPEG_CHANNELS.get(space, 3)


def _open_jpeg(data: bytes) -> Any:
    from PIL.JpegImagePlugin import JpegImageFile

    return JpegImageFile(io.BytesIO(data))


def _irregular_jpeg_shape(data: bytes) -> tuple[int, int, int]:
    image = _open_jpeg(data)
    return image.height, image.width, image.layers


def jpeg_shape(data: bytes) -> tuple[int, int, int]:
    return _regular_jpeg_shape(data) or _irregular_jpeg_shape(data)


def read_jpeg(data: bytes, channels: int, options: JpegOptions) -> Array:
    regular = _regular_jpeg_shape(data)
    height, width, stored = regular or _irregular_jpeg_shape(data)
    _check_channels("JPEG", channels, *((3,) if stored == 4 else (1, 3)))
    channels = 4 if stored == 4 else channels or stored
    _check_size(height, width, max(stored, channels))
    if regular:
        pixels = _regular_jpeg(data, height, width, channels, options)
    else:
        pixels = _irregular_jpeg(data, channels, options.ratio)
    if stored < 4:
        return pixels
    light = (pixels if _ADOBE_MARKER in data else ~pixels).astype(np.uint16)
    return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)


def _irregular_jpeg(data: bytes, channels: int, ratio: int) -> Array:
    """Pillow cannot combine the fast DCT with smooth upsampling, so this uses the accurate one."""
    image, mode = _open_jpeg(data), {1: "L", 3: "RGB", 4: "CMYK"}[channels]
    image.draft(mode, [max(size // ratio, 1) for size in image.size])
    pixels = np.atleast_3d(image.convert(mode))
    return ~pixels if mode == "CMYK" else pixels  # Pillow inverts the stored values


def _regular_jpeg(
    data: bytes, height: int, width: int, channels: int, options: JpegOptions
) -> Array:
    import simplejpeg

    settings: dict[str, Any] = {
        "colorspace": {1: "GRAY", 3: "RGB", 4: "CMYK"}[channels],
        "fastdct": options.fast_dct,
        "fastupsample": not options.fancy_upscaling,
    }
    if options.ratio > 1:
        settings["min_height"] = math.ceil(height / options.ratio)
        settings["min_width"] = math.ceil(width / options.ratio)
    try:
        return simplejpeg.decode_jpeg(data, **settings)
    except ValueError as error:
        # Of libjpeg's warnings, TensorFlow minds only this one.
        if "Premature end of JPEG file" in str(error) and not options.recover_truncated:
            raise
        return simplejpeg.decode_jpeg(data, strict=False, **settings)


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
    _open_png(data).verify()  # decoding alone would skip the checksums
    image, (depth, colour_type) = _open_png(data), data[24:26]
    stored, key = _PNG_CHANNELS[colour_type], image.info.get("transparency")
    has_palette_alpha = colour_type == _PNG_PALETTE and key is not None
    channels = channels or (4 if has_palette_alpha else stored)
    _check_size(image.height, image.width, max(stored, channels))
    if colour_type == _PNG_PALETTE:
        image, key = image.convert("RGBA" if has_palette_alpha else "RGB"), None
    elif depth == 1:
        image = image.convert("L")
    elif depth < 8 and key is not None:
        key *= 255 // ((1 << depth) - 1)
    is_deep_colour = depth == 16 and stored > 1
    samples = np.atleast_3d(_deep_png_samples(data, stored) if is_deep_colour else image)
    pixels = _with_png_channels(samples, channels, depth, key)
    if deep:
        return pixels if depth == 16 else pixels * np.uint16(257)
    return (pixels >> 8).astype(np.uint8) if depth == 16 else pixels


def _with_png_channels(samples: Array, channels: int, depth: int, transparent: Any) -> Array:
    stored = samples.shape[2]
    if channels == stored:
        return samples
    colour = samples[..., : 1 if stored < 3 else 3]
    if channels == 1 and stored < 3:
        return colour
    if channels == 1:
        rounding = 1 << 14 if depth == 16 else 0  # libpng rounds only 16-bit samples
        return ((colour @ _PNG_GRAY_WEIGHTS + rounding) >> 15).astype(samples.dtype)[..., None]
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


def _empty_frames(image: Any, channels: int, animated: bool) -> Array:
    shape = image.n_frames if animated else 1, image.height, image.width, channels
    _check_size(*shape)
    return np.zeros(shape, np.uint8)


def read_gif(data: bytes, channels: int, animated: bool) -> Array:
    """Each frame is drawn over the one before it, and the first over black."""
    from PIL.GifImagePlugin import GifImageFile

    _check_channels("GIF", channels, 3)
    image: Any = GifImageFile(io.BytesIO(data))
    frames = _empty_frames(image, 3, animated)
    for number, frame in enumerate(frames):
        check_deadline()
        image.seek(number)
        image.dispose = None  # TensorFlow ignores disposal methods
        left, top, right, bottom = image.dispose_extent
        drawn = np.asarray(image.convert("RGBA"))[top:bottom, left:right]
        if number:
            frame[...] = frames[number - 1]
        np.copyto(frame[top:bottom, left:right], drawn[..., :3], where=drawn[..., 3:] > 0)
    return frames


def read_webp(data: bytes, channels: int, animated: bool) -> Array:
    from PIL.WebPImagePlugin import WebPImageFile

    image = WebPImageFile(io.BytesIO(data))
    mode = "RGBA" if image.n_frames > 1 else image.mode
    _check_channels("WebP", channels, len(mode))
    frames = _empty_frames(image, len(mode), animated)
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
        _check_channels("JPEG XL", channels, header["channels"])
        _check_size(header["height"], header["width"], header["channels"])
        return np.atleast_3d(_jxl_codec().decode(data))
    except RuntimeError as error:
        raise ValueError(error) from error


def read_bmp(data: bytes, channels: int) -> Array:
    """TensorFlow takes the stored bytes as they are, with no regard to palettes or bit masks."""
    _check_channels("BMP", channels, 3, 4)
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
