"""A replay gives what the recorded code would give for those sizes, or says that it cannot."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from engine.backends.cuda.layouts import broadcast_shapes, reshaped_strides
from engine.backends.cuda.tape import GuardFailed, Tape, derived, repeated
from engine.backends.cuda.values import Buffer


def recorded(function, *sizes):
    with Tape().recording() as tape:
        return tape.replay(function(*map(tape.input, sizes)))


@pytest.mark.parametrize(
    ("function", "is_general"),
    [
        pytest.param(lambda n, m: (n * m + 1, -n % 8, 7 - n // m), True, id="arithmetic"),
        pytest.param(lambda n, m: n if n > m else 0, True, id="a branch"),
        pytest.param(lambda n, m: np.int64(2) * n + derived(math.gcd, n, m), True, id="a call"),
        pytest.param(lambda n, m: repeated(1, n, lambda i: (i * m, n - 1)), True, id="a loop"),
        pytest.param(lambda n, m: np.zeros((n, m)).size, False, id="NumPy"),
        pytest.param(lambda n, m: np.prod([n, m]).item(), False, id="an array"),
        pytest.param(lambda n, m: [*range(n), *[0] * m], False, id="an index"),
        pytest.param(lambda n, m: len({n, m}), False, id="a set"),
        pytest.param(lambda n, m: f"{n} {m}", False, id="text"),
        pytest.param(lambda n, m: derived(lambda: n + m), False, id="a closure"),
    ],
)
def test_a_replay_is_right_or_refuses(function, is_general):
    replay, served = recorded(function, 5, 3), 0
    for sizes in np.ndindex(7, 7):
        sizes = [size + 1 for size in sizes]
        try:
            assert replay(*sizes) == function(*sizes)
            served += 1
        except GuardFailed:
            continue
    assert replay.is_general == is_general and (served > 20 if is_general else served == 1)


def test_buffers_of_one_size_stay_apart():
    def buffers(size):
        first = Buffer(size)
        return first, Buffer(size), first

    first, second, again = recorded(buffers, 3)(8)
    assert first is again is not second and first.size == second.size == 8


SIZES = st.lists(st.integers(1, 4), min_size=4, max_size=4)
GROUPS = st.lists(st.integers(0, 3), min_size=4, max_size=4).map(sorted)


@given(SIZES, SIZES, GROUPS, GROUPS, st.permutations(range(4)), st.permutations(range(4)))
def test_reshapes_are_numpys(first, second, old_groups, new_groups, order, shuffle):
    def case(*factors):
        def grouped(factors, groups):
            pairs = list(zip(factors, groups, strict=True))
            return tuple(math.prod(n for n, g in pairs if g == axis) for axis in range(4))

        old = grouped(factors, old_groups)
        strides = tuple(math.prod(old[i] for i in order[order.index(a) + 1 :]) for a in range(4))
        return old, strides, grouped([factors[i] for i in shuffle], new_groups)

    def by_numpy(old, strides, new):
        try:
            view = as_strided(np.empty(1, "int8"), old, strides).reshape(new, copy=False)
        except ValueError:
            return None
        return tuple(step * (size > 1) for size, step in zip(new, view.strides, strict=True))

    replay = recorded(lambda *factors: reshaped_strides(*case(*factors)), *first)
    assert replay(*first) == by_numpy(*case(*first))
    try:
        assert replay(*second) in (None, by_numpy(*case(*second)))
    except GuardFailed:
        assert first != second


@pytest.mark.parametrize("shapes", [[(), (2,)], [(3, 1, 2), (4, 1), (1,)], [(1, 1), (1,)]])
def test_broadcasts_are_numpys(shapes):
    assert broadcast_shapes(*shapes) == np.broadcast_shapes(*shapes)
