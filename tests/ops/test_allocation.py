"""No kernel takes much more memory than the limit and its inputs, whatever those inputs ask for.

Each kernel's calls in `cases/` are recorded, then repeated with swollen numbers and shapes.
"""

import contextlib
import functools
import time
import tracemalloc
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from engine import EngineError, limits
from engine.ops.registry import KERNELS
from tests import oracle
from tests.ops.test_cases import CASES

LIMIT = 1 << 18
ALLOWED = 40 * LIMIT  # working copies, in wider dtypes, of a tensor at the limit
HUGE, LONG = 20_000_000, 3000
CASES_PER_OP = 2


def cases_by_op():
    chosen = defaultdict(list)
    for case in (param.values[0] for param in CASES):
        for op in case.ops if not case.fails else ():
            chosen[op].append(case)
    return {op: cases[:: -(-len(cases) // CASES_PER_OP)] for op, cases in sorted(chosen.items())}


def first_call(op, case, monkeypatch):
    kernel, calls = KERNELS[op], []

    @functools.wraps(kernel.function)
    def recording(*inputs, **attrs):
        calls.append((inputs, attrs))
        return kernel.function(*inputs, **attrs)

    traced = oracle.trace(case)
    with monkeypatch.context() as patch:
        patch.setitem(KERNELS, op, replace(kernel, function=recording))
        signature = oracle.engine_signature(traced, "reference", lambda _: None, case.directory)
        signature({f"in{i:03}": array for i, array in enumerate(traced.feeds.values())})
    return calls[:1]


def arrays_in(inputs):
    flat = [x for group in inputs for x in (group if isinstance(group, list) else [group])]
    return [x for x in flat if isinstance(x, np.ndarray)]


def with_arrays(inputs, change):
    if isinstance(inputs, list | tuple):
        return [with_arrays(x, change) for x in inputs]
    return change(inputs) if isinstance(inputs, np.ndarray) else inputs


def resized(x, sizes):
    """`sizes` maps axes to new sizes. The values repeat."""
    shape = [sizes.get(axis, size) for axis, size in enumerate(x.shape)]
    if not all(shape):
        return np.empty(shape, x.dtype)
    for axis, size in sizes.items() if x.size and x.ndim else ():
        x = x.take(range(size), axis, mode="wrap")
    return x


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
        refusals = (EngineError, ValueError, IndexError, TypeError, ArithmeticError)
        with np.errstate(all="ignore"), contextlib.suppress(*refusals):
            function(*inputs, **attrs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        limits.deadline.reset(token)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("op", "cases"), [pytest.param(*i, id=i[0]) for i in cases_by_op().items()]
)
def test_a_kernel_stays_within_the_limit(op, cases, monkeypatch):
    calls = [call for case in cases if op in KERNELS for call in first_call(op, case, monkeypatch)]
    monkeypatch.setattr(limits, "max_tensor_bytes", LIMIT)
    for inputs, attrs in calls:
        for varied in variations(inputs):
            if (given := sum(map(size_of, arrays_in(varied)))) <= LIMIT:
                peak = peak_of(KERNELS[op].function, varied, attrs)
                shown = [x.tolist() if 0 < x.size < 13 else x.shape for x in arrays_in(varied)]
                assert peak < ALLOWED, f"{peak} bytes from {given}: {shown}"
