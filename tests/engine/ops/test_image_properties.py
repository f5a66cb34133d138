"""Image kernels against TensorFlow, over drawn sizes, pixel formats and attributes."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.ops.cases.non_max_suppression import boxes_of, combined, distinct_scores, nms
from tests.engine.ops.image_samples import encoded, picture, png
from tests.support.oracle import VARIANTS, case, check, floats, ints, program

REFERENCE = VARIANTS[:1]
seeds = st.integers(0, 99)
sizes = st.integers(1, 9)
PNG_DEPTHS = {0: [1, 2, 4, 8, 16], 2: [8, 16], 3: [1, 2, 4, 8], 4: [8, 16], 6: [8, 16]}


@given(
    st.sampled_from(["L", "RGB"]),
    st.tuples(st.integers(8, 50), st.integers(8, 50)),
    st.fixed_dictionaries(
        {
            "quality": st.integers(5, 100),
            "subsampling": st.integers(0, 2),
            "progressive": st.booleans(),
        }
    ),
    st.fixed_dictionaries(
        {
            "channels": st.sampled_from([0, 1, 3]),
            "ratio": st.sampled_from([1, 2, 4, 8]),
            "fancy_upscaling": st.booleans(),
            "dct_method": st.sampled_from(["", "INTEGER_FAST", "INTEGER_ACCURATE"]),
        }
    ),
)
def test_jpeg_pixels_are_exact(mode, size, settings, attributes):
    file = encoded("JPEG", picture(mode, *size), **settings)
    check(case("DecodeJpeg", contents=file, **attributes), REFERENCE)


@pytest.mark.parametrize(
    ("colour_type", "depth", "transparent"),
    [
        (colour_type, depth, transparent)
        for colour_type, depths in PNG_DEPTHS.items()
        for depth in depths
        for transparent in ([False, True] if colour_type < 4 else [False])
    ],
)
def test_every_png_pixel_format(colour_type, depth, transparent):
    def run(file):
        return [
            tf.io.decode_png(file, channels, dtype)
            for channels in (0, 1, 3, 4)
            for dtype in (tf.uint8, tf.uint16)
        ]

    check(program(run, png(colour_type, depth, transparent)), REFERENCE)


@given(
    st.tuples(sizes, sizes, sizes, st.integers(1, 3)),
    st.tuples(sizes, sizes),
    st.sampled_from(["uint8", "int32", "float16", "float32", "float64"]),
    st.sampled_from(["nearest", "bilinear"]),
    st.sampled_from(["CONSTANT", "NEAREST", "REFLECT", "WRAP"]),
    seeds,
)
def test_sampling(shape, size, dtype, method, fill_mode, seed):
    def run(images, boxes, owners, transforms):
        return (
            tf.image.crop_and_resize(images, boxes, owners, size, method, 3.0),
            tf.raw_ops.ImageProjectiveTransformV3(
                images=images,
                transforms=transforms,
                output_shape=size,
                fill_value=2.0,
                interpolation=method.upper(),
                fill_mode=fill_mode,
            ),
        )

    images = floats(*shape, dtype=dtype, low=0, high=9, seed=seed)
    transforms = floats(shape[0], 8, seed=seed) * np.float32([1, 1, 9, 1, 1, 9, 0.01, 0.01])
    inputs = images, boxes_of(3, seed=seed), ints(3, low=0, high=shape[0]), transforms
    check(program(run, *inputs), REFERENCE)


@given(st.lists(st.integers(0, 4), min_size=2, max_size=4), st.floats(-1, 1, width=32), seeds)
def test_colour(shape, amount, seed):
    def run(images):
        return (
            tf.raw_ops.RGBToHSV(images=images),
            tf.raw_ops.HSVToRGB(images=images),
            tf.raw_ops.AdjustHue(images=images, delta=amount),
            tf.raw_ops.AdjustSaturation(images=images, scale=3 * amount),
            tf.raw_ops.AdjustContrastv2(images=images, contrast_factor=3 * amount),
        )

    check(program(run, floats(*shape, 3, low=-0.2, high=1.2, seed=seed).round(1)), REFERENCE)


@given(
    st.integers(0, 300),
    st.integers(1, 200),
    st.sampled_from([0, 0.1, 0.5, 1]),
    st.booleans(),
    seeds,
)
def test_non_max_suppression(count, limit, iou, flag, seed):
    boxes, scores = boxes_of(count, seed=seed), distinct_scores(count, seed=seed)
    check(nms(5, boxes, scores, limit, iou, sigma=0.5 * flag), REFERENCE)
    boxes, scores = (
        boxes_of(2, count, 3 if seed % 2 else 1),
        distinct_scores(2, count, 3, seed=seed),
    )
    check(combined(boxes, scores, seed + 1, limit, iou, pad_per_class=flag), REFERENCE)
