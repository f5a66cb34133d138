"""How keys are divided among versions."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.serving.routing.split import choose, shares_of

KEYS = [b"key %d" % number for number in range(4000)]
WEIGHTS = st.dictionaries(st.integers(0, 2**63 - 1), st.integers(1, 100), min_size=2, max_size=4)


def divide(weights):
    shares = shares_of(weights, weights)
    return [choose(shares, key) for key in KEYS]


@given(WEIGHTS, st.integers(1, 100))
def test_shares_follow_the_weights_and_a_raise_moves_keys_only_to_its_version(weights, more):
    before, raised = divide(weights), next(iter(weights))
    for version, keys in Counter(before).items():
        assert keys / len(KEYS) == pytest.approx(weights[version] / sum(weights.values()), abs=0.04)
    after = divide(weights | {raised: weights[raised] + more})
    assert {new for old, new in zip(before, after, strict=True) if old != new} <= {raised}
