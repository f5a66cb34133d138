"""What one comparison with TensorFlow cannot show: limits, and state between calls."""

import numpy as np
import pytest
import tensorflow as tf

from engine.errors import InvalidInput
from tests.support import oracle
from tests.support.oracle import case, floats

MANY = 100_000
ROW, COLUMN = np.zeros((1, MANY), "float32"), np.zeros((MANY, 1), "float32")
HUGE = np.int32(2**31 - 1)
ONE = np.int32([0])


def reference(traced):
    signature = oracle.engine_signature(traced, "reference", lambda shape: None)
    inputs = {f"in{i:03}": array for i, array in enumerate(traced.feeds.values())}
    return lambda: next(iter(signature(inputs).values()))


@pytest.mark.parametrize(
    "oversized",
    [
        case("Mul", x=ROW, y=COLUMN),
        case("SelectV2", condition=ROW > 0, t=COLUMN, e=COLUMN),
        case("MatMul", a=COLUMN, b=ROW),
        case("Einsum", inputs=[ROW, COLUMN], equation="ai,ja->ij"),
        case("Sum", input=np.zeros((MANY, 0, MANY), "float32"), axis=1),
        case("SegmentSum", data=floats(1), segment_ids=HUGE[None]),
        case("UnsortedSegmentSum", data=floats(1), segment_ids=ONE, num_segments=HUGE),
        case("Bincount", arr=ONE, size=HUGE, weights=floats(0)),
        case("HistogramFixedWidth", values=ONE, value_range=[0, 1], nbins=HUGE),
        case("Qr", input=COLUMN, full_matrices=True),
        case("IRFFT", input=np.zeros((9, 0), "complex64"), fft_length=HUGE[None]),
        case("RandomUniform", shape=HUGE[None], dtype=tf.float32),
        case("Multinomial", logits=floats(1, 2), num_samples=HUGE),
    ],
    ids=lambda oversized: oversized.id,
)
def test_a_small_request_cannot_ask_for_a_huge_tensor(oversized):
    with pytest.raises(InvalidInput, match="max_tensor_bytes"):
        reference(oracle.trace(oversized))()


@pytest.mark.parametrize(
    "seeded",
    [
        case("RandomUniform", shape=[5], dtype=tf.float32, seed=1),
        case("RandomShuffle", value=floats(9), seed=1),
        case("Multinomial", logits=floats(3, 9), num_samples=5, seed2=1),
    ],
    ids=lambda seeded: seeded.id,
)
def test_a_seeded_op_continues_its_sequence(seeded):
    traced = oracle.trace(seeded)
    call = reference(traced)
    with oracle.tf1.Session(graph=traced.graph) as session:
        for _ in range(3):
            oracle.assert_same(call(), session.run(traced.outputs[0], traced.feeds))


def test_an_unseeded_op_differs_between_loads():
    traced = oracle.trace(case("RandomUniform", shape=[9], dtype=tf.float32))
    assert reference(traced)().tolist() != reference(traced)().tolist()
