"""Shared by the tests on generated inputs."""

import re

import pytest
from hypothesis import strategies as st

from engine import EngineError
from tests.support import oracle


def check_either_way(made):
    """For inputs that TensorFlow may or may not accept. `made` takes `fails`."""
    try:
        oracle.tensorflow_answer(oracle.trace(made(fails=True)))
    except oracle.REFUSALS:
        oracle.check(made(fails=True), oracle.HOST_VARIANTS)
    else:
        oracle.check(made(fails=False), oracle.HOST_VARIANTS)


def texts_of(*pieces, most=8):
    return st.lists(st.sampled_from(pieces), max_size=most).map(b"".join)


TEXT = texts_of(b"a", b"B", b" ", b",", b"\n", b"\0", "é".encode(), "😀".encode(), b"\xff", b"\x80")


def runner(build, sample):
    """Its answers and errors are the same on NumPy and on the host back end."""
    traced = oracle.trace(oracle.program(build, sample))
    reference, host = (
        oracle.engine_signature(traced, d, lambda _: None) for d in ("reference", "host")
    )

    def run(data):
        inputs = {"in000": oracle.strings(data)}
        try:
            wanted = list(reference(inputs).values())
        except EngineError as error:
            with pytest.raises(type(error), match=re.escape(str(error))):
                host(inputs)
            raise
        for got, want in zip(host(inputs).values(), wanted, strict=True):
            oracle.assert_same(got, want, 0)
        return wanted

    return run
