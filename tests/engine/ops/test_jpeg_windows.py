"""DecodeAndCropJpeg as on ARM, which lacks pylibjxl."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from engine.ops.image.codecs import turbojpeg
from engine.ops.image.codecs.jpeg import JpegOptions, read_jpeg
from tests.support.oracle import rng_for


@pytest.mark.parametrize("ratio", [1, 2, 4, 8])
@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_a_window_has_tensorflows_pixels(sampling, ratio, monkeypatch):
    monkeypatch.setattr(turbojpeg, "is_installed", lambda: False)
    monkeypatch.delattr(turbojpeg, "opened")
    rng = rng_for(sampling, ratio)
    for _ in range(40):
        size = rng.integers(66, 90, 2)
        image = Image.fromarray(rng.integers(256, size=(*size, 3), dtype=np.uint8))
        file = io.BytesIO()
        image.save(file, "JPEG", subsampling=sampling, progressive=rng.random() < 0.2)
        size = -(-size // ratio)
        start = rng.integers(size)
        if rng.random() < 0.5:
            start -= start % (16 // ratio)
        lengths = np.minimum(rng.integers(1, rng.choice([5, 90]), 2), size - start)
        window = (*start.tolist(), *lengths.tolist())
        channels, fancy = int(rng.choice([3, 3, 3, 1])), bool(rng.random() < 0.8)
        want = tf.raw_ops.DecodeAndCropJpeg(
            contents=file.getvalue(),
            crop_window=window,
            channels=channels,
            ratio=ratio,
            fancy_upscaling=fancy,
        )
        got = read_jpeg(file.getvalue(), channels, JpegOptions(ratio, fancy, window=window))
        np.testing.assert_array_equal(got, want, f"{window}, {channels=}, {fancy=}")
