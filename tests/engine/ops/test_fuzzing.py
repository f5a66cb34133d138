"""Damaged records and images give an answer or a bad-request error, and nothing else."""

import re

import numpy as np
import pytest
import tensorflow as tf

from engine import InvalidInput, limits
from tests.engine.ops.cases import image_codecs
from tests.engine.ops.cases.parse_example import LISTS, MIXED, PADDED, RECORDS, SEQUENCES
from tests.engine.ops.generated import runner
from tests.engine.ops.image_samples import encoded, picture, png, png_chunk
from tests.support.fuzzing import damaged_bytes
from tests.support.oracle import rng_for, strings

ROUNDS = 300


def with_checksums_mended(data):
    """Else nearly all damage to a PNG would stop at its checksums."""
    mended, at = data[:8], 8
    while data.startswith(b"\x89PNG") and at + 12 <= len(data):
        size = int.from_bytes(data[at : at + 4])
        mended += png_chunk(data[at + 4 : at + 8 + size])
        at += 12 + size
    return mended + data[at:]


@pytest.mark.parametrize(
    ("build", "samples"),
    [
        pytest.param(lambda x: tf.io.parse_example(x, MIXED), RECORDS, id="Example"),
        pytest.param(lambda x: tf.io.parse_example(x, PADDED), RECORDS, id="padded"),
        pytest.param(
            lambda x: tf.io.parse_sequence_example(x, MIXED, LISTS), SEQUENCES[:2], id="lists"
        ),
    ],
)
def test_damaged_examples(build, samples):
    parse, rng, outcomes = runner(build, strings(samples)), rng_for("examples"), set()
    for _ in range(5 * ROUNDS):
        record = damaged_bytes(samples[rng.integers(len(samples))], rng)
        try:
            parse([record])
        except InvalidInput:
            # The error names the record, and its neighbours do not hide the damage.
            with pytest.raises(InvalidInput, match=r"[Ee]xample 1\b"):
                parse([samples[0], record, samples[1]])
            outcomes.add("refused")
        else:
            parse([samples[0], record, samples[1]])
            outcomes.add("parsed")
    assert outcomes == {"refused", "parsed"}


FRAMES = {"save_all": True, "append_images": [picture(seed=1)]}
IMAGES = {
    **image_codecs.FORMATS,
    "progressive JPEG": encoded("JPEG", progressive=True),
    "CMYK JPEG": encoded("JPEG", picture("CMYK")),
    "palette PNG": png(3, 4, transparent=True),
    "deep PNG": png(2, 16, transparent=True),
    "animated PNG": encoded("PNG", **FRAMES),
    "animated GIF": encoded("GIF", **FRAMES),
    "animated WebP": encoded("WEBP", **FRAMES),
}


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("name", IMAGES)
def test_damaged_images(name, monkeypatch, capfd):
    monkeypatch.setattr(limits, "max_tensor_bytes", 1 << 22)
    decode = runner(lambda x: tf.raw_ops.DecodeImage(contents=x), IMAGES[name])
    rng, refusals = rng_for(name), 0
    capfd.readouterr()
    for _ in range(ROUNDS):
        try:
            (pixels,) = decode(with_checksums_mended(damaged_bytes(IMAGES[name].item(), rng)))
        except InvalidInput as error:
            assert re.search("image|max_tensor_bytes", str(error))
            refusals += 1
        else:
            assert pixels.dtype == np.uint8
            assert pixels.ndim in (3, 4)
    assert refusals
    assert capfd.readouterr().err == "", "a client must not be able to fill the log"
