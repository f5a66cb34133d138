"""TensorFlow's fused LSTM and GRU cells."""

from typing import NamedTuple

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_deadline
from engine.ops.arguments import of_rank, of_shape, scalar, zeros
from engine.ops.core.elementwise import _sigmoid as sigmoid
from engine.ops.operands import widen
from engine.ops.registry import op


class _Style(NamedTuple):
    gate_order: str  # of input, candidate, forget and output in the weights' columns
    forget_bias: float
    cell_clip: float
    use_peephole: bool


def _lstm(steps: int, x: Array, operands: tuple[Array, ...], style: _Style) -> list[Array]:
    """The ops' seven outputs for each step of `x`: zero after the first `steps`."""
    state, hidden, weights, *peepholes, bias = map(widen, operands)
    length, batch, features = x.shape
    if not 0 <= steps <= length:
        raise InvalidInput(f"seq_len_max is {steps}, but x has {length} steps.")
    units = of_rank(state, 2, "cs_prev").shape[1]
    of_shape(state, (batch, units), "cs_prev")
    of_shape(hidden, (batch, units), "h_prev")
    of_shape(weights, (features + units, 4 * units), "w")
    of_shape(bias, (4 * units,), "b")
    for peephole in peepholes:
        of_shape(peephole, (units,), "Each peephole")
    peep_input, peep_forget, peep_output = peepholes

    results = zeros((7, length, batch, units), state.dtype)
    from_inputs = widen(x[:steps]) @ weights[:features] + bias
    for step, from_input in enumerate(from_inputs):
        check_deadline()
        summed = (from_input + hidden @ weights[features:]).reshape(batch, 4, units)
        i, c, f, o = (summed[:, style.gate_order.index(gate)] for gate in "icfo")
        if style.use_peephole:
            i, f = i + state * peep_input, f + state * peep_forget
        i, c, f = sigmoid(i), np.tanh(c), sigmoid(f + style.forget_bias)
        state = c * i + state * f
        if style.cell_clip > 0:
            state = state.clip(-style.cell_clip, style.cell_clip)
        o = sigmoid(o + state * peep_output if style.use_peephole else o)
        squashed = np.tanh(state)
        hidden = squashed * o
        results[:, step] = i, state, f, o, c, squashed, hidden
    return list(results)


@op("LSTMBlockCell")
def lstm_cell(
    x: Array, *operands: Array, forget_bias: float, cell_clip: float, use_peephole: bool
) -> list[Array]:
    style = _Style("icfo", forget_bias, cell_clip, use_peephole)
    return [result[0] for result in _lstm(1, of_rank(x, 2, "x")[None], operands, style)]


@op("BlockLSTM")
def lstm(
    steps: Array,
    x: Array,
    *operands: Array,
    forget_bias: float,
    cell_clip: float,
    use_peephole: bool,
) -> list[Array]:
    style = _Style("icfo", forget_bias, cell_clip, use_peephole)
    return _lstm(scalar(steps, "seq_len_max"), of_rank(x, 3, "x"), operands, style)


@op("BlockLSTMV2")
def lstm_in_keras_order(
    steps: Array, x: Array, *operands: Array, cell_clip: float, use_peephole: bool
) -> list[Array]:
    style = _Style("ifco", 0, cell_clip, use_peephole)
    return _lstm(scalar(steps, "seq_len_max"), of_rank(x, 3, "x"), operands, style)


@op("GRUBlockCell")
def gru_cell(
    x: Array, hidden: Array, w_ru: Array, w_c: Array, b_ru: Array, b_c: Array
) -> tuple[Array, ...]:
    batch, features = of_rank(x, 2, "x").shape
    units = of_rank(hidden, 2, "h_prev").shape[1]
    of_shape(hidden, (batch, units), "h_prev")
    of_shape(w_ru, (features + units, 2 * units), "w_ru")
    of_shape(w_c, (features + units, units), "w_c")
    gates = sigmoid(np.hstack([x, hidden]) @ w_ru + of_shape(b_ru, (2 * units,), "b_ru"))
    reset, update = gates[:, :units], gates[:, units:]
    candidate = np.tanh(np.hstack([x, hidden * reset]) @ w_c + of_shape(b_c, (units,), "b_c"))
    return reset, update, candidate, update * (hidden - candidate) + candidate
