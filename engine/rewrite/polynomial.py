"""Element-wise arithmetic as a polynomial, so that a formula matches however it was spelled."""

from collections.abc import Collection, Iterator
from itertools import product, zip_longest
from typing import TypeAlias

import numpy as np

from engine.dtypes import Array
from engine.ir.decline import Attempt, Decline, require
from engine.ir.graph import Tensor

Term: TypeAlias = tuple[Tensor, ...]
Polynomial: TypeAlias = dict[Term, Array]

_SIGNS = {"Add": (1, 1), "Sub": (1, -1), "Neg": (-1,)}
ARITHMETIC = {*_SIGNS, "Mul", "Pow", "Div", "Square", "SquaredDifference"}
_MAX_DEPTH = 6
_MAX_TERMS = 8
_MAX_COEFFICIENT = 1 << 16  # elements
_ONE = np.ones(())


def term(*factors: Tensor) -> Term:
    return tuple(sorted(factors, key=id))


def operands_below(tensor: Tensor, depth: int = 4) -> Iterator[Tensor]:
    """The variable tensors that `tensor` is computed from by a few steps of arithmetic."""
    if not tensor.is_constant:
        yield tensor
        if depth and tensor.node.op in ARITHMETIC:
            for operand in tensor.node.inputs:
                yield from operands_below(operand, depth - 1)


def expand(tensor: Tensor, atoms: Collection[Tensor], depth: int = _MAX_DEPTH) -> Polynomial:
    """In terms of `atoms`, and of whatever is not arithmetic. A Sqrt stands for its reciprocal."""
    op, inputs = tensor.node.op, tensor.node.inputs
    if tensor.is_constant and tensor.value.size <= _MAX_COEFFICIENT:
        return {(): tensor.value.astype(np.float64)}
    if op == "Sqrt" and tensor not in atoms:
        raise Decline
    if tensor in atoms or op not in ARITHMETIC:
        return {(tensor,): _ONE}
    if not depth:
        raise Decline
    first = expand(inputs[0], atoms, depth - 1)
    if op == "Div" and inputs[1].node.op == "Sqrt" and inputs[1] not in atoms:
        return _multiply(first, {(inputs[1],): _ONE})
    parts = [first, *(expand(operand, atoms, depth - 1) for operand in inputs[1:])]
    if op in _SIGNS:
        return _combine(parts, _SIGNS[op])
    if op == "Mul":
        return _multiply(*parts)
    if op in ("Square", "SquaredDifference"):
        base = _combine(parts, (1, -1)[: len(parts)])
        return _multiply(base, base)
    if parts[1].keys() != {()}:
        raise Decline
    if op == "Div" and parts[1][()].all():
        return _multiply(first, {(): 1 / parts[1][()]})
    if op == "Pow" and not parts[1][()].ndim and parts[1][()] in (2, 3):
        square = _multiply(first, first)
        return square if parts[1][()] == 2 else _multiply(square, first)
    raise Decline


def _require_broadcast(*coefficients: Array) -> None:
    shapes = [coefficient.shape[::-1] for coefficient in coefficients]
    require(all(len({*sizes} - {1}) <= 1 for sizes in zip_longest(*shapes, fillvalue=1)))


def _collect(pairs: Iterator[tuple[Term, Array]]) -> Polynomial:
    result: Polynomial = {}
    with np.errstate(all="ignore"):
        for factors, coefficient in pairs:
            result[factors] = np.asarray(result.get(factors, 0) + coefficient)
    if len(result) > _MAX_TERMS:
        raise Decline
    return result


def _combine(parts: list[Polynomial], signs: tuple[int, ...]) -> Polynomial:
    _require_broadcast(*(value for part in parts for value in part.values()))
    pairs = zip(parts, signs, strict=True)
    return _collect((key, sign * value) for part, sign in pairs for key, value in part.items())


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    _require_broadcast(*left.values(), *right.values())
    pairs = product(left.items(), right.items())
    return _collect((term(*a, *b), x * y) for (a, x), (b, y) in pairs)


def equals(tensor: Tensor, atoms: Collection[Tensor], wanted: dict[Term, float]) -> bool:
    """Whether `tensor` is this polynomial, up to the rounding of its constants."""
    found: Polynomial = {}
    with Attempt():
        found = expand(tensor, atoms)
    rounding = 4 * float(np.finfo(tensor.dtype).eps)
    return found.keys() == wanted.keys() and all(
        found[key].ndim == 0 and abs(found[key] - value) <= rounding * abs(value)
        for key, value in wanted.items()
    )
