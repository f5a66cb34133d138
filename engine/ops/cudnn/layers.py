"""Runs cuDNN's recurrent layers. A rewrite turns most into `Recurrent`, which is faster."""

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Rows, State
from engine.dtypes import Array
from engine.errors import Unimplemented
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import shape_of_rank
from engine.ir.graph import Node
from engine.limits import check_allocation, check_deadline
from engine.ops.arguments import of_rank, of_shape, zeros
from engine.ops.core.recurrent import ACTIVATIONS
from engine.ops.cudnn.parameters import Layer, layout_of
from engine.ops.operands import widen
from engine.ops.registry import op

_sigmoid = ACTIVATIONS["Sigmoid"]


def _shapes(node: Node) -> list[Shape | None]:
    steps, hidden = (shape_of_rank(tensor, 3) for tensor in node.inputs[:2])
    width = dims.product([hidden[2], 1 + (node.attrs["direction"] == "bidirectional")])
    memory = shape_of_rank(node.inputs[2], 3) if node.attrs["rnn_mode"] == "lstm" else ()
    return [(*steps[:2], width), hidden, memory, (0,), (0,)]


def _rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows, is_lstm = Rows(int(node.attrs.get("time_major", True))), node.attrs["rnn_mode"] == "lstm"
    memory = rows if is_lstm else SHARED
    require(states == [rows, rows, memory, SHARED, Rows(0)][: len(states)])
    return [rows, rows, memory, SHARED, SHARED]


def _run(
    mode: str, layer: Layer, steps: Array, live: Array, hidden: Array, memory: Array, out: Array
) -> tuple[Array, Array]:
    """Fills `out`, and gives the last states."""
    kernel, recurrent = (matrices.transpose(0, 2, 1) for matrices in layer[:2])
    for time, step in enumerate(steps):
        check_deadline()
        given = step @ kernel + layer.biases[0, :, None]
        inner = hidden @ recurrent + layer.biases[1, :, None]
        if mode == "lstm":
            admit, keep, candidate, emit = given + inner
            new_memory = _sigmoid(keep) * memory + _sigmoid(admit) * np.tanh(candidate)
            memory = np.where(live[time], new_memory, memory)
            new = _sigmoid(emit) * np.tanh(new_memory)
            new = new if layer.projection is None else new @ layer.projection.T
        elif mode == "gru":
            reset, update = _sigmoid(given[:2] + inner[:2])
            new = update * hidden + (1 - update) * np.tanh(given[2] + reset * inner[2])
        else:
            new = ACTIVATIONS["Relu" if mode == "rnn_relu" else "Tanh"](given[0] + inner[0])
        hidden, out[time] = np.where(live[time], new, hidden), np.where(live[time], new, 0)
    return hidden, memory


@op("CudnnRNNV2", "CudnnRNNV3", shape=_shapes, rows=[_rows])
def layers(
    steps: Array,
    hidden: Array,
    memory: Array,
    parameters: Array,
    *lengths: Array,
    rnn_mode: str,
    input_mode: str,
    direction: str,
    dropout: float,
    is_training: bool,
    time_major: bool = True,
    num_proj: int = 0,
) -> list[Array]:
    """The last two outputs are working memory for the gradient."""

    def swapped(x: Array) -> Array:
        return x if time_major else x.swapaxes(0, 1)

    is_lstm, directions = rnn_mode == "lstm", 1 + (direction == "bidirectional")
    steps, hidden, memory = (
        swapped(widen(of_rank(x, 3, "The input, and each state,")))
        for x in (steps, hidden, memory if is_lstm else hidden)
    )
    (count, batch, features), units = steps.shape, memory.shape[2]
    layout = layout_of(
        len(hidden) // directions, units, features, rnn_mode, input_mode, direction, num_proj
    )
    of_shape(
        hidden, (layout.layers * directions, batch, layout.state_size), "input_h, layers first,"
    )
    of_shape(memory, (len(hidden), batch, units), "input_c, layers first,")
    if dropout and is_training and layout.layers > 1:
        raise Unimplemented("cuDNN's dropout between layers is for training. Export without it.")
    ends = of_shape(lengths[0], (batch,), "sequence_lengths") if lengths else np.full(batch, count)
    check_allocation((count, max(batch, 1)), np.int64)
    live = (np.arange(count)[:, None] < ends)[..., None]
    finals = []
    for index, layer in enumerate(layout.unpack(widen(parameters))):
        side = index % directions
        if not side:
            source = steps
            steps = zeros((count, batch, directions * layout.state_size), source.dtype)
        order, out = slice(None, None, -1 if side else 1), np.split(steps, directions, 2)[side]
        states = hidden[index], memory[index]
        finals.append(_run(rnn_mode, layer, source[order], live[order], *states, out[order]))
    hidden, memory = (swapped(np.stack(each)) for each in zip(*finals, strict=True))
    return [swapped(steps), hidden, memory if is_lstm else np.zeros(()), np.zeros(0), np.zeros(0)]


@op("CudnnRNN", shape=_shapes, rows=[_rows])
def first_version(
    *inputs: Array,
    rnn_mode: str,
    input_mode: str,
    direction: str,
    dropout: float,
    is_training: bool,
) -> list[Array]:
    return layers(
        *inputs,
        rnn_mode=rnn_mode,
        input_mode=input_mode,
        direction=direction,
        dropout=dropout,
        is_training=is_training,
    )[:4]
