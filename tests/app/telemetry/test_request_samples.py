"""The guard's sample is bounded, and no kind of traffic empties it."""

from itertools import count

import pytest

from app.telemetry import request_samples

MIB = 1 << 20


@pytest.fixture
def samples(monkeypatch):
    monkeypatch.setattr(request_samples, "monotonic", count().__next__)
    samples = request_samples.RequestSamples()
    samples.keep_only({f"m{number}" for number in range(1000)})
    return samples


def add(samples, size, model="m0", signature="s", times=1):
    for _ in range(times):
        samples.add(model, signature, size, lambda: size)


def sizes(samples, model="m0"):
    return sorted(samples.recent(model))


def test_a_flood_leaves_a_rare_signature_its_place(samples):
    add(samples, 1, signature="rare")
    add(samples, 2, times=500)
    assert sizes(samples) == [1] + [2] * 64


def test_large_requests_do_not_displace_small_ones(samples):
    add(samples, 1000, times=20)
    add(samples, 16 * MIB - 1)
    add(samples, 5 * MIB, times=10)
    assert sizes(samples) == [1000] * 20 + [5 * MIB] * 3


def test_a_model_whose_requests_are_all_large_keeps_one(samples):
    add(samples, 20 * MIB, times=3)
    add(samples, 65 * MIB)
    assert sizes(samples) == [20 * MIB]


def test_busy_models_share_the_room_that_idle_ones_leave(samples):
    busy = [f"m{number}" for number in range(32)]
    for model in busy:
        add(samples, MIB, model, times=20)
    assert {len(sizes(samples, model)) for model in busy} == {8}
    samples.keep_only({"m0"})
    add(samples, MIB, times=20)
    assert (len(sizes(samples)), sizes(samples, "m1")) == (16, [])
