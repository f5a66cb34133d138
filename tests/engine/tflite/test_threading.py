"""How many threads a lone call gets, by simulation."""

import pytest

from engine.backends.litert.threading_choice import ThreadingChoice


def share_of_threaded(choice, single, shared):
    threaded = 0
    for _ in range(1000):
        threaded += choice.shares
        choice.record(shared if choice.shares else single)
    return threaded / 1000


@pytest.mark.parametrize(
    ("single", "shared", "least", "most"),
    [
        pytest.param(4e-3, 2e-3, 0.9, 1, id="idle cores"),
        pytest.param(4e-3, 9e-3, 0, 0.05, id="busy cores"),
        pytest.param(1e-4, 5e-5, 0, 0, id="too short to try"),
    ],
)
def test_the_faster_way_is_taken(single, shared, least, most):
    assert least <= share_of_threaded(ThreadingChoice(), single, shared) <= most


def test_it_notices_when_the_cores_are_free_again():
    share_of_threaded(choice := ThreadingChoice(), 4e-3, 9e-3)
    assert share_of_threaded(choice, 4e-3, 2e-3) > 0.8
