"""Structured control flow. Each function attribute arrives compiled, as a Runner."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.dtypes import STRING, Array, DType, is_opaque
from engine.errors import InvalidInput
from engine.limits import check_deadline
from engine.ops.array_arguments import scalar
from engine.ops.list_values import Partial, blank
from engine.ops.registry import Runner, op


def is_true(predicate: Array) -> bool:
    """A scalar is true unless it is zero or empty; anything else, unless it has no elements."""
    if predicate.ndim:
        return predicate.size > 0
    return predicate.item() != b"" if predicate.dtype == STRING else bool(predicate)


def chosen_case(index: Array, count: int) -> int:
    """An index out of range picks the last branch."""
    if index.ndim:
        raise InvalidInput(f"The branch index must be a scalar, but has shape {index.shape}.")
    return int(index) if 0 <= index < count else count - 1


@op("If", "StatelessIf")
def if_else(
    predicate: Array, inputs: list[Any], *, then_branch: Runner, else_branch: Runner
) -> Sequence[Any]:
    return (then_branch if is_true(predicate) else else_branch)(*inputs)


@op("Case", "StatelessCase")
def case(index: Array, inputs: list[Any], *, branches: tuple[Runner, ...]) -> Sequence[Any]:
    return branches[chosen_case(index, len(branches))](*inputs)


@op("While", "StatelessWhile")
def while_loop(state: Sequence[Any], *, cond: Runner, body: Runner) -> Sequence[Any]:
    while is_true(cond(*state)[0]):
        check_deadline()
        state = body(*state)
    return state


@op("For")
def for_loop(
    start: Array, limit: Array, delta: Array, state: Sequence[Any], *, body: Runner
) -> Sequence[Any]:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if first != last and (last - first) * step <= 0:
        raise InvalidInput(f"Steps of {step} do not lead from {first} to {last}.")
    for index in range(first, last, step or 1):
        check_deadline()
        state = body(np.array(index, np.int32), *state)
    return state


@op("ToBool")
def to_bool(predicate: Array) -> bool:
    return is_true(predicate)


@op("DeviceIndex")
def device_index(*, device_names: tuple[str, ...]) -> int:
    """Picks the branch that was written for a CPU, or else the default one, which is last."""
    return (*device_names, "CPU").index("CPU")


@op("FakeParam")
def unused_value(*, dtype: DType, shape: Partial) -> Array:
    """What a branch returns where only another branch has a value."""
    sizes = (0,) if shape is None else [size or 0 for size in shape]
    return blank(sizes, STRING if is_opaque(dtype) else dtype)
