"""What the check of a program lets through."""

import numpy as np
import pytest

from engine.backends.cuda.agreement import FLOAT32_TOLERANCE, disagreement, drift

LOGITS, OTHERS = np.random.default_rng(0).standard_normal((2, 4, 50), np.float32)
MASK = np.float32([-1e4] + [0] * 49)
WIDE = [(0, 0), (0, 9950)]
ODDS = np.float32([[0.999, 1e-3, 1e-6, 1e-9]])
CLASSES = np.arange(64)


@pytest.mark.parametrize(
    ("got", "wanted", "agrees"),
    [
        pytest.param(LOGITS + 1e-5 * OTHERS, LOGITS, True, id="rounding"),
        pytest.param(1e3 * LOGITS + 1e-2 * OTHERS, 1e3 * LOGITS, True, id="rounding of large sums"),
        pytest.param(LOGITS + 1e-2 * OTHERS, LOGITS, False, id="a hundredth"),
        pytest.param(OTHERS + MASK, LOGITS + MASK, False, id="unrelated logits beside a mask"),
        pytest.param(
            *(np.pad(x, WIDE, constant_values=-1e9) for x in (OTHERS, LOGITS)),
            False,
            id="unrelated logits, and nearly all masked",
        ),
        pytest.param(1e6 * LOGITS + 10 * OTHERS, 1e6 * LOGITS, True, id="sums as large as a mask"),
        pytest.param(ODDS * (ODDS > 1e-7), ODDS, False, id="zero for a small probability"),
        pytest.param(LOGITS * np.nan, LOGITS, False, id="NaN"),
        pytest.param(CLASSES + (CLASSES == 7), CLASSES, True, id="one tipped ArgMax"),
        pytest.param(CLASSES + (CLASSES < 7), CLASSES, False, id="many"),
        pytest.param(CLASSES[1:], CLASSES, False, id="another shape"),
    ],
)
def test_disagreement(got, wanted, agrees):
    assert (disagreement([got], [wanted], FLOAT32_TOLERANCE) is None) == agrees


def test_a_mask_does_not_hide_drift():
    assert drift([OTHERS + MASK], [LOGITS + MASK]) > 0.5
    assert 1e-4 < drift([LOGITS + 1e-3 * OTHERS + MASK], [LOGITS + MASK]) < 1e-2
    assert drift([LOGITS * np.inf], [LOGITS]) == np.inf
