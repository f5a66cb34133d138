"""A few bytes that ask for gigabytes are refused before the allocation."""

import struct
import tracemalloc

import numpy as np
import pytest

from engine import InvalidInput
from tests.engine.ops.cases import image_codecs, images, non_max_suppression, ragged, sparse
from tests.engine.ops.image_samples import edited, png_chunk
from tests.support.oracle import engine_signature, floats, trace

HUGE, i64 = 1 << 40, np.int64
WIDE = i64([[0, 0]]), floats(1), i64([HUGE, 2])


def claiming_huge_size(name):
    def edit(data):
        if name == "JPEG":
            at = data.index(b"\xff\xc0") + 5
            return data[:at] + struct.pack(">HH", 60000, 60000) + data[at + 4 :]
        if name == "JXL":  # two sizes of 18 bits in place of two of 9
            sizes = 2 << 1 | 59999 << 3 | 2 << 24 | 59999 << 26
            rest = int.from_bytes(data[2:], "little") >> 26
            return data[:2] + (sizes | rest << 44).to_bytes(len(data) + 2, "little")
        if name == "PNG":
            header = b"IHDR" + struct.pack(">II", 60000, 60000) + data[24:29]
            return data[:8] + png_chunk(header) + data[33:]
        at = data.index(b",\0\0\0\0") + 5  # the first frame's size; the screen's does not count
        return data[:at] + struct.pack("<HH", 60000, 60000) + data[at + 4 :]

    return image_codecs.decode("Image", edited(image_codecs.FORMATS[name], edit), id=name)


def load(case):
    traced = trace(case)
    inputs = {f"in{position:03}": array for position, array in enumerate(traced.feeds.values())}
    return engine_signature(traced, "reference", lambda shape: None), inputs


@pytest.mark.parametrize(
    "case",
    [
        *map(claiming_huge_size, ["JPEG", "PNG", "GIF", "JXL"]),
        images.crop(size=(1 << 20, 1 << 20)),
        images.transform(size=(1 << 20, 1 << 20)),
        images.glimpse("ExtractGlimpseV2", [[0, 0]] * 2, (1 << 20, 1 << 20)),
        non_max_suppression.nms(4, limit=2**31 - 1, pad_to_max_output_size=True),
        non_max_suppression.combined(floats(1, 1, 1, 4), floats(1, 1, 1), total=2**31 - 1),
        ragged.ranges(0, HUGE, 1, np.int64),
        ragged.to_dense(ragged.ROWS, [HUGE, 2]),
        ragged.to_dense(([i64([0, HUGE])], floats(1))),
        ragged.gather(([i64([0, HUGE])], floats(1)), i64([0])),
        sparse.to_dense(WIDE),
        sparse.fill(WIDE),
        sparse.reduce("Sum", WIDE, [1]),
        sparse.with_dense("MatMul", WIDE, floats(2, 2)),
        sparse.distance(WIDE, WIDE),
        sparse.count("SparseBincount", sparse.FLAT_IDS, size=i64(HUGE)),
    ],
    ids=lambda case: case.id,
)
def test_huge_results_are_refused(case):
    signature, inputs = load(case)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match="max_tensor_bytes"):
            signature(inputs)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()
