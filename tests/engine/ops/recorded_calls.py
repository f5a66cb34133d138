"""The calls that kernels get in `cases/`, for tests that repeat them with other inputs."""

import functools
from collections import defaultdict

import numpy as np
import pytest

from engine.frontends.savedmodel.core_ops import kernel_for
from engine.ops.registry import get_op
from tests.engine.ops.all_cases import CASES
from tests.support import oracle

CASES_PER_OP = 2


@functools.cache
def cases_by_op():
    chosen = defaultdict(list)
    for case in (param.values[0] for param in CASES):
        for op in filter(kernel_for, case.ops) if not case.fails else ():
            chosen[op].append(case)
    return {op: cases[:: -(-len(cases) // CASES_PER_OP)] for op, cases in sorted(chosen.items())}


def _first_call(op, case):
    name, calls = kernel_for(op).name, []
    kernel = get_op(name).kernel

    @functools.wraps(kernel)
    def recording(*inputs, **attrs):
        calls.append((inputs, attrs))
        return kernel(*inputs, **attrs)

    traced = oracle.trace(case)
    with pytest.MonkeyPatch.context() as patch:
        oracle.replace_kernel(patch, name, recording)
        signature = oracle.engine_signature(traced, "reference", lambda _: None, case.directory)
        signature({f"in{i:03}": array for i, array in enumerate(traced.feeds.values())})
    return calls[:1]


def calls_of(op):
    """Inputs and attributes."""
    return [call for case in cases_by_op()[op] for call in _first_call(op, case)]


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
