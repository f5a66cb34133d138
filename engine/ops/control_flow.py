"""Structured control flow. Each function attribute arrives compiled, as a Runner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.dtypes import STRING, Array, DType, is_opaque
from engine.errors import InvalidInput
from engine.limits import check_deadline
from engine.ops.array_arguments import scalar
from engine.ops.list_values import Partial, blank
from engine.ops.plumbing import ensure_shape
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


@dataclass(frozen=True, eq=False)
class _Optional:
    components: Sequence[Any] | None
    dtypes: tuple[DType, ...] = ()


def _optional(variant: Array) -> _Optional:
    found = scalar(variant, "The optional")
    if not isinstance(found, _Optional):
        raise InvalidInput("The variant does not hold an optional.")
    return found


@op("OptionalNone")
def optional_none() -> Array:
    return np.array(_Optional(None), object)


@op("OptionalFromValue")
def optional_from_value(components: list[Any], *, Toutput_types: tuple[DType, ...]) -> Array:
    return np.array(_Optional(components, Toutput_types), object)


@op("OptionalHasValue")
def optional_has_value(variant: Array) -> bool:
    return _optional(variant).components is not None


@op("OptionalGetValue")
def optional_get_value(
    variant: Array, *, output_types: tuple[DType, ...], output_shapes: tuple[Partial, ...]
) -> Sequence[Any]:
    optional = _optional(variant)
    if optional.components is None or optional.dtypes != output_types:
        raise InvalidInput("The optional has no value, or one of other dtypes.")
    for component, declared in zip(optional.components, output_shapes, strict=True):
        ensure_shape(np.asarray(component), shape=declared)
    return optional.components
