"""Recurrent layers: one product for all inputs, then a product and a kernel for each step."""

from collections.abc import Sequence
from functools import partial

from engine.backends.cuda.rules.elementwise import activated, add, select
from engine.backends.cuda.rules.products import Epilogue, affine, multiply
from engine.backends.cuda.trace import Operand, Trace, rule
from engine.backends.cuda.values import BOOL, Value, coordinates, formula, scalar
from engine.ir.decline import require
from engine.ir.graph import Node

_MAX_STEPS = 4096  # each has its launches
_ALIGNMENT = 4  # elements


def _times(left: Value, right: Value) -> Value:
    return formula("{0} * {1}", left, right)


class _Cell:
    """The state is never narrowed to 16 bits: its rounding would add up over the steps."""

    def __init__(self, t: Trace, node: Node, kernel: Value, bias: Value) -> None:
        self._t, self._attrs, self._kernel, self._bias = t, node.attrs, kernel, bias
        self._units = kernel.shape[0]
        self._gate, *self._others = (partial(activated, a) for a in node.attrs["activations"])

    def _gates(self, x: Value) -> list[Value]:
        return [x.part(1, start, self._units) for start in range(0, x.shape[1], self._units)]

    def _product(self, h: Value, first: int, gates: int) -> list[Value]:
        span = first * self._units, gates * self._units
        result = self._t.empty((h.shape[0], span[1]), h.dtype)
        multiply(self._t, h, self._kernel.part(1, *span), result, h.dtype)
        return self._gates(add(result, self._bias.part(0, *span)))

    def __call__(self, inputs: Value, h: Value, *memory: Value) -> list[Value]:
        given = self._gates(inputs)
        if self._attrs["cell"] == "GRU":
            return [self._gru(given, h)]
        totals = list(map(add, given, self._product(h, 0, len(given))))
        if self._attrs["cell"] == "RNN":
            return [self._gate(totals[0])]
        admit, emit, keep = map(self._gate, totals[:3])
        c = add(_times(keep, memory[0]), _times(admit, self._others[0](totals[3])))
        return [_times(emit, self._others[1](c)), c]

    def _gru(self, given: Sequence[Value], h: Value) -> Value:
        inner = self._product(h, 0, 3 if self._attrs["reset_after"] else 2)
        update, reset = (self._gate(add(given[gate], inner[gate])) for gate in (0, 1))
        if self._attrs["reset_after"]:
            recalled = _times(reset, inner[2])
        else:
            (recalled,) = self._product(_times(reset, h), 2, 1)
        candidate = self._others[0](add(given[2], recalled))
        return formula("{0} * {1} + (1 - {0}) * {2}", update, h, candidate)


def _stacked(values: Sequence[Value]) -> Value:
    shape = (len(values), *values[0].shape)
    which, result = coordinates(shape, 0), values[0].broadcast(shape)
    for number, value in enumerate(values[1:], 1):
        result = select(formula(f"{{0}} == {number}", which, dtype=BOOL), value, result)
    return result


@rule("Recurrent", kinds="f", accepts=lambda node: node.dtypes[0].itemsize >= 4)
def recurrent(t: Trace, node: Node, *operands: Operand) -> list[Value]:
    steps, kernel, recurrent_kernel, biases, *rest = operands
    (length, batch, _), units, dtype = steps.shape, recurrent_kernel.shape[0], steps.dtype
    require(length <= _MAX_STEPS, f"a recurrent layer has more than {_MAX_STEPS} steps")
    masked_output, count = node.attrs["masked_output"], len(node.outputs) - 1
    mask = t.stored(rest[count]) if masked_output else None
    require(not mask or (mask.shape[0] >= length and mask.shape[1] in (1, batch)))
    bias, matrix = t.dense(biases, dtype), t.dense(kernel, t.factor_storage(dtype))
    given = t.stored(affine(t, t.value(steps), matrix, Epilogue(dtype)))
    given = add(given, bias.row(0))
    cell = _Cell(t, node, t.dense(recurrent_kernel, dtype), bias.row(1))
    # For each step, the states, and the output if a mask makes that differ from the first.
    kept, size = (length, count + bool(mask)), batch * units
    room = t.empty((*kept, size + -size % _ALIGNMENT), dtype)  # so one trace serves every step
    history = t.reshape(room.part(2, 0, size), (*kept, batch, units))
    zero = scalar(0, dtype)

    def advance(time: int, states: Sequence[Value], skipped: Value) -> None:
        new = cell(given.row(time), *states)
        if mask:
            live = mask.row(time).expanded(1)
            new = list(map(partial(select, live), [*new, new[0]], [*states, skipped]))
        t.store(history.row(time), _stacked(new))

    def after(time: int) -> tuple[list[Value], Value]:
        row = history.row(time).row
        return list(map(row, range(count))), row(count) if masked_output == "previous" else zero

    advance(0, [t.stored(state).broadcast((batch, units)) for state in rest[:count]], zero)
    t.repeat(1, length, lambda time: advance(time, *after(time - 1)))
    return [history.transposed((1, 0, 2, 3)).row(count if mask else 0), *after(length - 1)[0]]
