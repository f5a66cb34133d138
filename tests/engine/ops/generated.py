"""Shared by the tests on generated inputs."""

from hypothesis import strategies as st

from tests.support import oracle


def check_either_way(made):
    """For inputs that TensorFlow may or may not accept. `made` takes `fails`."""
    try:
        oracle.tensorflow_answer(oracle.trace(made(fails=True)))
    except oracle.REFUSALS:
        oracle.check(made(fails=True), oracle.VARIANTS[:1])
    else:
        oracle.check(made(fails=False), oracle.VARIANTS[:1])


def texts_of(*pieces, most=8):
    return st.lists(st.sampled_from(pieces), max_size=most).map(b"".join)


TEXT = texts_of(b"a", b"B", b" ", b",", b"\n", b"\0", "é".encode(), "😀".encode(), b"\xff", b"\x80")


def runner(build, sample):
    traced = oracle.trace(oracle.program(build, sample))
    signature = oracle.engine_signature(traced, "reference", lambda _: None)
    return lambda data: list(signature({"in000": oracle.strings(data)}).values())
