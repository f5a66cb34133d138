"""Recognises one step of an LSTM, a GRU or a simple recurrent cell, however it is spelled."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engine.dtypes import Array
from engine.graph import families
from engine.graph.ir import Tensor
from engine.graph.passes.operands import per_channel, with_constant
from engine.graph.shapes.arrays import slice_index, takes_whole_axis
from engine.graph.shapes.registry import (
    GIVING_UP,
    Unknown,
    constant,
    integer,
    known,
    rank,
    require,
    shape,
)
from engine.ops.recurrent import ACTIVATIONS

_MAX_DEPTH = 24


@dataclass(frozen=True)
class Linear:
    """The sum of `bias` and of each source times its matrix."""

    matrices: dict[Tensor, Array]
    bias: Array

    def __add__(self, other: Linear) -> Linear:
        require(self.bias.shape == other.bias.shape and not self.matrices.keys() & other.matrices)
        return Linear(self.matrices | other.matrices, self.bias + other.bias)

    def map(self, change: Callable[[Array], Array]) -> Linear:
        return Linear({t: change(m) for t, m in self.matrices.items()}, change(self.bias))


class Gate(NamedTuple):
    activation: str
    argument: Linear


@dataclass(frozen=True)
class Cell:
    """The gates are in the order of `_Recurrent`, and take the step's input and `h` alone."""

    kind: str
    gates: Sequence[Gate]
    activations: tuple[str, ...]
    memory: tuple[Tensor, Tensor] | None = None  # an LSTM's c, before and after the step
    bias_under_reset: Array | None = None  # set for a GRU that resets after its product


def recognise(h: Tensor, new_h: Tensor) -> Cell:
    """The cell that computes `new_h` from `h`. Raises Unknown if there is none."""
    for match in (_lstm, _gru, _simple):
        with suppress(*GIVING_UP, StopIteration):
            return next(match(h, new_h))
    raise Unknown


def _orders(tensor: Tensor, ops: frozenset[str] | set[str]) -> list[tuple[Tensor, ...]]:
    """The operands of a commutative op, both ways round; nothing for another op."""
    return [tensor.node.inputs, tensor.node.inputs[::-1]] if tensor.node.op in ops else []


def _products(tensor: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each way to read `tensor` as `a * b + c * d`."""
    for left, right in _orders(tensor, families.ADDS):
        for first in _orders(left, {"Mul"}):
            for second in _orders(right, {"Mul"}):
                yield *first, *second


def _lstm(h: Tensor, new_h: Tensor) -> Iterator[Cell]:
    # new_c = keep * c + admit * candidate;  new_h = emit * activation(new_c)
    for emit, shown in _orders(new_h, {"Mul"}):
        activation, new_c = _activated(shown)
        for keep, c, admit, candidate in _products(new_c):
            if c.node.inputs or c.is_constant or c is h:
                continue
            with suppress(*GIVING_UP):
                gates = list(map(_gate, (admit, emit, keep, candidate)))
                (shared,) = {gate.activation for gate in gates[:3]}
                yield Cell("LSTM", gates, (shared, gates[3].activation, activation), (c, new_c))


def _gru(h: Tensor, new_h: Tensor) -> Iterator[Cell]:
    # new_h = update * h + (1 - update) * candidate
    for update, old, rest, candidate in _products(new_h):
        if old is h and rest.node.op == "Sub" and rest.node.inputs[1] is update:
            require(_is_scalar(rest.node.inputs[0], 1))
            activation, argument = _activated(candidate)
            if (found := next(_resets(h, argument), None)) is None:
                continue
            reset, linear, bias_under_reset = found
            gates = [_gate(update), _gate(reset), Gate(activation, linear)]
            (shared,) = {gate.activation for gate in gates[:2]}
            yield Cell("GRU", gates, (shared, activation), None, bias_under_reset)


def _resets(h: Tensor, argument: Tensor) -> Iterator[tuple[Tensor, Linear, Array | None]]:
    """A GRU's reset gate, and its candidate's argument as it would be with that gate open."""
    for outer, product in _orders(argument, families.ADDS):  # outer + reset * (h @ R + b)
        for reset, inner in _orders(product, {"Mul"}):
            with suppress(*GIVING_UP):
                under = _linear(inner)
                require(under.matrices.keys() == {h})
                yield reset, _linear(outer) + Linear(under.matrices, 0 * under.bias), under.bias
    linear = _linear(argument)  # outer + (reset * h) @ R
    for source in linear.matrices.keys() if h not in linear.matrices else ():
        for reset, old in _orders(source, {"Mul"}):
            if old is h:
                matrices = {h if t is source else t: m for t, m in linear.matrices.items()}
                yield reset, Linear(matrices, linear.bias), None


def _simple(_h: Tensor, new_h: Tensor) -> Iterator[Cell]:
    gate = _gate(new_h)
    yield Cell("RNN", [gate], (gate.activation,))


def _is_scalar(tensor: Tensor, number: float) -> bool:
    return tensor.is_constant and tensor.shape == () and bool(tensor.value == number)


def _activated(tensor: Tensor) -> tuple[str, Tensor]:
    if tensor.node.op in ACTIVATIONS:
        return tensor.node.op, tensor.node.inputs[0]
    return "Affine", tensor


def _gate(tensor: Tensor) -> Gate:
    node = tensor.node
    if (columns := _columns(tensor)) and columns[0].node.op in ACTIVATIONS:
        activation, whole = _gate(columns[0])
        return Gate(activation, whole.map(lambda values: values[..., columns[1]]))
    if node.op in ("Mul", "RealDiv") and node.inputs[0].node.op == "Relu6":
        # Keras 3's hard sigmoid. An earlier rewrite may have turned its division into a product.
        sixth = float(tensor.dtype.type(1 / 6))
        require(_is_scalar(node.inputs[1], 6 if node.op == "RealDiv" else sixth))
        return Gate("HardSigmoid", _linear(node.inputs[0].node.inputs[0]).map(lambda v: v / 6))
    if node.op == "Maximum" and node.inputs[0].node.op == "Minimum":  # Keras 2's
        argument, ceiling = node.inputs[0].node.inputs
        require(_is_scalar(node.inputs[1], 0) and _is_scalar(ceiling, 1))
        return Gate("HardSigmoid", _linear(argument))
    activation, argument = _activated(tensor)
    return Gate(activation, _linear(argument))


def _width(tensor: Tensor) -> int:
    require(rank(tensor) == 2)
    return known(shape(tensor)[1])


def _columns(tensor: Tensor) -> tuple[Tensor, slice] | None:
    """The matrix from which `tensor` takes some columns, and those columns."""
    node = tensor.node
    if node.op in ("Split", "SplitV"):
        axis, source = node.inputs if node.op == "Split" else node.inputs[::-2]
        widths = list(map(_width, node.outputs))
        require(integer(axis) in (1, -1) and sum(widths) == _width(source))
        start = sum(widths[: tensor.index])
        return source, slice(start, start + widths[tensor.index])
    if node.op == "StridedSlice":
        source, (rows, columns) = node.inputs[0], slice_index(node)
        require(takes_whole_axis(rows, shape(source)[0]) and _width(tensor) and _width(source))
        return source, columns
    return None


def _linear(tensor: Tensor, depth: int = _MAX_DEPTH) -> Linear:
    node = tensor.node
    require(depth and _width(tensor))
    if columns := _columns(tensor):
        return _linear(columns[0], depth - 1).map(lambda values: values[..., columns[1]])
    if node.op in families.ADDS and not any(operand.is_constant for operand in node.inputs):
        return _linear(node.inputs[0], depth - 1) + _linear(node.inputs[1], depth - 1)
    if node.op in families.ADDS or node.op == "Mul":
        source, operand = with_constant(node)
        inner, values = _linear(source, depth - 1), per_channel(operand, source)
        return inner.map(lambda v: v * values) if node.op == "Mul" else inner + Linear({}, values)
    require(node.op == "MatMul" and not node.attrs["transpose_a"])
    source, matrix = node.inputs[0], constant(node.inputs[1])
    matrix = matrix.T if node.attrs["transpose_b"] else matrix
    bias = np.zeros(matrix.shape[1], matrix.dtype)
    if source.node.op != "ConcatV2":
        return Linear({source: matrix}, bias)
    *parts, axis = source.node.inputs
    ends = np.cumsum(list(map(_width, parts)))
    require(integer(axis) in (1, -1) and ends[-1] == len(matrix) and len(set(parts)) == len(parts))
    return Linear(dict(zip(parts, np.split(matrix, ends[:-1]), strict=True)), bias)
