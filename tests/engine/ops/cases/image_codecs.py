import numpy as np
import tensorflow as tf

from tests.engine.ops.image_samples import edited, encoded, jxl, picture, pixels, png
from tests.support.oracle import assert_same, case, ints, program, strings


def patched(image, box, colour):
    image = image.copy()
    image.paste(colour, box)
    return image


def animation(kind, first, **settings):
    second = patched(first, (3, 4, 12, 9), first.getpixel((0, 0)))
    third = patched(second, (10, 2, 30, 20), first.getpixel((20, 20)))
    return encoded(kind, first, save_all=True, append_images=[second, third], **settings)


JPEG, PNG, BMP = encoded("JPEG"), encoded("PNG"), encoded("BMP")
GIF, WEBP = encoded("GIF", picture("P")), encoded("WEBP")
GRAY_JPEG, CMYK_JPEG = encoded("JPEG", picture("L")), encoded("JPEG", picture("CMYK"))
FULL_CHROMA_JPEG = encoded("JPEG", subsampling=0)
# TensorFlow aborts on a WebP animation without alpha.
ANIMATED_GIF, ANIMATED_WEBP = animation("GIF", picture("P")), animation("WEBP", picture("RGBA"))
FORMATS = {"JPEG": JPEG, "PNG": PNG, "GIF": GIF, "BMP": BMP, "WebP": WEBP, "JXL": jxl()}
TRUNCATED = {name: edited(file, lambda data: data[:-150]) for name, file in FORMATS.items()}
TRUNCATED_JPEG = edited(encoded("JPEG", picture(height=64)), lambda data: data[:-150])
SAMPLING_420 = b"\x01\x22\x00\x02\x11\x01\x03\x11"
IRREGULAR_JPEGS = {
    "stray bytes in the header": edited(JPEG, lambda d: d[:20] + b"xy" + d[20:]),
    "stray bytes, gray": edited(GRAY_JPEG, lambda d: d[:20] + b"xy" + d[20:]),
    "stray bytes, CMYK": edited(CMYK_JPEG, lambda d: d[:18] + b"xy" + d[18:]),
    "rare sampling": edited(
        JPEG, lambda d: d.replace(SAMPLING_420, b"\x01\x42" + SAMPLING_420[2:])
    ),
}


def same_top(got, want):
    """What stands in for the missing rows is arbitrary."""
    assert got[0].shape == want[0].shape
    assert_same(got[0][:40], want[0][:40])


def within_a_level(got, want):
    np.testing.assert_allclose(np.int32(got[0]), np.int32(want[0]), rtol=0, atol=1, strict=True)


def decode(name, contents, **options):
    return case(f"Decode{name}", contents=contents, **options)


def crop(contents, window, **options):
    return decode("AndCropJpeg", contents, crop_window=np.int32(window), **options)


def same_pixels(got, want):
    """Two encoders may compress the same pixels differently."""
    assert got[0].shape == want[0].shape
    for ours, theirs in zip(got[0].flat, want[0].flat, strict=True):
        assert ours[:33] == theirs[:33]  # the signature and the header
        assert_same(*(tf.io.decode_png(file, dtype=tf.uint16).numpy() for file in (ours, theirs)))


CASES = [
    decode("Jpeg", JPEG),
    decode("Jpeg", JPEG, channels=1, id="to gray"),
    decode("Jpeg", GRAY_JPEG, id="gray"),
    decode("Jpeg", GRAY_JPEG, channels=3, id="from gray"),
    decode("Jpeg", CMYK_JPEG, id="CMYK"),
    decode("Jpeg", edited(CMYK_JPEG, lambda d: d.replace(b"Adobe", b"Other")), id="plain CMYK"),
    decode("Jpeg", encoded("JPEG", keep_rgb=True), id="stored as RGB"),
    decode("Jpeg", encoded("JPEG", progressive=True), id="progressive"),
    decode("Jpeg", JPEG, dct_method="INTEGER_ACCURATE", id="accurate"),
    decode("Jpeg", JPEG, fancy_upscaling=False, id="plain upsampling"),
    *(decode("Jpeg", JPEG, ratio=ratio, id=f"ratio {ratio}") for ratio in (2, 4, 8)),
    decode("Jpeg", edited(JPEG, lambda d: d + b"trailer"), id="trailing bytes"),
    decode("Jpeg", edited(JPEG, lambda d: d[:-2] + bytes(40) + d[-2:]), id="stray bytes"),
    *(
        decode("Jpeg", file, id=f"{name} {options}", **options)
        for name, file in IRREGULAR_JPEGS.items()
        for options in ({}, {"channels": 3, "ratio": 2})
    ),
    decode("Jpeg", TRUNCATED_JPEG, try_recover_truncated=True, compare=same_top, id="recovered"),
    decode("Jpeg", edited(JPEG, lambda d: d[:-2]), fails=True, id="no end marker"),
    decode("Jpeg", edited(JPEG, lambda d: d[:30]), fails=True, id="half a header"),
    decode("Jpeg", CMYK_JPEG, channels=1, fails=True, id="CMYK to gray"),
    decode("Jpeg", JPEG, channels=4, fails=True, id="alpha"),
    decode("Jpeg", JPEG, ratio=3, fails=True, id="ratio 3"),
    decode("Jpeg", JPEG, dct_method="FLOAT", fails=True, id="method"),
    decode("Jpeg", JPEG[None], fails=True, id="vector"),
    decode("Jpeg", strings(""), fails=True, id="empty"),
    decode("Jpeg", strings("not an image"), fails=True, id="text"),
    decode("Jpeg", ANIMATED_GIF, fails=True, id="animation"),
    *(
        decode(op, file, fails=name in refused, id=f"given {name}")
        for op, refused in {
            "Jpeg": ["BMP"],
            "Png": ["BMP"],
            "Gif": ["BMP"],
            "Bmp": ["JPEG", "PNG", "GIF"],
            "WebP": ["BMP", "GIF"],
            "Jxl": ["BMP", "GIF"],
            "Image": [],
        }.items()
        for name, file in FORMATS.items()
    ),
    *(
        decode("Image", file, fails=True, id=f"truncated {name}")
        for name, file in TRUNCATED.items()
    ),
    *(
        decode("Image", FORMATS[name], dtype=dtype, id=f"{name} as {dtype.name}")
        for name in ("JPEG", "PNG")
        for dtype in (tf.uint16, tf.float32)
    ),
    decode("Image", WEBP, dtype=tf.float32, fails=True, id="WebP as float32"),
    *(
        decode("Image", file, expand_animations=False, id=f"first frame of {name}")
        for name, file in {"GIF": ANIMATED_GIF, "a still": WEBP}.items()
    ),
    crop(FULL_CHROMA_JPEG, [3, 9, 11, 20]),
    crop(JPEG, [2, 3, 5, 12], ratio=2, fancy_upscaling=False, id="halved"),
    crop(JPEG, [3, 9, 19, 20], fails=True, id="outside"),
    crop(JPEG, [-1, 0, 2, 2], fails=True, id="negative"),
    crop(PNG, [0, 0, 2, 2], fails=True, id="PNG"),
    case("ExtractJpegShape", contents=JPEG),
    case("ExtractJpegShape", contents=CMYK_JPEG, output_type=tf.int64, id="CMYK"),
    case("ExtractJpegShape", contents=PNG, fails=True, id="PNG"),
    decode("Png", png(6, 16), dtype=tf.uint16, id="16 bits"),
    decode("Png", edited(PNG, lambda d: d[:-14] + b"??" + d[-12:]), fails=True, id="checksum"),
    decode("Png", PNG, channels=2, fails=True, id="two channels"),
    decode("Gif", ANIMATED_GIF, id="animation"),
    decode("Gif", animation("GIF", picture("P"), disposal=2, transparency=0), id="disposal"),
    decode("Gif", encoded("GIF", picture("L"), transparency=60), id="transparent"),
    decode("Image", GIF, channels=1, fails=True, id="gray GIF"),
    decode("Bmp", BMP, channels=4, id="alpha added"),
    decode("Bmp", encoded("BMP", picture("RGBA")), id="alpha"),
    decode("Bmp", encoded("BMP", picture("RGBA")), channels=3, id="alpha dropped"),
    decode("Bmp", encoded("BMP", picture("P")), id="palette indices"),
    decode("Bmp", encoded("BMP", picture("L")), channels=3, id="from gray"),
    decode("Bmp", edited(BMP, lambda d: d[:22] + np.int32(-21).tobytes() + d[26:]), id="top down"),
    decode("Bmp", encoded("BMP", picture("1")), fails=True, id="one bit"),
    decode("WebP", ANIMATED_WEBP, id="animation"),
    decode("WebP", encoded("WEBP", picture("RGBA"), lossless=True), id="lossless with alpha"),
    decode("WebP", WEBP, channels=4, fails=True, id="no alpha"),
    *(decode("Jxl", jxl(channels), id=f"{channels} channels") for channels in (1, 4)),
    decode("Jxl", jxl(lossless=False), compare=within_a_level, id="lossy"),
    decode("Jxl", jxl(xmp=b"<x/>"), channels=3, id="in a container"),
    decode("Jxl", jxl(4), channels=3, fails=True, id="alpha dropped"),
    decode("Image", jxl(), dtype=tf.float32, fails=True, id="JXL as float32"),
    case("EncodeJpeg", image=pixels()),
    case("EncodeJpeg", image=pixels(channels=1), format="grayscale", quality=0, id="gray"),
    case(
        "EncodeJpeg", image=pixels(), progressive=True, chroma_downsampling=False, id="progressive"
    ),
    case("EncodeJpeg", image=pixels(), optimize_size=True, density_unit="cm", x_density=7, id="cm"),
    case("EncodeJpeg", image=pixels(), xmp_metadata="<x/>", id="XMP"),
    case("EncodeJpeg", image=pixels(), format="grayscale", fails=True, id="format"),
    case("EncodeJpeg", image=pixels(channels=4), fails=True, id="alpha"),
    case("EncodeJpegVariableQuality", images=pixels(), quality=np.int32(40)),
    case("EncodeJpegVariableQuality", images=pixels(), quality=np.int32(101), fails=True, id="101"),
    program(
        lambda image: tf.image.adjust_jpeg_quality(image, 30),
        pixels(),
        ops=["EncodeJpegVariableQuality", "DecodeJpeg"],
    ),
    *(
        case("EncodePng", image=pixels(channels=n), compare=same_pixels, id=str(n))
        for n in (1, 2, 4)
    ),
    case(
        "EncodePng",
        image=ints(2, 4, 5, 3, dtype="uint16", low=0, high=1 << 16),
        compression=9,
        compare=same_pixels,
        id="a batch of 16 bits",
    ),
    case("EncodePng", image=pixels(channels=5), fails=True, id="five channels"),
]
