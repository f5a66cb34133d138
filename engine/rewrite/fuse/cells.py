"""Recognises one step of an LSTM, a GRU or a simple recurrent cell, however it is spelled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engine.dtypes import Array
from engine.ir.decline import Attempt, Decline, only, require
from engine.ir.facts import constant, integer, known, rank, shape
from engine.ir.graph import Tensor
from engine.ops.core.recurrent import ACTIVATIONS
from engine.ops.rules.views import slice_index, takes_whole_axis
from engine.rewrite.operands import per_channel, with_constant
from engine.rewrite.pattern import Any, Is, Match, find

_MAX_DEPTH = 24
_H, _UPDATE, _X = Any("h"), Any("update"), Any("x")
_MEMORY = (Any("keep") * Any("c") + Any("admit") * Any("candidate")).named("new_c")
_LSTM = Any("emit") * (Is(ACTIVATIONS, _MEMORY) | _MEMORY).named("shown")
_GRU = _UPDATE * _H + Is("Sub", 1, _UPDATE) * Any("candidate")
# Keras 3's, whose division an earlier rewrite may have made a product, and Keras 2's.
_SIXTHS = Is("Relu6", _X) * (1 / 6) | Is("Div", Is("Relu6", _X), 6)
_CLIPPED = Is("Maximum", Is("Minimum", _X, 1), 0)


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
    """The gates are in the order of `Recurrent`, and take the step's input and `h` alone."""

    kind: str
    gates: Sequence[Gate]
    activations: tuple[str, ...]
    memory: tuple[Tensor, Tensor] | None = None  # an LSTM's c, before and after the step
    bias_under_reset: Array | None = None  # set for a GRU that resets after its product


def recognise(h: Tensor, new_h: Tensor) -> Cell:
    """The cell that computes `new_h` from `h`."""
    for pattern, build in ((_LSTM, _lstm), (_GRU, _gru), (Any("new"), _simple)):
        for match in find(pattern, new_h, h=h):
            with Attempt():
                return build(match)
    raise Decline("its step is no LSTM, GRU or simple cell with constant weights")


def _lstm(m: Match) -> Cell:
    require(m.c.is_input and m.c is not m.h)
    gates = list(map(_gate, (m.admit, m.emit, m.keep, m.candidate)))
    shared = only({gate.activation for gate in gates[:3]})
    activations = shared, gates[3].activation, _activated(m.shown)[0]
    return Cell("LSTM", gates, activations, (m.c, m.new_c))


def _gru(m: Match) -> Cell:
    activation, argument = _activated(m.candidate)
    reset, linear, bias_under_reset = _reset(m.h, argument)
    gates = [_gate(m.update), _gate(reset), Gate(activation, linear)]
    shared = only({gate.activation for gate in gates[:2]})
    return Cell("GRU", gates, (shared, activation), None, bias_under_reset)


def _reset(h: Tensor, argument: Tensor) -> tuple[Tensor, Linear, Array | None]:
    """A GRU's reset gate, and its candidate's argument as it would be with that gate open."""
    for m in find(Any("outer") + Any("reset") * Any("inner"), argument):  # inner is h @ R + b
        with Attempt():
            under = _linear(m.inner)
            require(under.matrices.keys() == {h})
            return m.reset, _linear(m.outer) + Linear(under.matrices, 0 * under.bias), under.bias
    linear = _linear(argument)  # outer + (reset * h) @ R
    for source in linear.matrices.keys() if h not in linear.matrices else ():
        for m in find(Any("reset") * _H, source, h=h):
            matrices = {h if t is source else t: matrix for t, matrix in linear.matrices.items()}
            return m.reset, Linear(matrices, linear.bias), None
    raise Decline


def _simple(m: Match) -> Cell:
    gate = _gate(m.new)
    return Cell("RNN", [gate], (gate.activation,))


def _activated(tensor: Tensor) -> tuple[str, Tensor]:
    if tensor.node.op in ACTIVATIONS:
        return tensor.node.op, tensor.node.inputs[0]
    return "Affine", tensor


def _gate(tensor: Tensor) -> Gate:
    if (columns := _columns(tensor)) and columns[0].node.op in ACTIVATIONS:
        activation, whole = _gate(columns[0])
        return Gate(activation, whole.map(lambda values: values[..., columns[1]]))
    for m in find(_SIXTHS, tensor):
        return Gate("HardSigmoid", _linear(m.x).map(lambda values: values / 6))
    for m in find(_CLIPPED, tensor):
        return Gate("HardSigmoid", _linear(m.x))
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
        require(len(index := slice_index(node)) == 2 and isinstance(index[1], slice))
        source, (rows, columns) = node.inputs[0], index
        require(takes_whole_axis(rows, shape(source)[0]) and _width(tensor) and _width(source))
        return source, columns
    return None


def _linear(tensor: Tensor, depth: int = _MAX_DEPTH) -> Linear:
    node = tensor.node
    require(depth and _width(tensor))
    if columns := _columns(tensor):
        return _linear(columns[0], depth - 1).map(lambda values: values[..., columns[1]])
    if node.op == "Add" and not any(operand.is_constant for operand in node.inputs):
        return _linear(node.inputs[0], depth - 1) + _linear(node.inputs[1], depth - 1)
    if node.op in ("Add", "Mul"):
        source, operand = with_constant(node)
        inner, values = _linear(source, depth - 1), per_channel(operand, source)
        return inner.map(lambda v: v * values) if node.op == "Mul" else inner + Linear({}, values)
    require(node.op == "Dot" and not node.attrs["transposes"][0])
    source, matrix = node.inputs[0], constant(node.inputs[1])
    require(matrix.ndim == 2)
    matrix = matrix.T if node.attrs["transposes"][1] else matrix
    bias = np.zeros(matrix.shape[1], matrix.dtype)
    if source.node.op != "Concat":
        return Linear({source: matrix}, bias)
    *parts, axis = source.node.inputs
    ends = np.cumsum(list(map(_width, parts)))
    require(integer(axis) in (1, -1) and ends[-1] == len(matrix) and len(set(parts)) == len(parts))
    return Linear(dict(zip(parts, np.split(matrix, ends[:-1]), strict=True)), bias)
