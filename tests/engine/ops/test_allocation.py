"""No kernel takes much more memory than the limit and its inputs, whatever those inputs ask for.

Each kernel's calls in `cases/` are recorded, then repeated with swollen numbers and shapes.
"""

import contextlib
import functools
import time
import tracemalloc

import numpy as np
import pytest

from engine import EngineError, limits
from engine.errors import NUMPY_REFUSALS
from engine.frontends.savedmodel.core_ops import kernel_for
from tests.engine.ops.recorded_calls import arrays_in, calls_of, cases_by_op, resized, with_arrays

LIMIT = 1 << 18
ALLOWED = 40 * LIMIT  # working copies, in wider dtypes, of a tensor at the limit
HUGE, LONG = 20_000_000, 3000


def swollen_numbers(x):
    if x.dtype.kind in "if" and x.itemsize >= 4 and 0 < x.size <= 12:
        for where in {(0, x.size), (0, 1), (x.size - 1, x.size)}:
            for value in (HUGE, -HUGE, LONG):
                changed = x.copy()
                changed.reshape(-1)[slice(*where)] = value
                yield changed


def variations(inputs):
    arrays = arrays_in(inputs)[:8]
    for old in arrays:
        # Tensors that are huge but for one axis have no elements, and so cost nothing to send.
        hollow = [dict.fromkeys(range(old.ndim), LONG) | {axis: 0} for axis in range(old.ndim)]
        for new in [*swollen_numbers(old), *(resized(old, sizes) for sizes in hollow)]:
            yield with_arrays(inputs, lambda x, old=old, new=new: new if x is old else x)
    for size in {size for x in arrays for size in x.shape}:  # axes that must agree grow together
        yield with_arrays(inputs, functools.partial(grown_where, size))
    yield with_arrays(inputs, lambda x: resized(x, {0: LONG}))
    yield with_arrays(inputs, lambda x: resized(x, {x.ndim - 1: LONG}))


def grown_where(size, x):
    return resized(x, {x.shape.index(size): LONG}) if size in x.shape else x


def size_of(x):
    return 8 * x.size + (
        sum(len(s) for s in x.flat if isinstance(s, bytes)) if x.dtype == object else 0
    )


def peak_of(function, inputs, attrs):
    token = limits.deadline.set(time.monotonic() + 0.02)
    tracemalloc.start()
    try:
        with np.errstate(all="ignore"), contextlib.suppress(EngineError, *NUMPY_REFUSALS):
            function(*inputs, **attrs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        limits.deadline.reset(token)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", cases_by_op())
def test_a_kernel_stays_within_the_limit(op, monkeypatch):
    calls = calls_of(op)
    monkeypatch.setattr(limits, "max_tensor_bytes", LIMIT)
    for inputs, attrs in calls:
        for varied in variations(inputs):
            if (given := sum(map(size_of, arrays_in(varied)))) <= LIMIT:
                peak = peak_of(kernel_for(op).kernel, varied, attrs)
                shown = [x.tolist() if 0 < x.size < 13 else x.shape for x in arrays_in(varied)]
                assert peak < ALLOWED, f"{peak} bytes from {given}: {shown}"
