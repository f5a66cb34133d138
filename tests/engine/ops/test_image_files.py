"""Files as encoders, editors and broken transfers really leave them, against TensorFlow."""

import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ImageCms

from tests.engine.ops.cases import image_codecs
from tests.engine.ops.generated import check_either_way
from tests.engine.ops.image_samples import encoded, picture, png, png_chunk
from tests.support import oracle
from tests.support.oracle import case, program, strings

REFERENCE = oracle.HOST_VARIANTS


def with_chunks(file, *bodies, at=33):
    data = file.item()
    return strings(data[:at] + b"".join(map(png_chunk, bodies)) + data[at:])


def gamma(value):
    return b"gAMA" + struct.pack(">I", value)


PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
COLOUR_SPACES = {
    **{f"gamma {value}": [gamma(value)] for value in (45455, 55556, 95100, 100000, 220000, 0)},
    "sRGB": [b"sRGB\0"],
    "sRGB overrules gamma": [gamma(100000), b"sRGB\1"],
    "fewer bits": [gamma(45455), b"sBIT\x07\x08\x05"],
    "a profile": [b"iCCPname\0\0" + zlib.compress(PROFILE)],
    "primaries": [
        gamma(45455),
        b"cHRM"
        + np.array([31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000], ">u4").tobytes(),
    ],
}


@pytest.mark.parametrize("name", COLOUR_SPACES)
@pytest.mark.parametrize(
    ("colour_type", "depth"), [(2, 8), (2, 16), (3, 4), (6, 8), (6, 16), (0, 8)]
)
def test_grey_from_a_png_with_a_colour_space(name, colour_type, depth):
    def decode(*files):
        return [
            tf.io.decode_png(f, n, t) for f in files for n in (1, 3) for t in ("uint8", "uint16")
        ]

    files = [png(colour_type, depth, height=40, width=40), png(colour_type, depth, is_grey=True)]
    oracle.check(program(decode, *(with_chunks(f, *COLOUR_SPACES[name]) for f in files)), REFERENCE)


def broken(body):
    return png_chunk(body)[:-1] + b"?"


EXTRAS = {
    "damaged text": broken(b"tEXtTitle\0box"),
    "damaged gamma": broken(gamma(45455)),
    "damaged transparency": broken(b"tRNS" + bytes(6)),
    "large text": png_chunk(b"zTXtNote\0\0" + zlib.compress(bytes(3 << 20))),
    "large profile": png_chunk(b"iCCPname\0\0" + zlib.compress(bytes(3 << 20))),
    "short resolution": png_chunk(b"pHYs\0"),
    "short transparency": png_chunk(b"tRNS\0"),
    "broken animation": png_chunk(b"acTL\0") + png_chunk(b"fcTL\0"),
    "unknown and optional": png_chunk(b"abCd1234"),
    "unknown and critical": png_chunk(b"ABCD1234"),
    "gamma": png_chunk(gamma(45455)),
}


@pytest.mark.parametrize("name", EXTRAS)
@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize("channels", [1, 4])
def test_a_pngs_other_chunks(name, at, channels):
    data = png(2, 8).item()
    file = strings(data[:at] + EXTRAS[name] + data[at:])
    check_either_way(lambda fails: case("DecodePng", contents=file, channels=channels, fails=fails))


@settings(max_examples=120)
@given(
    st.sampled_from([("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0), ("CMYK", 0)]),
    st.booleans(),
    st.sampled_from([1, 1, 2, 4, 8]),
    st.booleans(),
    st.sampled_from(["", "INTEGER_ACCURATE"]),
    st.data(),
)
def test_jpeg_crops(form, progressive, ratio, fancy, method, data):
    file = encoded("JPEG", picture(form[0], 45, 61), subsampling=form[1], progressive=progressive)
    sizes = [-(-size // ratio) for size in (45, 61)]
    starts = [data.draw(st.integers(0, size - 1)) for size in sizes]
    lengths = [data.draw(st.integers(1, n - at)) for n, at in zip(sizes, starts, strict=True)]
    options = {"ratio": ratio, "fancy_upscaling": fancy, "dct_method": method}
    oracle.check(image_codecs.crop(file, starts + lengths, **options), REFERENCE)


@pytest.mark.parametrize("size", [1, 3, 9, 17, 70])
@pytest.mark.parametrize("ratio", [2, 4, 8])
def test_a_tiny_jpeg_scaled_down(size, ratio):
    file = encoded("JPEG", picture("RGB", size, size))
    oracle.check(case("DecodeJpeg", contents=file, ratio=ratio), REFERENCE)


def gif(screen, *frames):
    """Each frame is a picture, and where it lies."""
    blocks = []
    for image, left, top in frames:
        data = encoded("GIF", image, interlace=left % 2).item()
        colours = 6 << (data[10] & 7)
        start = data.index(b",", 13 + colours)
        flags = 0x80 | data[start + 9] & 0x40 | data[10] & 7
        place = struct.pack("<c4HB", b",", left, top, *image.size, flags)
        blocks.append(place + data[13 : 13 + colours] + data[start + 10 : -1])
    return strings(b"GIF89a" + struct.pack("<2H3x", *screen) + b"".join(blocks) + b";")


@pytest.mark.parametrize("screen", [(34, 21), (80, 60), (5, 5), (0, 0)])
@pytest.mark.parametrize(
    "places", [[(0, 0)], [(3, 4)], [(0, 0), (25, 2), (60, 0)], [(9, 0), (0, 0)]]
)
def test_a_gifs_frames_and_its_screen(screen, places):
    sizes = [(21, 34), (30, 12), (4, 4)]
    frames = [(picture("P", *size), *at) for size, at in zip(sizes, places, strict=False)]
    oracle.check(case("DecodeGif", contents=gif(screen, *frames)), REFERENCE)


JPEG = encoded("JPEG", picture(height=64)).item()
FLAWS = {
    "none": lambda data: data,
    "stray bytes in the header": lambda data: data[:20] + b"xy" + data[20:],
    "a later JFIF": lambda data: data[:11] + b"\3" + data[12:],
    "a marker amid the pixels": lambda data: data[:800] + b"\xff\xd3" + data[800:],
}


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("end", [None, -2, -150])
def test_no_other_flaw_hides_that_a_jpeg_is_cut_short(flaw, end):
    file = strings(FLAWS[flaw](JPEG)[:end])
    oracle.check(case("DecodeJpeg", contents=file, fails=end is not None), REFERENCE)
