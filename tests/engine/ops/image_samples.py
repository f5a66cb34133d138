"""Seeded pictures, and files that hold them."""

import io
import struct
import zlib

import numpy as np
import pylibjxl
from PIL import Image

from tests.support.oracle import ints, strings


def pixels(height=21, width=34, channels=3, seed=0):
    """A gradient under noise, so that every stage of a lossy codec matters."""
    ramp = np.add.outer(np.arange(height) * 5, np.arange(width) * 3)[..., None]
    return (ramp + ints(height, width, channels, low=0, high=90, seed=seed)).astype(np.uint8)


def picture(mode="RGB", height=21, width=34, seed=0):
    if mode in ("1", "P"):
        return picture("RGB", height, width, seed).convert(mode)
    return Image.frombytes(mode, (width, height), pixels(height, width, len(mode), seed).tobytes())


def encoded(kind, image=None, **settings):
    file = io.BytesIO()
    (image or picture()).save(file, kind, **settings)
    return strings(file.getvalue())


def jxl(channels=3, **settings):
    return strings(pylibjxl.encode(pixels(channels=channels), **{"lossless": True, **settings}))


def edited(contents, edit):
    return strings(edit(contents.item()))


def png(colour_type, depth, transparent=False, height=5, width=8, is_grey=False):
    """Any of PNG's pixel formats, most of which Pillow cannot write."""
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type]
    rows = ints(height, (width * channels * depth + 7) // 8, dtype="uint8", low=0, high=256)
    if is_grey and depth >= 8:
        samples = rows.reshape(height, width, channels, -1)
        samples[...] = samples[:, :, :1]
    chunks = [b"IHDR" + struct.pack(">IIBB3x", width, height, depth, colour_type)]
    if colour_type == 3:
        chunks.append(b"PLTE" + pixels(1, 1 << depth).tobytes())
    if transparent and colour_type == 3:
        chunks.append(b"tRNS\x80\x00")
    elif transparent:  # the colour of the first pixel
        first = rows[0, : 2 * channels].view(">u2") if depth == 16 else rows[0] >> (8 - depth)
        chunks.append(b"tRNS" + first[:channels].astype(">u2").tobytes())
    chunks += [b"IDAT" + zlib.compress(np.insert(rows, 0, 0, axis=1).tobytes()), b"IEND"]
    return strings(b"\x89PNG\r\n\x1a\n" + b"".join(map(png_chunk, chunks)))


def png_chunk(body):
    return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
