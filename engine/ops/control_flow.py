"""Structured control flow. Each function attribute arrives compiled, as a Runner."""

from collections.abc import Sequence
from typing import Any

from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.limits import check_deadline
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
