"""GIF. Pillow unpacks each frame's indices, and they are laid out as TensorFlow lays them out."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from engine.dtypes import Array
from engine.limits import check_deadline
from engine.ops.image.codecs.checks import check_channels, check_size

_IMAGE, _EXTENSION, _GRAPHIC_CONTROL = b",!\xf9"
_HAS_COLOURS, _INTERLACED = 0x80, 0x40
_SCREEN_FLAGS, _SCREEN_END = 10, 13
_MAX_CODE_BITS = 8


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    colours: bytes
    transparent: int | None
    codes: bytes  # their width, then their blocks


def read_gif(data: bytes, channels: int, animated: bool) -> Array:
    """The canvas has the size of the largest frame, whatever the screen's. Each frame is drawn over
    the one before it, and the first over black: disposal methods are ignored."""
    check_channels("GIF", channels, 3)
    if not (frames := list(_frames(data))):
        raise ValueError("it has no frame")
    height, width = max(f.height for f in frames), max(f.width for f in frames)
    check_size(*(shape := (len(frames) if animated else 1, height, width, 3)))
    pixels = np.zeros(shape, np.uint8)
    for number, (canvas, frame) in enumerate(zip(pixels, frames, strict=False)):
        check_deadline()
        if number:
            canvas[...] = pixels[number - 1]
        target = canvas[frame.top :, frame.left :][: frame.height, : frame.width]
        indices = _indices(frame)[: len(target), : target.shape[1]]
        colours = np.frombuffer(frame.colours, np.uint8).reshape(-1, 3)
        drawn = indices != frame.transparent
        if not len(colours) or indices.max(initial=0, where=drawn) >= len(colours):
            raise ValueError(f"frame {number} uses a colour that its table lacks")
        np.copyto(target, colours.take(indices, 0, mode="clip"), where=drawn[..., None])
    return pixels


def _indices(frame: _Frame) -> Array:
    from PIL import Image

    size, bits = (frame.width, frame.height), frame.codes[0]
    return np.asarray(
        Image.frombytes("L", size, frame.codes[1:], "gif", bits, frame.is_interlaced, -1)
    )


def _frames(data: bytes) -> Iterator[_Frame]:
    shared, position = _colours(data, _SCREEN_END, data[_SCREEN_FLAGS])
    control = b""
    while position < len(data) and (kind := data[position]) in (_IMAGE, _EXTENSION):
        if kind == _EXTENSION:
            if data[position + 1] == _GRAPHIC_CONTROL:
                control = control or data[position + 2 : position + 7]
            position = _after_blocks(data, position + 2)
            continue
        left, top, width, height, flags = struct.unpack_from("<4HB", data, position + 1)
        own, start = _colours(data, position + 10, flags)
        position = _after_blocks(data, start + 1)
        if not width * height or data[start] > _MAX_CODE_BITS:
            raise ValueError("a frame is empty, or its codes are too wide")
        transparent = control[4] if control[:1] == b"\4" and control[1] & 1 else None
        is_interlaced, codes, control = bool(flags & _INTERLACED), data[start:position], b""
        yield _Frame(left, top, width, height, is_interlaced, own or shared, transparent, codes)


def _colours(data: bytes, start: int, flags: int) -> tuple[bytes, int]:
    end = start + (6 << (flags & 7) if flags & _HAS_COLOURS else 0)
    return data[start:end], end


def _after_blocks(data: bytes, position: int) -> int:
    check_deadline()
    while size := data[position]:
        position += size + 1
    return position + 1
